"""What boosted trees read: a row's columns, and statistics of its neighbours' columns and labels."""

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix, is_sparse, to_dense
from rkd.distill.entities import Entities

from .episodes import Episode, fixed_inputs

_MOST_OWN, _MOST_POOLED, _MOST_EXTREMES = 512, 64, 32
_MOST_RELATIONS = 6
"""Beyond so many, the rarest relations are read as one."""


def _commonest(x: Matrix, usable: Array, most: int) -> Array:
    counts = np.bincount(x.indices, minlength=x.shape[1]) if is_sparse(x) else (x[:10_000] != 0).sum(0)
    return np.sort(usable[np.argsort(-counts[usable], kind="stable")[:most]])


class TreeInputs:
    """`usable` are the features that may be read. Of very many, the commonest are."""

    def __init__(self, entities: Entities, usable: Array) -> None:
        self.entities, x = entities, entities.graph.x
        self.columns = _commonest(x, usable, _MOST_OWN)
        self.pooled = to_dense(x[:, _commonest(x, usable, _MOST_POOLED)])
        sizes = np.array([matrix.nnz for matrix in entities.heard[: len(entities.graph.edges)]])
        self.by_size = np.argsort(-sizes, kind="stable")

    def own(self, x: Matrix) -> Array:
        return to_dense(x[:, self.columns])

    def context(self, episode: Episode) -> Array:
        """`[queries, ...]`."""
        entities, edges = self.entities, [episode.heard[n] for n in self.by_size]
        if len(edges) > _MOST_RELATIONS:
            edges[_MOST_RELATIONS - 1 :] = [sum(edges[_MOST_RELATIONS:], edges[_MOST_RELATIONS - 1])]
        links = episode.heard[len(self.by_size) :]
        parts = [fixed_inputs(entities, episode, matrix) for matrix in edges]
        for matrix in links:  # a value has no label of its own, so its statistics say it all
            parts.append(fixed_inputs(entities, episode, matrix)[:, : -entities.code.width - 3])
        if edges:
            union = sp.csr_array(sum(edges[1:], edges[0]))[:, : len(self.pooled)]
            parts += self._of_columns(union)
        return np.hstack(parts, dtype=np.float32)

    def _of_columns(self, matrix: Matrix) -> list[Array]:
        filled = np.diff(matrix.indptr) > 0
        parts = [matrix @ self.pooled / np.maximum(matrix.sum(axis=1), 1e-12)[:, None]]
        if self.pooled.shape[1] <= _MOST_EXTREMES:
            for extreme in (np.maximum, np.minimum):
                parts.append(np.zeros_like(parts[0]))
                parts[-1][filled] = extreme.reduceat(self.pooled[matrix.indices], matrix.indptr[:-1][filled])
        return [np.where(filled[:, None], part, np.nan) for part in parts]
