"""A validated graph: nodes, their labels, the relations between them, and their times."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.student.head import Classes, Head
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation
from rkd.teachers.operators import adjacency_of

from .splits import SPLITS, complete_split

if TYPE_CHECKING:
    from rkd.student.encoding import Encoding

_SPARSE_BELOW = 0.4
_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Edges:
    """One relation's edges. Row v of `matrix` `[N, N]` lists the nodes that v hears.

    Its values are the weights in the user's own units if the relation has any, else True. It has
    no self-loops and sorted indices. Each direction of a directed edge type is a relation.
    """

    relation: Relation
    matrix: Csr


@dataclass(frozen=True)
class Link:
    """A column whose equal values make rows neighbours.

    `values` is int32 `[N]`: each row's place in `keys`, or -1 for a gap.
    """

    name: str
    values: Array
    keys: Array


@dataclass(frozen=True)
class Graph:
    """`x` is `[N, F]`, `y` is in the form that `head` names, and the splits are node numbers.

    `adjacency` is every edge, both ways and without its meaning; `typed_edges` are the same edges
    by relation, if they have types, directions or weights. `times` is float64 `[N]`, and with it a
    row may hear only rows of a smaller time.
    """

    name: str
    x: Matrix
    adjacency: Csr
    y: Array
    head: Head
    train: Array
    val: Array
    test: Array
    ids: Array
    encoding: Encoding | None = None
    notes: tuple[str, ...] = ()
    typed_edges: tuple[Edges, ...] = ()
    links: tuple[Link, ...] = ()
    times: Array | None = None

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    @property
    def edges(self) -> tuple[Edges, ...]:
        """By relation. A table with links alone has none."""
        if self.typed_edges or (self.links and not self.adjacency.nnz):
            return self.typed_edges
        return (Edges(Relation(), self.adjacency),)

    @property
    def relations(self) -> tuple[Relation, ...]:
        """As a context student lists them: the edges', then the links'."""
        links = (Relation(link.name, link=True) for link in self.links)
        return (*(edges.relation for edges in self.edges), *links)

    @cached_property
    def keys(self) -> Array:
        return node_keys(self.ids)

    def neighbors(self, nodes: Array) -> Neighbors:
        """What a request for `nodes` would name: every linked value, and no later node."""
        parts = []
        for number, edges in enumerate(self.edges):
            cells = edges.matrix[nodes].tocoo()
            rows, others, weights = cells.row, cells.col, cells.data
            if self.times is not None:
                earlier = self.times[others] < self.times[nodes[rows]]
                rows, others, weights = rows[earlier], others[earlier], weights[earlier]
            parts.append((rows, self.keys[others], np.full(len(rows), number), weights))
        for number, link in enumerate(self.links, len(self.edges)):
            rows = np.flatnonzero(link.values[nodes] >= 0)
            keys = link.keys[link.values[nodes[rows]]]
            parts.append((rows, keys, np.full(len(rows), number), np.ones(len(rows))))
        return Neighbors.listed(len(nodes), *map(np.concatenate, zip(*parts, strict=True)))

    def without(self, hidden: Array) -> tuple[Graph, Array]:
        """The graph that lacks these nodes, and the old number of each node that is left."""
        kept = np.setdiff1d(np.arange(self.num_nodes), hidden, assume_unique=True)
        if not len(hidden):
            return self, kept
        train, val, test = (
            np.searchsorted(kept, np.setdiff1d(nodes, hidden))
            for nodes in (self.train, self.val, self.test)
        )
        return replace(
            self,
            x=self.x[kept],
            adjacency=self.adjacency[kept][:, kept],
            y=self.y[kept],
            train=train,
            val=val,
            test=test,
            ids=self.ids[kept],
            typed_edges=tuple(replace(e, matrix=e.matrix[kept][:, kept]) for e in self.typed_edges),
            links=tuple(replace(link, values=link.values[kept]) for link in self.links),
            times=None if self.times is None else self.times[kept],
        ), kept

    def check_trainable(self) -> None:
        known = np.concatenate([self.train, self.val])
        if len(np.unique(self.y[known])) < 2:
            raise RkdError(f"{self.name} has fewer than two classes among its training labels.")
        if not len(self.train) or not len(self.val):
            raise RkdError(
                f"{self.name} has {len(self.train)} training and {len(self.val)} validation nodes "
                "with a label; it needs some of each."
            )


def build_graph(
    name: str,
    x: Matrix,
    edge_index: Array,
    y: Array | None,
    masks: Mapping[str, Array] | None = None,
    seed: int = 0,
) -> Graph:
    """Check raw arrays and make a graph of them. Splits that `masks` lacks are drawn by `seed`."""
    x = _features(name, x)
    count = x.shape[0]
    y = _labels(name, y, count)
    if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype.kind not in "iu":
        raise RkdError(
            f"{name}: edge_index must be integers of shape [2, E], "
            f"not {edge_index.dtype} of shape {list(edge_index.shape)}."
        )
    for end in (edge_index.min(), edge_index.max()) if edge_index.size else ():
        if not 0 <= end < count:
            raise RkdError(f"{name}: an edge names node {end}, but nodes are 0 to {count - 1}.")
    given = {split: _nodes(name, split, mask, count) for split, mask in (masks or {}).items()}
    for (first, these), (second, those) in combinations(given.items(), 2):
        if len(both := np.intersect1d(these, those)):
            raise RkdError(f"{name}: the {first} and {second} splits overlap, at node {both[0]}.")
    present = np.unique(y[y >= 0])
    check_limit("classes", len(present), name)
    y = np.where(y >= 0, np.searchsorted(present, y), -1)
    splits = complete_split(
        y, {split: nodes[y[nodes] >= 0] for split, nodes in given.items()}, seed
    )
    train, val, test = (splits[split] for split in SPLITS)
    adjacency = adjacency_of(edge_index, count)
    return Graph(
        name, x, adjacency, y, Classes(present.tolist()), train, val, test, np.arange(count)
    )


def _features(name: str, x: Matrix) -> Matrix:
    if x.ndim != 2 or 0 in x.shape or x.dtype.kind not in "biuf":
        raise RkdError(
            f"{name}: features must be numbers of shape [nodes, features], "
            f"not {x.dtype} of shape {list(x.shape)}."
        )
    check_limit("nodes", x.shape[0], name)
    check_limit("features", x.shape[1], name)
    nonzero = 0
    with np.errstate(over="ignore"):
        x = sp.csr_array(x, dtype=np.float32) if is_sparse(x) else x.astype(np.float32, copy=False)
    for start in range(0, x.shape[0], _CHUNK_ROWS):
        chunk = x[start : start + _CHUNK_ROWS]
        values = chunk.data if is_sparse(chunk) else chunk
        if not np.isfinite(values).all():
            cells = sp.coo_array(chunk)
            bad = np.flatnonzero(~np.isfinite(cells.data))[0]
            raise RkdError(
                f"{name}: feature {cells.col[bad]} of node {start + cells.row[bad]} is "
                f"{cells.data[bad]}; features must be finite 32-bit numbers."
            )
        nonzero += int(np.count_nonzero(values))
    if isinstance(x, np.memmap) or nonzero > _SPARSE_BELOW * x.shape[0] * x.shape[1]:
        return x.toarray() if is_sparse(x) else x
    x = sp.csr_array(x, copy=True)
    x.sum_duplicates()
    x.eliminate_zeros()
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return x


def _labels(name: str, y: Array | None, count: int) -> Array:
    if y is None:
        return np.full(count, -1)
    if y.shape not in {(count,), (count, 1)} or y.dtype.kind not in "biuf":
        raise RkdError(
            f"{name}: y must hold one class number for each of {count} nodes, "
            f"not {y.dtype} of shape {list(y.shape)}."
        )
    y = np.where(np.isnan(y), -1, y.astype(np.result_type(y, np.int8))).ravel()
    if len(bad := y[(y < -1) | (y != np.floor(y)) | np.isinf(y)]):
        raise RkdError(f"{name}: y holds {bad[0]}; use class numbers, and -1 for no label.")
    return y.astype(np.int64)


def _nodes(name: str, split: str, mask: Array, count: int) -> Array:
    if mask.ndim == 2:  # PyG keeps several splits as columns
        mask = mask[:, 0]
    if mask.shape != (count,) or not np.isin(mask, (0, 1)).all():
        raise RkdError(f"{name}: {split}_mask must hold true or false for each of {count} nodes.")
    return np.flatnonzero(mask)
