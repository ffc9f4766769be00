"""Copies: rows that were written more than once, under whatever ids.

A model that has met one copy knows the others, so they stay on one side of every split. Equal
rows need not be copies: a table of a few categories repeats itself, and its new rows will too.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix, is_sparse

from .graph import Graph

_RARE = 0.05
"""Were the columns independent, a rare row would turn up fewer times than this in its table."""
_BEYOND_CHANCE = 2
"""Copies make more than so many times the equal pairs that chance would."""
_MOST_DISAGREEMENT = 0.25
"""Between the labels of copies, as a share of that between any two labels."""
_MANY, _COMMON_SHARE = 20, 0.005
"""A row that is there more often than both of these is a common kind of row."""
_ARRAY_COLUMNS = 8
"""An array's features are compared in so many blocks, as a table's are by column."""
_CHUNK_ROWS = 65_536


def with_copies(read: Callable[[Array | None], Graph]) -> Graph:
    """`read` makes the graph given its copies. They show in its features, so it may run twice."""
    graph = read(None)
    copies = find_copies(graph)
    return graph if copies is None else replace(read(copies), copies=copies)


def find_copies(graph: Graph) -> Array | None:
    """What `Graph.copies` holds. Copies have equal features, links, times and neighbours' rows."""
    own = sum(_columns(graph), np.zeros(graph.num_nodes, np.uint64))
    if len(np.unique(own)) == len(own):
        return None
    around = _hashed(np.concatenate([part @ _hashed(own) for part in _chunks(graph.adjacency)]))
    distinct, first, group, sizes = np.unique(own + around, True, True, True)
    if not len(distinct) < graph.num_nodes <= _MANY * len(distinct):
        return None

    def columns() -> Iterator[Array]:
        yield around[first]
        yield from (column[first] for column in _columns(graph))

    expected = len(distinct) * np.exp(sum(np.log(_shares(column)) for column in columns()))
    rare = (expected < _RARE) & (sizes <= max(_MANY, _COMMON_SHARE * graph.num_nodes))
    by_chance = max(_chance_matches(distinct, sizes, column)[rare].sum() for column in columns())
    copied = (rare & (sizes > 1))[group]
    if (sizes * (sizes - 1))[rare].sum() <= _BEYOND_CHANCE * by_chance:
        return None
    copies = np.where(copied, first[group], np.arange(graph.num_nodes))
    return copies if _labels_agree(graph, copies) else None


def _columns(graph: Graph) -> Iterator[Array]:
    """A uint64 hash of each row's cell, for every column but those that number the rows."""
    x, width = graph.x.tocsc() if is_sparse(graph.x) else graph.x, graph.x.shape[1]
    if graph.encoding:
        blocks = [block for block in graph.encoding.slices.values() if block.stop > block.start]
    else:
        stops = np.linspace(0, width, min(width, _ARRAY_COLUMNS) + 1).astype(int)
        blocks = [slice(*ends) for ends in pairwise(stops)]
    keys = _hashed(np.arange(width, dtype=np.uint64)) | np.uint64(1)
    for block in blocks:
        if not _is_serial(cells := x[:, block]):
            yield _hashed(np.concatenate([_bits(part) @ keys[block] for part in _chunks(cells)]))
    for number, link in enumerate(graph.links, 1):
        yield _hashed(link.values.astype(np.uint64) + np.uint64(number << 32))
    if graph.times is not None:
        yield _hashed(graph.times.view(np.uint64))


def _is_serial(cells: Matrix) -> bool:
    """Whole numbers that all differ are ids, even if they were read as a feature."""
    if cells.shape[1] > 1:
        return False
    values = np.ravel(cells.toarray() if is_sparse(cells) else cells)
    return not ((values - values[0]) % 1).any() and len(np.unique(values)) == len(values)


def _chunks(matrix: Matrix) -> Iterator[Matrix]:
    return (matrix[start : start + _CHUNK_ROWS] for start in range(0, matrix.shape[0], _CHUNK_ROWS))


def _bits(cells: Matrix) -> Matrix:
    """Each float32 as a whole number, whose low bits are of use even if it is round."""
    if is_sparse(cells):
        return sp.csc_array((_bits(cells.data), cells.indices, cells.indptr), cells.shape)
    bits = (cells + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
    return bits ^ (bits >> 16)


def _hashed(values: Array) -> Array:
    """SplitMix64, after which sums of different values differ."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> shift)) * np.uint64(factor)
    return np.asarray(values ^ (values >> 31))


def _shares(column: Array) -> Array:
    """For each cell, the share of the column that equals it."""
    _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.asarray(counts[places] / len(column))


def _chance_matches(distinct: Array, sizes: Array, column: Array) -> Array:
    """The equal pairs to expect of each distinct row, going by those that differ only in `column`.

    This allows for the other columns depending on each other, as a card does on its order.
    """
    others = np.unique(distinct - column, return_inverse=True)[1]
    near, share = np.bincount(others, sizes)[others] - sizes, _shares(column)
    return np.asarray(sizes * near * share / np.where(share < 1, 1 - share, 1))


def _labels_agree(graph: Graph, copies: Array) -> bool:
    """Equal rows with different labels are different events. Test labels have no say."""
    nodes = np.r_[graph.train, graph.val]
    nodes = nodes[np.argsort(copies[nodes], kind="stable")]
    y, paired = graph.y[nodes], np.diff(copies[nodes]) == 0
    if not paired.any():
        return True

    apart = graph.head.distance
    any_two = apart(y, np.random.default_rng(0).permutation(y))
    return apart(y[1:][paired], y[:-1][paired]) <= _MOST_DISAGREEMENT * any_two
