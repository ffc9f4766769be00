"""The user's own teacher, of which only the answers are known."""

from dataclasses import dataclass

from rkd.base.arrays import Array
from rkd.teachers.loop import Session

from ..examples import Batch
from ..folds import Fold
from .base import Model


@dataclass(frozen=True, eq=False)
class GivenTeacher:
    """`given` are logits for the whole graph, from a model that learned the training labels."""

    given: Array

    name, seconds, sure, steady, history = "given logits", 0.0, True, True, None

    def fit(self, folds: list[Fold], session: Session, first: Model | None = None) -> list[Model]:
        return [self] * len(folds)

    def logits(self, batch: Batch) -> Array:
        logits: Array = self.given[batch.nodes]
        return logits
