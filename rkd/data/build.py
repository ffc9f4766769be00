"""Checking features and edges, and putting a graph together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.student.neighbors import Relation
from rkd.teachers.operators import adjacency_of

from .graph import Edges, Graph
from .relations import MOST_EDGE_TYPES, EdgeKinds, EdgeList
from .targets import Targets

_KEPT_SPARSE_BELOW = 0.4
"""With a smaller share of non-zeros, training keeps the features as a sparse matrix."""
_CHUNK_ROWS = 65_536


def assemble(
    name: str,
    x: Matrix,
    edges: EdgeList,
    targets: Targets,
    directed: bool = False,
    relations: Sequence[Relation] | None = None,
) -> Graph:
    """`relations` are a trained student's; without them, they are fitted without hidden nodes."""
    count = x.shape[0]
    x = _features(name, x, np.union1d(targets.test, targets.hidden))
    notes = targets.notes
    typed: tuple[Edges, ...] = ()
    if directed or edges.types is not None or edges.weights is not None:
        listed = edges.ends.shape[1]
        seen = ~np.logical_or(*np.isin(edges.ends, targets.hidden))
        kinds = _kinds(name, edges, seen, directed, relations)
        if relations is None:
            unit = _weight_unit(edges.where(seen))
            relations = [Relation(relation, weight_unit=unit) for relation in kinds.names]
        edges = edges.of_types(kinds.types)
        if lost := listed - edges.ends.shape[1]:
            notes += (f"{lost:,} edges are of types that training never has, and are left out.",)
        edges = edges if edges.weights is None else edges.where(edges.weights > 0)
        typed = _typed_edges(edges, count, directed, relations)
    adjacency = adjacency_of(edges.ends, count)
    graph = Graph(name, x, adjacency, ids=np.arange(count), typed_edges=typed, **vars(targets))
    return replace(graph, notes=notes)


def _kinds(
    name: str, edges: EdgeList, seen: Array, directed: bool, relations: Sequence[Relation] | None
) -> EdgeKinds:
    if relations is not None:
        return EdgeKinds.of(relations, edges.types is not None)
    if edges.types is None or edges.type_names is None:
        return EdgeKinds(None, directed)
    present = [edges.type_names[number] for number in np.unique(edges.types[seen])]
    if len(present) > MOST_EDGE_TYPES:
        raise RkdError(f"{name} has {len(present):,} edge types; the limit is {MOST_EDGE_TYPES}.")
    return EdgeKinds(present, directed)


def _weight_unit(edges: EdgeList) -> float | None:
    if edges.weights is None:
        return None
    positive = edges.weights[edges.weights > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def _typed_edges(
    edges: EdgeList, count: int, directed: bool, relations: Sequence[Relation]
) -> tuple[Edges, ...]:
    numbers, nodes, neighbors, weights = edges.heard(count, directed)
    values = weights.astype(bool if edges.weights is None else np.float32)
    typed = []
    for number, relation in enumerate(r for r in relations if not r.link):
        own = slice(*np.searchsorted(numbers, [number, number + 1]))
        cells = nodes[own].astype(np.int32), neighbors[own].astype(np.int32)
        typed.append(Edges(relation, sp.csr_array((values[own], cells), (count, count))))
    return tuple(typed)


def check_features(name: str, x: Matrix) -> None:
    if x.ndim != 2 or 0 in x.shape or x.dtype.kind not in "biuf":
        raise RkdError(
            f"{name}: features must be numbers of shape [nodes, features], "
            f"not {x.dtype} of shape {list(x.shape)}."
        )
    check_limit("nodes", x.shape[0], name)
    check_limit("features", x.shape[1], name)


def _features(name: str, x: Matrix, tested: Array) -> Matrix:
    """Finite float32, sparse or dense as suits the nodes that are not `tested`."""
    with np.errstate(over="ignore"):
        x = sp.csr_array(x, dtype=np.float32) if is_sparse(x) else x.astype(np.float32, copy=False)
    nonzeros = []
    for start in range(0, x.shape[0], _CHUNK_ROWS):
        chunk = x[start : start + _CHUNK_ROWS]
        if not np.isfinite(chunk.data if is_sparse(chunk) else chunk).all():
            cells = sp.coo_array(chunk)
            bad = np.flatnonzero(~np.isfinite(cells.data))[0]
            raise RkdError(
                f"{name}: feature {cells.col[bad]} of node {start + cells.row[bad]} is "
                f"{cells.data[bad]}; features must be finite 32-bit numbers."
            )
        nonzeros.append((chunk != 0).sum(axis=1))
    counted = np.delete(np.concatenate(nonzeros), tested)
    if isinstance(x, np.memmap) or counted.sum() > _KEPT_SPARSE_BELOW * len(counted) * x.shape[1]:
        return x.toarray() if is_sparse(x) else x
    x = sp.csr_array(x, copy=True)
    x.sum_duplicates()
    x.eliminate_zeros()
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return x
