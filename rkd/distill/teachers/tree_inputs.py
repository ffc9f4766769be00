"""What boosted trees read: a row's columns, and statistics of its neighbours."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse, to_dense
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import Episode, fixed_inputs, hearing
from rkd.training.settings import Settings

_MOST_OWN, _MOST_POOLED, _MOST_EXTREMES = 512, 64, 32
_FEWEST_ROUNDS, _MOST_ROUNDS = 60, 500
_MOST_WORK = 3 * 10**10
"""Rows times features times trees: about half a minute. Effort never follows a clock."""
_MOST_GAPS, _EFFECT_SHRINKAGE = 6, 4.0
_MOST_RELATIONS = 6
"""Beyond so many, the rarest relations are read as one."""


def affordable_rounds(
    rows: int, features: int, outputs: int, settings: Settings, folds: int
) -> int:
    """How many rounds each of `folds` models may take at most, or 0 if too few to be fair."""
    boosters = 1 if outputs <= 2 else outputs
    rounds = min(_MOST_ROUNDS, _MOST_WORK // (rows * features * boosters * folds))
    return settings.epochs(rounds) if rounds >= _FEWEST_ROUNDS else 0


def _commonest(x: Matrix, most: int) -> Array:
    counts = (
        np.bincount(x.indices, minlength=x.shape[1]) if is_sparse(x) else (x[:10_000] != 0).sum(0)
    )
    return np.sort(np.argsort(-counts, kind="stable")[:most])


@dataclass(frozen=True)
class TreeInputs:
    """`columns` are the features read of a row, and `pooled_columns` those read of its neighbours.

    `by_size` lists the edges' relations, the commonest first.
    """

    entities: Entities
    columns: Array
    pooled_columns: Array
    by_size: Array

    @classmethod
    def fitted(cls, entities: Entities) -> "TreeInputs":
        x, sizes = entities.graph.x, np.array([edges.matrix.nnz for edges in entities.graph.edges])
        by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        return cls(entities, _commonest(x, _MOST_OWN), _commonest(x, _MOST_POOLED), by_size)

    @cached_property
    def pooled(self) -> Array:
        return to_dense(self.entities.graph.x[:, self.pooled_columns])

    def width(self, context: bool) -> int:
        if not context:
            return len(self.columns)
        nobody = np.zeros(self.entities.graph.num_nodes, bool)
        return len(self.columns) + int(
            self.context(next(hearing(self.entities, np.arange(1), nobody))).shape[1]
        )

    def rows(self, episodes: Iterable[Episode], context: bool) -> tuple[Array, Array]:
        """The episodes' queries, and all that trees read of them."""
        queries, rows = [np.empty(0, np.int64)], [np.empty((0, self.width(context)), np.float32)]
        for episode in episodes:
            own = self.own(self.entities.graph.x[episode.queries])
            queries.append(episode.queries)
            rows.append(np.hstack([own, self.context(episode)]) if context else own)
        return np.concatenate(queries), np.vstack(rows)

    def own(self, x: Matrix) -> Array:
        return to_dense(x[:, self.columns])

    def context(self, episode: Episode) -> Array:
        """`[queries, ...]`."""
        entities, edges = self.entities, [episode.heard[n] for n in self.by_size]
        if len(edges) > _MOST_RELATIONS:
            edges[_MOST_RELATIONS - 1 :] = [
                sum(edges[_MOST_RELATIONS:], edges[_MOST_RELATIONS - 1])
            ]
        links = episode.heard[len(entities.graph.edges) :]
        parts = [np.empty((len(episode.queries), 0))]
        parts += [fixed_inputs(entities, episode, matrix) for matrix in edges]
        for matrix in links:  # a value has no label of its own, so its statistics say it all
            parts.append(fixed_inputs(entities, episode, matrix)[:, : -entities.code.width - 3])
        if links:
            parts += self._of_linked_rows(episode, links)
        if edges:
            union = sp.csr_array(sum(edges[1:], edges[0]))[:, : len(self.pooled)]
            parts += self._of_columns(union)
        return np.hstack(parts, dtype=np.float32)

    def _linked_sums(self, episode: Episode, links: int) -> list[Array]:
        """For each link, by entity: sums of its rows' labels less what their other links explain,
        and of their numbers."""
        entities, present = self.entities, episode.present
        around = entities.around(episode.tallies, np.arange(len(present)))[-links:]
        effects = [one[:, :-2] / (one[:, -2:-1].clip(0) + _EFFECT_SHRINKAGE) for one in around]
        labels, known = entities.own[:, :-2], entities.own[:, -2:-1]
        numbers, total, sums = self.pooled[:, self._numbers], sum(effects), []
        for effect in effects:
            # Links often repeat one another, so the others' effects are not added in full.
            others = (total - effect) / max(1, links - 1) ** 0.5
            sent = np.c_[(labels - others) * known, numbers] * present[:, None]
            sums.append(entities.members @ sent)
        return sums

    def _of_linked_rows(self, episode: Episode, links: list[Csr]) -> list[Array]:
        """For each link, its rows' mean residual, and the query's numbers less theirs."""
        if "linked sums" not in episode.shared:
            episode.shared["linked sums"] = self._linked_sums(episode, len(links))
        numbers, parts = self.pooled[episode.queries][:, self._numbers], []
        for matrix, by_entity in zip(links, episode.shared["linked sums"], strict=True):
            sums, tallies, width = (
                matrix @ by_entity,
                matrix @ episode.tallies,
                self.entities.code.width,
            )
            parts.append(sums[:, :width] / (tallies[:, -2:-1] + _EFFECT_SHRINKAGE))
            gaps = numbers - sums[:, width:] / tallies[:, -1:].clip(1)
            parts.append(np.where(tallies[:, -1:] > 0, gaps, np.nan))
        return [*parts, np.sum(parts[::2], axis=0)]

    @cached_property
    def _numbers(self) -> Array:
        """The first few places in `pooled` that are numbers or dates."""
        encoding = self.entities.graph.encoding
        numbers = encoding.features_of("number", "time") if encoding else np.empty(0)
        return np.flatnonzero(np.isin(self.pooled_columns, numbers))[:_MOST_GAPS]

    def _of_columns(self, matrix: Matrix) -> list[Array]:
        filled = np.diff(matrix.indptr) > 0
        parts = [matrix @ self.pooled / np.maximum(matrix.sum(axis=1), 1e-12)[:, None]]
        if self.pooled.shape[1] <= _MOST_EXTREMES:
            for extreme in (np.maximum, np.minimum):
                parts.append(np.zeros_like(parts[0]))
                parts[-1][filled] = extreme.reduceat(
                    self.pooled[matrix.indices], matrix.indptr[:-1][filled]
                )
        return [np.where(filled[:, None], part, np.nan) for part in parts]
