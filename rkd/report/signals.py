"""Rows boiled down to a few numbers a column, in which drift and leaks are looked for."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix, is_sparse, to_dense
from rkd.predict.neighbors import are_stored
from rkd.student.encoding import Column, Encoding
from rkd.student.explain import column_names
from rkd.student.head import Head
from rkd.student.memory_words import reading_names
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network

Signals = dict[str, Array]
"""By name, `[rows, signals]`. NaN stands for a gap, or for a category that training lacked."""
_MOST_SIGNALS = 64
_MOST_NAMED_FEATURES = 256
_COMMON_TERMS = 500
_GROUPS = 10
_COMMON_VALUE = 0.02
"""A value that this share of rows has, and at least `_FEWEST_ROWS`, is a group by itself."""
_FEWEST_ROWS = 5
_SETTLED_SHARE = 0.02
"""A count whose half-life is this share of the longest has settled for nearly all rows."""


def column_signals(encoding: Encoding | None, x: Matrix) -> Signals:
    """An array of many features counts as one column."""
    x = sp.csc_array(x) if is_sparse(x) else x
    if encoding:
        return {
            column.name: _of_column(column, x[:, encoding.slices[column.name]])
            for column in encoding.columns
            if column.width
        }
    if x.shape[1] > _MOST_NAMED_FEATURES:
        return {"features": _of_many(x)}
    return dict(zip(column_names(None, x.shape[1])[0], to_dense(x).T[:, :, None], strict=True))


def _of_column(column: Column, block: Matrix) -> Array:
    if column.kind == "category":
        places = block @ np.arange(1, column.width + 1, dtype=np.float32)
        return np.where(places > 0, places, np.float32(np.nan))[:, None]
    if column.kind == "text":  # rare terms are commoner in the rows that the vocabulary came from
        return _of_many(block[:, np.argsort(column.weights, kind="stable")[:_COMMON_TERMS]] != 0)
    if column.kind == "tokens":
        return _of_many(block)
    if column.kind == "vector":
        return to_dense(block[:, :_MOST_SIGNALS])
    block = to_dense(block)
    values: Array = block[:, :1].copy()
    if column.width > len(column.fill):
        values[block[:, -1] > 0] = np.nan
    return values


def _of_many(block: Matrix) -> Array:
    """How many features a row has, and the sums of a few interleaved sets of them."""
    features = np.arange(block.shape[1])
    sets = sp.csr_array((np.ones(len(features), np.float32), (features, features % _GROUPS)))
    return np.column_stack([(block != 0).sum(axis=1), to_dense(block @ sets)]).astype(np.float32)


def neighbor_signals(network: Network, neighbors: Neighbors) -> Iterator[tuple[str, Array, Array]]:
    """For each relation, how many neighbours each row names, and how many the store knows."""
    if pool := network.pool:
        rows, count = neighbors.rows, len(neighbors.offsets) - 1
        found = are_stored(pool, neighbors.keys)
        for number, relation in enumerate(pool.relations):
            own = neighbors.relations == number
            named, known = (np.bincount(rows[of], minlength=count) for of in (own, own & found))
            yield relation.name, named, known


def memory_signals(network: Network, recalled: Array) -> Signals:
    """How busy each link's values have just been.

    All else that is recalled goes on changing as a well-fed memory fills, and that is no drift.
    """
    assert network.recall is not None
    memory, places = network.recall.memory, dict[str, list[int]]()
    settled = np.flatnonzero(memory.half_lives <= _SETTLED_SHARE * memory.half_lives[-1])
    for place, name in enumerate(reading_names(network)):
        reading = memory.readings[network.recall.kept[place]]
        counts = (reading.track, reading.what) == ("events", "count")
        if counts and reading.horizon in settled:
            places.setdefault(name, []).append(place)
    # Rounded, so that a value that has long been idle is like a new one.
    return {name: recalled[:, its].round(1) for name, its in places.items()}


def score_signals(head: Head, logits: Array) -> Signals:
    return {name: its[:, :_MOST_SIGNALS] for name, its in head.signals(logits).items()}


def group_edges(values: Array, groups: int = _GROUPS) -> Array:
    """Where to cut `values` into groups of like size. No edge is the value of one row."""
    distinct, counts = np.unique(values[~np.isnan(values)].astype(np.float64), return_counts=True)
    shares = counts.cumsum() / max(counts.sum(), 1)
    cuts = np.searchsorted(shares, np.arange(1, groups) / groups)
    common = counts >= max(_COMMON_VALUE * len(values), _FEWEST_ROWS)
    cuts = cuts[cuts < len(distinct) - 1]
    cuts = cuts[~common[cuts]]
    between = (distinct[cuts] + distinct[cuts + 1]) / 2
    return np.unique(np.r_[between, distinct[common], np.nextafter(distinct[common], np.inf)])


def groups_of(values: Array, edges: Array) -> Array:
    """Each value's group, from 0 to `len(edges)`; gaps are one more group."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))
