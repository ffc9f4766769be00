"""Asking the kernels for contributions, which `rkd.student.explain` defines."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix
from rkd.student.explain import baseline_sums, sources_of
from rkd.student.network import Network
from rkd.student.operations import Bins, Features, Heard, Pool, Recall

from . import layout
from .block import Block
from .cpu import Native
from .observer import MAY_HAVE_OBSERVED
from .plan import pooled_places

_Explained = tuple[Array, list[dict[str, float]]]
"""The rows' logits, and their contributions by name."""
_BLOCKS = {Features: "features", Bins: "bins", Pool: "heard", Recall: "heard"}


def packed_explainer(
    network: Network, baseline: Mapping[str, Any] | None, lanes: int = layout.LANES
) -> tuple[list[str], Array]:
    """What contributions are named, and a `layout.EXPLAINER` to go with the network's plan."""
    block, (names, sources) = Block(), sources_of(network, baseline)
    record, readout = block.record(layout.EXPLAINER), network.head.readout
    for operation, (start, owners) in zip(network.inputs, sources, strict=True):
        if isinstance(operation, Pool):
            start, owners = (_as_pooled(values, operation, lanes) for values in (start, owners))
        own = block.record(layout.SOURCES).set(baseline=start, owners=owners.astype(np.int32))
        record.set(**{_BLOCKS[type(operation)]: own})
    widest, sums = max(network.widths[1:]), baseline_sums(network, sources)
    record.set(sums=np.stack([np.pad(one, (0, widest - len(one))) for one in sums], dtype="f4"))
    record.set(widest=widest, count=len(names), chosen=readout.chosen, others=readout.others)
    record.set(place=-1 if readout.place is None else readout.place)
    return names, block.joined()


def _as_pooled(values: Array, pool: Pool, lanes: int) -> Array:
    places, width = pooled_places(pool, lanes)
    spread = np.zeros((len(pool.relations), width), values.dtype)
    spread[:, places] = values.reshape(len(spread), -1)
    return spread


class Reasons:
    """Room for the kernels to write `contributions` to, `[rows, names]`.

    With `top`, each row has only so many, the greatest first, and `places` says whose they are.
    `targets` is each row's place among the outputs, or -1 for the head's own choice.
    """

    def __init__(self, explainer: "Explainer", targets: Array, top: int | None) -> None:
        count = min(top or 0, len(explainer.names))
        self.contributions = np.empty((len(targets), count or len(explainer.names)))
        self.places = np.empty((len(targets), count), np.int64)
        self._read = explainer.plan, np.ascontiguousarray(targets, np.int32)
        arrays = *self._read, self.places, self.contributions
        self._record = np.array((*(array.ctypes.data for array in arrays), count), layout.REASONS)
        self.address = self._record.ctypes.data


class Explainer:
    """`x` is feature rows, and `place` a target's place among the outputs, or -1."""

    def __init__(
        self, network: Network, baseline: Mapping[str, Any] | None, runtime: Native
    ) -> None:
        self.names, self.plan = packed_explainer(network, baseline)
        self._runtime = runtime

    def contributions(self, x: Matrix, neighbors: Heard = None, place: int = -1) -> Array:
        """`[rows, names]`, each row adding up to its score less the baseline's."""
        reasons = self._room(x.shape[0], place, None)
        self._runtime.run(x, neighbors, layout.LOGITS, reasons.address)
        return reasons.contributions

    def explained(self, x: Matrix, neighbors: Heard, place: int, top: int | None) -> _Explained:
        reasons = self._room(x.shape[0], place, top)
        return self._runtime.run(x, neighbors, layout.LOGITS, reasons.address), self._named(reasons)

    def of_dicts(
        self, rows: Any, neighbors: Any, place: int, top: int | None, observe: bool
    ) -> _Explained | None:
        """The short way for raw rows, or None if the kernel does not take them as they are."""
        if type(rows) not in (dict, list):
            return None
        rows = rows if type(rows) is dict else rows.copy()  # whose length the room must match
        reasons = self._room(1 if type(rows) is dict else len(rows), place, top)
        wanted = layout.LOGITS + layout.OBSERVE * observe
        answer = self._runtime.call(rows, neighbors, wanted, reasons.address)
        if isinstance(answer, np.ndarray) or (observe and answer in MAY_HAVE_OBSERVED):
            return self._runtime.checked(answer), self._named(reasons)
        return None

    def _room(self, rows: int, place: int, top: int | None) -> Reasons:
        return Reasons(self, np.full(rows, place, np.int32), top)

    def _named(self, reasons: Reasons) -> list[dict[str, float]]:
        rows, names = reasons.contributions.tolist(), self.names
        if not reasons.places.size:
            return [dict(zip(names, row, strict=True)) for row in rows]
        ranked = (map(names.__getitem__, places) for places in reasons.places.tolist())
        return [dict(zip(*pair, strict=True)) for pair in zip(ranked, rows, strict=True)]
