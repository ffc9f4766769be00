"""A graph's *entities*, which a store has vectors for: its rows, then each link's values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix
from rkd.data.graph import Graph
from rkd.student.ledger import Ledger
from rkd.student.node_store import NodeStore
from rkd.student.node_vectors import LabelCode, NodeEncoder
from rkd.student.scaling import Scaling


@dataclass(frozen=True)
class Entities:
    """Every label in `graph.y` is used, so the caller blanks those that must not be."""

    graph: Graph
    code: LabelCode
    scaling: Scaling | None

    @cached_property
    def scaled(self) -> Matrix:
        return self.scaling.apply(self.graph.x) if self.scaling else self.graph.x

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
        parts = self.graph.adjacency, *(link.members() for link in self.graph.links)
        return sp.vstack(parts, "csr", np.float32)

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
        around, first = [tallies[rows]] * bool(self.graph.edges), self.graph.num_nodes
        for link in self.graph.links:
            values = link.values[rows]
            around.append((tallies[first + values] - self.own[rows]) * (values >= 0)[:, None])
            first += len(link.keys)
        return around

    def vectors(self, encoder: NodeEncoder, present: Array, tallies: Array, wanted: Array) -> Array:
        """Those of the sorted entities `wanted`, in a graph of the `present` rows."""
        count, members = self.graph.num_nodes, self.members[wanted]
        rows = wanted[wanted < count]
        needed = np.bincount(np.r_[members.indices, rows], minlength=count) > 0
        senders = np.flatnonzero(needed & present)
        messages = np.zeros((count, len(encoder.message[-1])), np.float32)
        messages[senders] = encoder.messages(
            self.scaled[senders], self.own[senders], self.around(tallies, senders)
        )
        tallies = tallies[wanted]
        heard = members @ messages / tallies[:, -1:].clip(1)
        own = np.r_[self.own[rows], np.zeros_like(tallies[len(rows) :])]
        return encoder.vectors(np.r_[messages[rows], heard[len(rows) :]], heard, tallies, own)

    def store(self, encoder: NodeEncoder, present: Array | None = None) -> NodeStore:
        """Of the `present` rows, or of all. Rows that no edge can name are left out."""
        present = np.ones(self.graph.num_nodes, bool) if present is None else present
        tallies = self.tallies(present)
        kept = np.r_[present & bool(self.graph.edges), tallies[len(present) :, -1] > 0]
        kept = np.flatnonzero(kept)
        return NodeStore.of(self.keys[kept], self.vectors(encoder, present, tallies, kept))

    def ledger(self) -> Ledger | None:
        """For the store of all rows. Rows without ids cannot be named again, and are left out."""
        graph, count = self.graph, self.graph.num_nodes
        if not graph.links:
            return None
        rows = slice(count if graph.has_ids else 0)
        links = np.column_stack([link.row_keys for link in graph.links])
        tallies = self.members[count:] @ self.own.astype(np.float64)
        return Ledger.of(graph.keys[rows], links[rows], self.own[rows], self.keys[count:], tallies)
