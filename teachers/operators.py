"""Propagation matrices of a graph given as a symmetric CSR adjacency without self-loops."""

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr


def adjacency_of(edge_index: Array, num_nodes: int, *, symmetric: bool = True) -> Csr:
    """`[N, N]` boolean matrix, rows as targets, with no self-loops or repeated edges."""
    source, target = edge_index.astype(np.int32, copy=False)
    matrix = sp.csr_array((source != target, (target, source)), shape=(num_nodes, num_nodes))
    matrix.eliminate_zeros()
    return matrix + matrix.T if symmetric else matrix


def reweighted(matrix: Csr, values: Array) -> Csr:
    data = values.astype(np.float32, copy=False)
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def summing(adjacency: Csr) -> Csr:
    """A."""
    return reweighted(adjacency, np.ones(adjacency.nnz, np.float32))


def averaging(adjacency: Csr) -> Csr:
    """D^-1 A."""
    degree = np.diff(adjacency.indptr)
    return reweighted(adjacency, np.repeat(1 / np.maximum(degree, 1, dtype=np.float32), degree))


def with_loops(adjacency: Csr) -> Csr:
    """A + I."""
    return summing(adjacency + sp.eye_array(adjacency.shape[0], dtype=bool, format="csr"))


def normalised(adjacency: Csr) -> Csr:
    """D^-1/2 (A + I) D^-1/2, as in Kipf and Welling (2017), eq. 2."""
    matrix = with_loops(adjacency)
    degree = np.diff(matrix.indptr)
    root = degree.astype(np.float32) ** -0.5
    return reweighted(matrix, np.repeat(root, degree) * root[matrix.indices])


def random_neighbors(adjacency: Csr, nodes: Array, rng: np.random.Generator) -> Array:
    """One step of a random walk from each node; a node with no neighbour stays."""
    start, stop = adjacency.indptr[nodes], adjacency.indptr[nodes + 1]
    stepped, moves = nodes.copy(), stop > start
    stepped[moves] = adjacency.indices[rng.integers(start[moves], stop[moves])]
    return stepped
