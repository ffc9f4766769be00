"""Boosted trees on a row's columns and its neighbours' statistics, as teacher and as baseline."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array, to_dense
from rkd.teachers.loop import Session
from rkd.teachers.trees import Trees, boost, boost_again
from rkd.training.settings import Settings

from ..context.statistics import commonest
from ..examples import Batch, Examples
from ..folds import Fold
from .base import Model

_MOST_COLUMNS = 512
_FEWEST_ROUNDS, _MOST_ROUNDS = 60, 500
_MOST_WORK = 6 * 10**9
"""Rows times features times trees, for one fold: about six seconds."""


@dataclass(frozen=True)
class TreesModel:
    teacher: "TreesTeacher"
    trees: Trees
    history = None

    def logits(self, batch: Batch) -> Array:
        return self.trees.logits(self.teacher.read(batch))


@dataclass(frozen=True, eq=False)
class TreesTeacher:
    """It reads the features `columns`, and the examples' statistics if they have any."""

    examples: Examples
    columns: Array
    rounds: int

    name, seconds, sure, steady = "boosted trees", 0.0, True, True

    @classmethod
    def affordable(cls, examples: Examples, settings: Settings) -> "TreesTeacher | None":
        """None where the time allows too few rounds to be fair to them."""
        columns = commonest(examples.features, _MOST_COLUMNS, examples.inputs.gain > 0)
        boosters = 1 if examples.head.width <= 2 else examples.head.width
        work = (len(examples.train) + len(examples.val)) * boosters
        if _FEWEST_ROUNDS * work * len(columns) > _MOST_WORK:
            return None  # before any statistics are made
        teacher = cls(examples, columns, 0)
        features = teacher.read(examples.batch(examples.train[:1])).shape[1]
        rounds = min(_MOST_ROUNDS, _MOST_WORK // (work * max(features, 1)))
        fair = features and rounds >= _FEWEST_ROUNDS
        return replace(teacher, rounds=settings.epochs(rounds)) if fair else None

    def read(self, batch: Batch) -> Array:
        own = to_dense(batch.features[:, self.columns])
        return np.hstack([own, batch.statistics]) if self.examples.statistics else own

    @cached_property
    def _labelled(self) -> Array:
        return np.union1d(self.examples.train, self.examples.val)

    def fit(
        self, folds: list[Fold], session: Session, first: Model | None = None
    ) -> list[TreesModel]:
        examples, rows = self.examples, self._labelled
        places = [(rows.searchsorted(fold.learned), rows.searchsorted(fold.held)) for fold in folds]
        x, task = self.read(examples.batch(rows)), examples.head.task
        targets, weights = examples.targets[rows], examples.weights[rows]
        fitted = boost(x, targets, task, places, self.rounds, session.seed, weights)
        return [TreesModel(self, trees) for trees in fitted]

    def on_all_labels(self, model: TreesModel) -> TreesModel:
        """For as many rounds as `model` needed."""
        examples, rows = self.examples, self._labelled
        x, weights = self.read(examples.batch(rows)), examples.weights[rows]
        return TreesModel(self, boost_again(model.trees, x, examples.targets[rows], weights))
