"""The typed operations that a network is a list of, each with its float64 reference.

`Features`, `Bins` and `Pool` each append a block of inputs for the first `Linear`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse

from .neighbors import Neighbors, Relation
from .node_store import NodeStore
from .node_vectors import NodeEncoder
from .scaling import Scaling


@dataclass(frozen=True)
class Features:
    """The row's `width` features, scaled."""

    width: int
    scaling: Scaling | None = None

    def block(self, x: Matrix, neighbors: Neighbors | None) -> Matrix:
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

    def block(self, x: Matrix, neighbors: Neighbors | None = None) -> Matrix:
        import scipy.sparse as sp

        values = x[:, self.features].toarray() if is_sparse(x) else x[:, self.features]
        below, share = np.empty(values.shape, np.int32), np.empty(values.shape, values.dtype)
        for i, column in enumerate(values.T):
            knots = self.knots[self.starts[i] : self.starts[i + 1]].astype(np.float64)
            place = np.searchsorted(knots[1:-1], column, "right")
            share[:, i] = ((column - knots[place]) / np.diff(knots)[place]).clip(0, 1)
            below[:, i] = self.starts[i] + place
        cells = np.dstack([1 - share, share]).ravel(), np.dstack([below, below + 1]).ravel()
        bounds = np.arange(len(values) + 1, dtype=np.int32) * 2 * len(self.features)
        return sp.csr_array((*cells, bounds), (len(values), self.width))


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

    def block(self, x: Matrix, neighbors: Neighbors | None) -> Matrix:
        block = np.zeros((x.shape[0] * len(self.relations), self.relation_width))
        if neighbors is not None:
            groups, weights, vectors = self.heard(neighbors)
            present, starts = np.unique(groups, return_index=True)
            block[present] = self.summaries(starts, weights, vectors)
        return block.reshape(x.shape[0], self.width)

    def summaries(self, starts: Array, weights: Array, vectors: Array) -> Array:
        """`[groups, relation_width]`, for the groups of neighbours that begin at `starts`."""
        total = np.add.reduceat(weights, starts)[:, None]
        sums = np.add.reduceat(weights[:, None] * vectors, starts)
        plain = self.store.width - self.labels - bool(self.labels)
        parts = [sums[:, :plain] / np.where(total > 0, total, 1)]
        if self.labels:
            labelled = sums[:, -1:]
            parts += [sums[:, plain:-1] / (labelled + self.shrinkage), np.log1p(labelled)]
        parts.append(np.maximum.reduceat(vectors[:, : self.maxed], starts))
        sizes = np.diff(starts, append=len(weights))[:, None]
        return np.hstack(parts + [np.log1p(sizes), np.log1p(total)] * self.counts)


@dataclass(frozen=True)
class Linear:
    """`weight` is float32 `[inputs, outputs]`. Every layer but the first has a ReLU before it."""

    weight: Array
    bias: Array


Input = Features | Bins | Pool
Operation = Input | Linear
OPERATIONS: tuple[Any, ...] = (Features, Bins, Pool, Linear)
"""In the order in which a network lists them."""
