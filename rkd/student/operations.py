"""The typed operations that a network is a list of, each with its float64 reference.

`Features`, `Bins`, `Pool` and `Recall` each append a block of inputs for the first `Linear`.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rkd.base.arrays import Array, Csr, Matrix, is_sparse

from .ledger import Ledger
from .memory import Memory
from .neighbors import Neighbors, Relation
from .node_store import NodeStore
from .node_vectors import NodeEncoder
from .scaling import Scaling

Heard: TypeAlias = Neighbors | Array | None
"""The rows' neighbours, for a `Pool`; or what they recall, for a `Recall`."""


@dataclass(frozen=True)
class Features:
    """The row's `width` features, scaled."""

    width: int
    scaling: Scaling | None = None

    def block(self, x: Matrix, neighbors: Heard) -> Matrix:
        return self.scaling.apply(x) if self.scaling else x


@dataclass(frozen=True)
class Bins:
    """Unscaled features coded piecewise-linearly (Gorishniy et al. 2022), an input for each knot.

    Feature `features[i]` has the two or more ascending knots `knots[starts[i] : starts[i + 1]]`.
    A value a share t of the way between two knots gives them 1 - t and t, and the others 0;
    beyond the ends it counts as the end. `knots` is float32, and the others int32.
    """

    features: Array
    starts: Array
    knots: Array

    @property
    def width(self) -> int:
        return len(self.knots)

    def block(self, x: Matrix, neighbors: Heard = None) -> Matrix:
        return self.coded(self.places(x))

    def places(self, x: Matrix) -> Array:
        """`[rows, features]`: where each value lies among its knots, counting them from 0."""
        values = x[:, self.features].toarray() if is_sparse(x) else x[:, self.features]
        places = np.empty(values.shape)
        for i, knots in enumerate(np.split(self.knots, self.starts[1:-1])):
            places[:, i] = np.interp(values[:, i], knots, np.arange(len(knots)))
        return places

    def coded(self, places: Array) -> Csr:
        import scipy.sparse as sp

        below = np.minimum(places.astype(np.int32), np.diff(self.starts) - 2)
        share, below = (places - below).astype(places.dtype), below + self.starts[:-1]
        cells = np.dstack([1 - share, share]).ravel(), np.dstack([below, below + 1]).ravel()
        bounds = np.arange(len(places) + 1, dtype=np.int32) * 2 * len(self.features)
        return sp.csr_array((*cells, bounds), (len(places), self.width))


@dataclass(frozen=True)
class Pool:
    """For each relation in turn, a summary of the stored vectors v of the row's known neighbours.

    With `labels`, v ends in that many label columns and a 1, or in zeros for no label. With w the
    neighbours' weights and n the sum of w over the labelled ones, a relation's inputs are:

        sum(w v) / sum(w)               for the columns before the labels
        sum(w v) / (n + shrinkage)      for the label columns, if any
        log(1 + n)                      if there are label columns
        max(v)                          for the first `maxed` columns
        log(1 + count), log(1 + sum(w)) if `counts`

    All are 0 without a known neighbour. A neighbour repeated within a relation is one neighbour,
    whose weights add up if the relation has weights.
    """

    store: NodeStore
    relations: tuple[Relation, ...] = (Relation(),)
    maxed: int = 0
    labels: int = 0
    shrinkage: float = 1.0
    counts: bool = False
    encoder: NodeEncoder | None = None
    """What makes a stored vector. Without one, it is the node's probabilities."""
    ledger: Ledger | None = None
    """For adding rows under linked values. Formats 1 and 2 have none."""

    @property
    def relation_width(self) -> int:
        return self.store.width + self.maxed + 2 * self.counts

    @property
    def width(self) -> int:
        return len(self.relations) * self.relation_width

    def heard(self, neighbors: Neighbors) -> tuple[Array, Array, Array]:
        """Each distinct known neighbour's `row * relations + relation` (ascending), w and v."""
        found, vectors = self.store.lookup(neighbors.keys)
        groups = neighbors.rows * len(self.relations) + neighbors.relations
        order = np.lexsort((neighbors.keys, groups))
        order = order[found[order]]
        groups, keys = groups[order], neighbors.keys[order]
        new = (np.diff(groups, prepend=-1) != 0) | (np.diff(keys, prepend=-1) != 0)
        totals = np.bincount(new.cumsum() - 1, neighbors.weights[order], int(new.sum()))
        units = np.array([relation.weight_unit or 0.0 for relation in self.relations])
        unit = units[groups[new] % len(units)]
        weights = np.divide(totals, unit, out=np.ones(len(unit)), where=unit > 0)
        return groups[new], weights, vectors[order[new]]

    def block(self, x: Matrix, neighbors: Heard) -> Matrix:
        """Without SciPy, which a service that explains its answers need not have."""
        block = np.zeros((x.shape[0] * len(self.relations), self.relation_width))
        if isinstance(neighbors, Neighbors):
            groups, weights, vectors = self.heard(neighbors)
            present, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
            sums = np.add.reduceat(weights[:, None] * vectors, starts)
            largest = np.maximum.reduceat(vectors[:, : self.maxed], starts)
            block[present] = self._inputs(sums, np.add.reduceat(weights, starts), sizes, largest)
        return block.reshape(x.shape[0], self.width)

    def summaries(self, groups: Csr, vectors: Array) -> Array:
        """`[groups, relation_width]`. A row of `groups` has its neighbours' weights."""
        largest = maxima(groups, vectors[:, : self.maxed])
        return self._inputs(groups @ vectors, groups.sum(axis=1), np.diff(groups.indptr), largest)

    def _inputs(self, sums: Array, weights: Array, sizes: Array, largest: Array) -> Array:
        total = weights[:, None]
        plain = self.store.width - self.labels - bool(self.labels)
        parts = [sums[:, :plain] / np.where(total > 0, total, 1)]
        if self.labels:
            labelled = sums[:, -1:]
            parts += [sums[:, plain:-1] / (labelled + self.shrinkage), np.log1p(labelled)]
        counts = np.log1p(sizes[:, None], dtype=sums.dtype), np.log1p(total)
        return np.hstack([*parts, largest] + [*counts] * self.counts)


def maxima(groups: Csr, vectors: Array) -> Array:
    """Over each row's listed `vectors`, or 0 where it lists none."""
    largest = np.zeros((groups.shape[0], vectors.shape[1]), vectors.dtype)
    filled = np.flatnonzero(np.diff(groups.indptr))
    for number, column in enumerate(np.ascontiguousarray(vectors.T)):
        largest[filled, number] = np.maximum.reduceat(column[groups.indices], groups.indptr[filled])
    return largest


@dataclass(frozen=True)
class Recall:
    """What a row recalls of its linked values: the readings at the places `kept`.

    Each is held between its `low` and `high`, the range that training saw. The memory's contents
    change with every event, so they are apart from the network, and the caller brings the readings.
    """

    memory: Memory
    kept: Array
    low: Array
    high: Array

    @classmethod
    def unbounded(cls, memory: Memory, kept: Array) -> "Recall":
        limit = np.full(len(kept), np.finfo(np.float32).max)
        return cls(memory, kept, -limit, limit)

    @classmethod
    def of_everything(cls, memory: Memory) -> "Recall":
        return cls.unbounded(memory, np.arange(len(memory.readings)))

    @property
    def width(self) -> int:
        return len(self.kept)

    def block(self, x: Matrix, neighbors: Heard) -> Matrix:
        assert isinstance(neighbors, np.ndarray)
        return neighbors


@dataclass(frozen=True)
class Linear:
    """`weight` is float32 `[inputs, outputs]`. Every layer but the first has a ReLU before it."""

    weight: Array
    bias: Array


Input = Features | Bins | Pool | Recall
Operation = Input | Linear
OPERATIONS: tuple[Any, ...] = (Features, Bins, Pool, Recall, Linear)
"""In the order in which a network lists them."""
