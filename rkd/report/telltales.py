"""Finding a telltale: a value of one column that nearly always means one class.

It need not cover the class. A chargeback that only some frauds get still flatters every figure.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph

from .profile import some_of
from .signals import column_signals

_ROWS = 200_000
_FEWEST_CASES, _LEAST_COVER = 10, 0.1
"""Of the class, the rows that a telltale marks: in number, and as a share of all uncommon rows."""
_PURE, _ODDS = 0.8, 50
"""A telltale's rows are at least so purely of its class, and its odds so many times the others'."""
_COMMONEST = 0.75
"""That a value means a class with more of the rows than this is no surprise."""
_SEVERAL = 3
_BAND, _FEWEST_IN_A_BAND, _CLIFF = 0.5, 30, 0.2
"""An honest number's effect fades. Next to a telltale range, in a band of this share of its rows,
the class is no more than `_CLIFF` of the way from its rate elsewhere to its rate in the range."""


def telltales(graph: Graph) -> list[dict[str, Any]]:
    """For each such `column`: the `values` that mean which `class`, the share of their rows that
    are of it (`purity`), and the share of the class that they mark (`covers`).
    """
    nodes = some_of(np.r_[graph.train, graph.val], _ROWS)
    cases, least = _classes(graph, graph.y[nodes])
    if not cases:
        return []
    columns = {c.name: c.kind for c in graph.encoding.columns} if graph.encoding else {}
    signals = {
        name: its[:, 0] for name, its in column_signals(graph.encoding, graph.x[nodes]).items()
    }
    for link in graph.links:
        signals[link.name] = np.where(link.values[nodes] < 0, np.nan, 0)
    found = []
    for column, values in signals.items():
        places = np.unique(values, return_inverse=True)[1]
        ordered = columns.get(column) != "category"
        if not ordered and graph.head.exclusive and _sorts_classes(places, graph.y[nodes]):
            continue
        marks = [
            (hits, rows, name, how, truth.sum())
            for name, truth in cases.items()
            for how, rows, hits in _marks(places, bool(np.isnan(values).any()), ordered, truth)
            if hits >= least
        ]
        if marks:
            hits, rows, name, how, due = max(marks, key=lambda mark: 2 * mark[0] - mark[1])
            shares = {"purity": float(hits / rows), "covers": float(hits / due)}
            found.append({"column": column, "values": how, "class": name, **shares})
    return sorted(found, key=lambda one: -one["covers"])


def _classes(graph: Graph, y: Array) -> tuple[dict[Any, Array], float]:
    """Which rows are of each class or label worth a look, and how many a telltale must mark."""
    head = graph.head
    if not head.names or not len(y):
        return {}, 0
    sizes = head.counts(y)
    uncommon = sizes.sum() - (sizes.max() if head.exclusive else 0)
    least = max(_FEWEST_CASES, _LEAST_COVER * uncommon)
    worth = np.flatnonzero((sizes >= least) & (sizes <= _COMMONEST * len(y)))
    return {head.names[n]: head.having(y, n) for n in worth.tolist()}, least


def _sorts_classes(places: Array, y: Array) -> bool:
    """Whether even the commonest value rules out several classes, as a coarser grouping does."""
    commonest = places == np.bincount(places).argmax()
    return len(np.unique(y)) - len(np.unique(y[commonest])) >= _SEVERAL


def _marks(
    places: Array, gaps: bool, ordered: bool, truth: Array
) -> Iterator[tuple[str, int, int]]:
    """The best telltale of each sort, with its rows and how many of them are of the class.

    `places` are the rows' ranks among the column's distinct values, any `gaps` being the last.
    """
    rows, hits = np.bincount(places), np.bincount(places, truth)
    filled = slice(len(rows) - gaps)
    sorts: list[tuple[str, Array, Array, Array | float]] = [
        ("being filled", rows[filled].sum(keepdims=True), hits[filled].sum(keepdims=True), 0.0),
        ("one value", rows, hits, 0.0),
        ("any value but one", rows.sum() - rows, hits.sum() - hits, 0.0),
    ]
    if ordered and len(rows[filled]):
        sorts.append(("a low value", *_ranges(rows[filled], hits[filled])))
        sorts.append(("a high value", *_ranges(rows[filled][::-1], hits[filled][::-1])))
    for how, inside, right, beside in sorts:
        purity = right / np.maximum(inside, 1)
        elsewhere = (hits.sum() - right) / np.maximum(len(truth) - inside, 1)
        # Strays are added, so that a few rows cannot be pure by luck.
        telling = right * (1 - elsewhere) >= _ODDS * (inside - right + 1) * elsewhere
        telling &= right >= _PURE * (inside + 2)
        telling &= beside <= elsewhere + _CLIFF * (purity - elsewhere)
        if telling.any():
            best = np.where(telling, 2 * right - inside, -np.inf).argmax()
            yield how, int(inside[best]), int(right[best])


def _ranges(rows: Array, hits: Array) -> tuple[Array, Array, Array]:
    """From the first value to each: the rows, the hits, and the rate in the band that follows.

    That rate is 1 for a range that has begun to fade in its own last band, or is too short to tell.
    """
    rows, hits = rows.cumsum(), hits.cumsum()
    band = np.maximum(_FEWEST_IN_A_BAND, _BAND * rows)
    ends = np.searchsorted(rows, rows + band).clip(max=len(rows) - 1)
    starts = np.searchsorted(rows, rows - band / 2, "right")
    last = (hits - np.r_[0, hits][starts]) / (rows - np.r_[0, rows][starts])
    following = (hits[ends] - hits) / np.maximum(rows[ends] - rows, 1)
    return rows, hits, np.where((last >= _PURE) & (rows >= _FEWEST_IN_A_BAND), following, 1)
