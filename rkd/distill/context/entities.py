"""A graph's *entities*, which a store has vectors for: its rows, then each link's values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr
from rkd.data.graph import Graph
from rkd.student.node_store import NodeStore
from rkd.student.node_vectors import LabelCode, NodeEncoder
from rkd.student.scaling import Scaling


@dataclass(frozen=True)
class Entities:
    """Every label in `graph.y` is used, so the caller blanks those that must not be."""

    graph: Graph
    code: LabelCode

    @cached_property
    def keys(self) -> Array:
        return np.concatenate([self.graph.keys, *(link.keys for link in self.graph.links)])

    @cached_property
    def own(self) -> Array:
        """`[rows, labels + 2]`: what each row adds to a tally."""
        head, y = self.graph.head, self.graph.y
        return self.code.tallies(known := head.known(y), head.targets(y[known]))

    @cached_property
    def values(self) -> list[Csr]:
        """For each link, `[rows, entities]` with a 1 at each row's value."""
        matrices, first = [], self.graph.num_nodes
        for link in self.graph.links:
            rows = np.flatnonzero(link.values >= 0).astype(np.int32)
            cells = np.ones(len(rows), np.float32), (rows, link.values[rows] + np.int32(first))
            matrices.append(sp.csr_array(cells, (self.graph.num_nodes, len(self.keys))))
            first += len(link.keys)
        return matrices

    @cached_property
    def members(self) -> Csr:
        """`[entities, rows]` with a 1 at a row's neighbours, and at the rows that have a value."""
        matrix = sp.csr_array(self.graph.adjacency, dtype=np.float32, copy=True)
        matrix.resize(len(self.keys), self.graph.num_nodes)
        return sp.csr_array(sum((values.T for values in self.values), matrix))

    @cached_property
    def heard(self) -> list[Csr]:
        """For each relation, `[rows, entities]` of weights as `Pool` takes them."""
        matrices = []
        for edges in self.graph.edges:
            matrix = edges.matrix
            weights = matrix.data.astype(np.float32) / np.float32(edges.relation.weight_unit or 1)
            shape = self.graph.num_nodes, len(self.keys)
            matrices.append(sp.csr_array((weights, matrix.indices, matrix.indptr), shape))
        return matrices + self.values

    def tallies(self, present: Array) -> Array:
        """`[entities, labels + 2]`, of the rows that are `present`."""
        return np.asarray(self.members @ (self.own * present[:, None]))

    def around(self, tallies: Array, rows: Array) -> list[Array]:
        """For present `rows`, the tallies of their edges and of the other rows of each value."""
        around = [tallies[rows]] * bool(self.graph.edges)
        for link, values in zip(self.graph.links, self.values, strict=True):
            around.append(values[rows] @ tallies - self.own[rows] * (link.values[rows, None] >= 0))
        return around

    def store(self, encoder: NodeEncoder, scaling: Scaling | None) -> NodeStore:
        """With every row present. Rows that no edge can name are left out."""
        count = self.graph.num_nodes
        scaled = scaling.apply(self.graph.x) if scaling else self.graph.x
        tallies = self.tallies(np.ones(count, bool))
        messages = encoder.messages(scaled, self.own, self.around(tallies, np.arange(count)))
        heard = self.members @ messages / tallies[:, -1:].clip(1)
        own = np.r_[self.own, np.zeros_like(tallies[count:])]
        kept = np.r_[np.full(count, bool(self.graph.edges)), tallies[count:, -1] > 0]
        parts = np.r_[messages, heard[count:]], heard, tallies, own
        return NodeStore.of(self.keys[kept], encoder.vectors(*(part[kept] for part in parts)))
