"""A *group* is one query's neighbours in one relation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix
from rkd.student.operations import Pool

from .episodes import Episode, compacted

_SPARSE_BELOW = 0.3
"""Where a smaller share of the groups has any neighbour, the empty ones are left out."""


@dataclass(frozen=True)
class NeighborGroups:
    """`matrix` `[groups, entities]` of weights has the groups that are `listed`, query by query.

    `listed` is a mask `[queries, relations]`. Unless they are `sparse`, it lists all.
    """

    matrix: Csr
    listed: Array
    sparse: bool

    @classmethod
    def of(cls, episode: Episode) -> "NeighborGroups":
        heard, entities = episode.heard(), episode.entities
        order = np.arange(len(heard) * len(episode.queries)).reshape(len(heard), -1).T
        filled = np.mean([np.mean(np.diff(matrix.indptr) > 0) for matrix in entities.heard])
        sparse, listed = bool(filled < _SPARSE_BELOW), np.ones(order.shape, bool)
        if sparse:
            listed = np.column_stack([np.diff(matrix.indptr) > 0 for matrix in heard])
        return cls(sp.vstack(heard, "csr")[order[listed]], listed, sparse)


def by_query(summaries: Array, listed: Array) -> Csr:
    """The `listed` groups' `summaries` `[groups, width]`, as `[queries, relations * width]`."""
    width = summaries.shape[1]
    columns = listed.nonzero()[1][:, None] * width + np.arange(width)
    bounds = np.r_[0, listed.sum(axis=1).cumsum() * width]
    parts = summaries.ravel(), columns.ravel().astype(np.int32), bounds.astype(np.int32)
    return sp.csr_array(parts, (len(listed), listed.shape[1] * width))


@dataclass(frozen=True)
class Pooled:
    """What a pool gives each row. It is kept by group, in half the room of a sparse matrix.

    `places` `[rows, relations]` are in `summaries`, and -1 for a group that is not listed.
    """

    summaries: Array
    places: Array
    sparse: bool

    @classmethod
    def of(cls, pool: Pool, one_pass: Iterable[Episode]) -> "Pooled":
        """By the very code that makes a store and reads it."""
        assert pool.encoder is not None
        queries, listed, summaries = [], [], []
        for episode in one_pass:
            groups, entities = NeighborGroups.of(episode), episode.entities
            heard, matrix = compacted(groups.matrix)
            vectors = entities.vectors(pool.encoder, episode.present, episode.tallies, heard)
            summaries.append(pool.summaries(matrix, vectors).astype(np.float32))
            queries.append(episode.queries)
            listed.append(groups.listed)
        mask = np.vstack(listed)
        places = mask.cumsum(dtype=np.int32).reshape(mask.shape) * mask - 1
        return cls(np.vstack(summaries), places[np.concatenate(queries).argsort()], groups.sparse)

    def __getitem__(self, rows: Array) -> Matrix:
        """`[rows, relations * width]`."""
        places = self.places[rows]
        if self.sparse:
            return by_query(self.summaries[places[places >= 0]], places >= 0)
        return self.summaries[places].reshape(-1, places.shape[1] * self.summaries.shape[1])
