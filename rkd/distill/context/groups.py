"""Groups: a group is one query's neighbours in one relation."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix

from .episodes import Episode

_SPARSE_BELOW = 0.3
"""Where a smaller share of the groups has any neighbour, the empty ones are left out."""


@dataclass(frozen=True)
class Groups:
    """`matrix` `[groups, entities]` of weights lists the groups that are `listed`, query by query.

    `listed` is a mask `[queries, relations]`, or None for all.
    """

    matrix: Csr
    relations: int
    listed: Array | None

    @classmethod
    def of(cls, episode: Episode) -> "Groups":
        heard, entities = episode.heard(), episode.entities
        order = np.arange(len(heard) * len(episode.queries)).reshape(len(heard), -1).T
        filled = np.mean([np.mean(np.diff(matrix.indptr) > 0) for matrix in entities.heard])
        listed = None
        if filled < _SPARSE_BELOW:
            listed = np.column_stack([np.diff(matrix.indptr) > 0 for matrix in heard])
        rows = order.ravel() if listed is None else order[listed]
        return cls(sp.vstack(heard, "csr")[rows], len(heard), listed)

    def by_query(self, summaries: Array) -> Matrix:
        """`[groups, width]` as `[queries, relations * width]`."""
        width = summaries.shape[1]
        if self.listed is None:
            return summaries.reshape(-1, self.relations * width)
        columns = self.listed.nonzero()[1][:, None] * width + np.arange(width)
        bounds = np.r_[0, self.listed.sum(axis=1).cumsum() * width]
        parts = summaries.ravel(), columns.ravel().astype(np.int32), bounds.astype(np.int32)
        return sp.csr_array(parts, (len(self.listed), self.relations * width))
