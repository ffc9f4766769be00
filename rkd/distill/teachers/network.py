"""An MLP on the student's own inputs, with noise and many folds where the student has neither."""

from dataclasses import dataclass

from rkd.base.arrays import Array
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session

from ..examples import Batch, Examples
from ..folds import Fold
from ..model import Design, Mlp
from ..objective import Course, Judge
from .base import Model


@dataclass(frozen=True)
class NetworkModel:
    mlp: Mlp
    history: State

    def logits(self, batch: Batch) -> Array:
        return self.mlp.logits(batch)


@dataclass(frozen=True, eq=False)
class NetworkTeacher:
    examples: Examples
    design: Design

    name, seconds, sure, steady = "table network", 0.0, True, True

    def fit(self, folds: list[Fold], session: Session, first: Model | None = None) -> list[Model]:
        return [self._fit(fold, session, f"network {session.trainings}") for fold in folds]

    def _fit(self, fold: Fold, session: Session, name: str) -> NetworkModel:
        course = Course.of_labels(self.examples, fold.learned)
        judge = Judge.by_loss(self.examples, fold.held)
        trial = course.train(self.design, fold.learned, session, name, judge)
        return NetworkModel(trial.model, trial.history)
