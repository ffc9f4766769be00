"""What the pipeline asks of a teacher."""

from collections.abc import Sequence
from typing import Protocol

from rkd.base.arrays import Array
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session

from ..examples import Batch
from ..folds import Fold


class Model(Protocol):
    """A teacher that has learned one fold."""

    @property
    def history(self) -> State | None: ...

    def logits(self, batch: Batch) -> Array:
        """`[rows, head.width]`."""
        ...


class Teacher(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seconds(self) -> float:
        """Roughly, for one fold. Effort follows this and never a clock, so that runs repeat."""
        ...

    @property
    def sure(self) -> bool:
        """It is fitted on every fold, however long it takes and however its first one went."""
        ...

    @property
    def steady(self) -> bool:
        """What it scored on one fold, it will about score on the others."""
        ...

    def fit(
        self, folds: list[Fold], session: Session, first: Model | None = None
    ) -> Sequence[Model]:
        """A model for each fold. `first` is its model of the first fold, if it has one."""
        ...
