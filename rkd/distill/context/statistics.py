"""What boosted trees read of a row's neighbours: statistics that an engineer would write."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse, to_dense
from rkd.student.operations import maxima

from .entities import Entities
from .episodes import Episode

_MOST_POOLED, _MOST_EXTREMES = 64, 32
_MOST_GAPS, _EFFECT_SHRINKAGE = 6, 4.0
_MOST_RELATIONS = 6
"""Beyond so many, the rarest relations are read as one."""
_SAMPLE_ROWS = 10_000


def commonest(x: Matrix, most: int, usable: Array) -> Array:
    """The features of the mask `usable` that are most often not zero."""
    if is_sparse(x):
        counts = np.bincount(x.indices, minlength=x.shape[1])
    else:
        counts = np.count_nonzero(x[:_SAMPLE_ROWS], axis=0)
    order = np.argsort(-counts, kind="stable")
    return np.sort(order[usable[order]][:most])


@dataclass(frozen=True)
class Statistics:
    """`columns` are the neighbours' features that are read.

    `by_size` lists the edges' relations, the commonest first.
    """

    entities: Entities
    columns: Array
    by_size: Array

    @classmethod
    def fitted(cls, entities: Entities, usable: Array) -> "Statistics":
        sizes = np.array([edges.matrix.nnz for edges in entities.graph.edges])
        by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        return cls(entities, commonest(entities.graph.x, _MOST_POOLED, usable), by_size)

    @cached_property
    def _pooled(self) -> Array:
        return to_dense(self.entities.scaled[:, self.columns])

    def __call__(self, episode: Episode) -> Array:
        """`[queries, ...]`."""
        entities, heard = self.entities, episode.heard()
        edges, links = [heard[n] for n in self.by_size], heard[len(entities.graph.edges) :]
        if len(edges) > _MOST_RELATIONS:
            edges[_MOST_RELATIONS - 1 :] = [
                sum(edges[_MOST_RELATIONS:], edges[_MOST_RELATIONS - 1])
            ]
        parts = [episode.label_summaries(matrix) for matrix in edges]
        for matrix in links:  # a value has no label of its own, so its statistics say it all
            parts.append(episode.label_summaries(matrix)[:, : -entities.code.width - 3])
        if links:
            parts += self._of_linked_rows(episode, links)
        if edges:
            union = sp.csr_array(sum(edges[1:], edges[0]))[:, : len(self._pooled)]
            parts += self._of_columns(union)
        return np.hstack(parts, dtype=np.float32)

    def _linked_sums(self, episode: Episode, links: int) -> list[Array]:
        """For each link, by entity: sums of its rows' labels less what their other links explain,
        and of their numbers."""
        entities, present = self.entities, episode.present
        around = entities.around(episode.tallies, np.arange(len(present)))[-links:]
        effects = [one[:, :-2] / (one[:, -2:-1].clip(0) + _EFFECT_SHRINKAGE) for one in around]
        labels, known = entities.own[:, :-2], entities.own[:, -2:-1]
        numbers, total, sums = self._pooled[:, self._numbers], sum(effects), []
        for effect in effects:
            # Links often repeat one another, so the others' effects are not added in full.
            others = (total - effect) / max(1, links - 1) ** 0.5
            sent = np.c_[(labels - others) * known, numbers] * present[:, None]
            sums.append(entities.members @ sent)
        return sums

    def _of_linked_rows(self, episode: Episode, links: list[Csr]) -> list[Array]:
        """For each link, its rows' mean residual, and the query's numbers less theirs."""
        numbers, parts = self._pooled[episode.queries][:, self._numbers], []
        width = self.entities.code.width
        for matrix, by_entity in zip(links, self._linked_sums(episode, len(links)), strict=True):
            sums, tallies = matrix @ by_entity, matrix @ episode.tallies
            parts.append(sums[:, :width] / (tallies[:, -2:-1] + _EFFECT_SHRINKAGE))
            gaps = numbers - sums[:, width:] / tallies[:, -1:].clip(1)
            parts.append(np.where(tallies[:, -1:] > 0, gaps, np.nan))
        return [*parts, np.sum(parts[::2], axis=0)]

    @cached_property
    def _numbers(self) -> Array:
        """The first few places in `columns` that are numbers or dates."""
        encoding = self.entities.graph.encoding
        numbers = encoding.features_of("number", "time") if encoding else np.empty(0)
        return np.flatnonzero(np.isin(self.columns, numbers))[:_MOST_GAPS]

    def _of_columns(self, matrix: Csr) -> list[Array]:
        filled, pooled = np.diff(matrix.indptr) > 0, self._pooled
        parts = [matrix @ pooled / np.maximum(matrix.sum(axis=1), 1e-12)[:, None]]
        if pooled.shape[1] <= _MOST_EXTREMES:
            parts += [maxima(matrix, pooled), -maxima(matrix, -pooled)]
        return [np.where(filled[:, None], part, np.nan) for part in parts]
