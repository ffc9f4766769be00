"""Marks: 64-bit hashes by which a saved encoder knows the nodes that it was pretrained on.

A node has up to three, so that it is known again after its graph or its features have changed:
its id in a table, its features, and its number together with its neighbours' numbers.
"""

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix
from rkd.data.graph import Graph

_CHUNK_ROWS = 65_536
_FEATURE_STREAM, _NEIGHBOR_STREAM = 0, 1


def _random_words(stream: int, count: int) -> Array:
    """NumPy promises that this sequence never changes."""
    return np.asarray(np.random.PCG64(stream).random_raw(count))


def _row_hashes(matrix: Matrix, words: Array) -> Array:
    """The sum of each non-zero's bits times its column's word, the same sparse as dense."""
    hashes = []
    for start in range(0, matrix.shape[0], _CHUNK_ROWS):
        rows = sp.csr_array(matrix[start : start + _CHUNK_ROWS], dtype=np.float32)
        odd_bits = 2 * rows.data.view(np.uint32).astype(np.uint64) + 1
        hashes.append(sp.csr_array((odd_bits, rows.indices, rows.indptr), rows.shape) @ words)
    return np.concatenate(hashes)


def _marks(graph: Graph) -> tuple[Array, Array]:
    """Nodes and their marks, side by side."""
    features = _row_hashes(graph.x, _random_words(_FEATURE_STREAM, graph.x.shape[1]))
    # Features that two nodes share, and an empty neighbourhood, would recur in any other graph.
    _, first, counts = np.unique(features, return_index=True, return_counts=True)
    distinct, joined = first[counts == 1], np.flatnonzero(np.diff(graph.adjacency.indptr))
    words = _random_words(_NEIGHBOR_STREAM, graph.num_nodes)
    neighborhoods = _row_hashes(graph.adjacency, words) + words
    nodes, marks = [distinct, joined], [features[distinct], neighborhoods[joined]]
    if graph.encoding:  # the nodes of every graph of arrays are called 0, 1, 2...
        nodes.append(np.arange(graph.num_nodes))
        marks.append(graph.keys.astype(np.uint64))
    return np.concatenate(nodes), np.concatenate(marks)


def marks_of(graph: Graph) -> Array:
    """uint64, sorted."""
    return np.unique(_marks(graph)[1])


def marked_nodes(graph: Graph, marks: Array) -> Array:
    """The nodes that have any of `marks`."""
    nodes, own = _marks(graph)
    return np.unique(nodes[np.isin(own, marks)])
