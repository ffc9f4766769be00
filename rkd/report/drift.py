"""Whether new rows are like those that a student was trained on.

The student keeps a histogram of each signal, and no row. The distance between two histograms is
the population stability index, PSI = sum((p - q) log(p / q)) over the groups' shares.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from rkd.base.arrays import Array, Matrix
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network
from rkd.student.operations import Heard

from .signals import (
    Signals,
    column_signals,
    group_edges,
    groups_of,
    memory_signals,
    neighbor_signals,
    score_signals,
)

NOTABLE_PSI = 0.1
"""The usual rule of thumb: below it a change seldom matters, and above 0.25 it is large."""
_FALSE_ALARMS = 1e-4
"""How often chance alone may make one signal look changed."""
_KINDS = "columns", "neighbors", "memory", "scores"
_HELD_OUT = "held_out_scores"
"""A student is too sure of the rows that it learned, and held-out scores are another model's.
Neither is quite what new rows get, so scores have drifted only if they differ from both."""


class Shift(NamedTuple):
    drifted: bool
    psi: float


def _signals(network: Network, x: Matrix, neighbors: Heard, logits: Array) -> dict[str, Signals]:
    columns = column_signals(network.encoding, x)
    for column in network.encoding.columns if network.encoding else ():
        if column.kind == "time":  # later dates are expected, so only its gaps are compared
            columns[column.name] *= 0
    heard = neighbor_signals(network, neighbors) if isinstance(neighbors, Neighbors) else ()
    return {
        "columns": columns,
        "neighbors": {name: known[:, None] for name, _, known in heard},
        "memory": memory_signals(network, neighbors) if isinstance(neighbors, np.ndarray) else {},
        **dict.fromkeys(("scores", _HELD_OUT), score_signals(network.head, logits)),
    }


def _counts(values: Array, edges: Any) -> Array:
    return np.bincount(groups_of(values, np.asarray(edges)), minlength=len(edges) + 2)


def histograms(
    network: Network, x: Matrix, neighbors: Heard, logits: Array, held_out_logits: Array
) -> dict[str, Any]:
    """What the student keeps of these training rows, and of its held-out scores."""

    def histogram(values: Array) -> dict[str, Any]:
        edges = group_edges(values)
        return {"edges": edges.tolist(), "counts": _counts(values, edges).tolist()}

    kinds = _signals(network, x, neighbors, logits)
    kinds[_HELD_OUT] = score_signals(network.head, held_out_logits)
    return {
        kind: {name: [histogram(values) for values in block.T] for name, block in signals.items()}
        for kind, signals in kinds.items()
    }


class Drift:
    """Counts new rows, a chunk at a time, into a student's `histograms`, if it has them."""

    def __init__(self, network: Network, trained_on: dict[str, Any] | None) -> None:
        self._network, self._trained_on = network, trained_on or {}
        self._counts: dict[tuple[str, str, int], Array] = {}
        self._rows = 0
        self._unseen, self._named, self._found = Counter[str](), Counter[str](), Counter[str]()

    def add(self, x: Matrix, neighbors: Heard, logits: Array) -> None:
        network, self._rows = self._network, self._rows + len(logits)
        signals = _signals(network, x, neighbors, logits)
        for kind, kept in self._trained_on.items():
            for name in kept.keys() & signals[kind].keys():
                for number, values in enumerate(signals[kind][name].T):
                    key, counts = (kind, name, number), _counts(values, kept[name][number]["edges"])
                    self._counts[key] = self._counts.get(key, 0) + counts
        for column in network.encoding.columns if network.encoding else ():
            if column.kind == "category" and column.width:
                self._unseen[column.name] += int(np.isnan(signals["columns"][column.name]).sum())
        for name, named, known in (
            neighbor_signals(network, neighbors) if isinstance(neighbors, Neighbors) else ()
        ):
            self._named[name] += int(named.sum())
            self._found[name] += int(known.sum())

    def result(self) -> dict[str, Any]:
        """`columns`, `neighbors`, `memory` and `scores` are ranked by their most changed signal."""
        changes: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
        found: dict[tuple[str, str, int], Shift] = {}
        for (kind, name, number), counts in sorted(self._counts.items()):
            change = _change(np.array(self._trained_on[kind][name][number]["counts"]), counts)
            key = "scores" if kind == _HELD_OUT else kind, name, number
            found[key] = min(change, found.get(key, change))
        for kind, name, number in sorted(found, key=found.__getitem__, reverse=True):
            changes[kind].setdefault(name, found[kind, name, number]._asdict())
        return {
            "compared": bool(self._trained_on),
            **changes,
            "unseen_categories": {name: n / self._rows for name, n in self._unseen.items()},
            "neighbors_found": {
                name: self._found[name] / named if named else None
                for name, named in self._named.items()
            },
        }


def _change(before: Array, now: Array) -> Shift:
    """Without a change, PSI / (1/n + 1/m) is chi-squared (Yurdakul and Naranjo 2020)."""
    sizes = before.sum(), now.sum()
    p, q = (counts / counts.sum() + 0.5 / min(sizes) for counts in (before, now))
    psi = float((p - q) @ np.log(p / q))
    freedom = max(np.count_nonzero(before + now) - 1, 1)
    chance = chdtri(freedom, _FALSE_ALARMS) * (1 / sizes[0] + 1 / sizes[1])
    return Shift(bool(psi > max(NOTABLE_PSI, chance)), psi)
