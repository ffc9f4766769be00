"""What a method is given, and what a student asks of it. Nothing here depends on the head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array
from rkd.student.head import Head
from rkd.teachers.adam import Adam

Heeding = Literal["always", "if it pays", "never"]
"""When RKD-MLP's policy is heeded. The first is as published."""
StudentOutputs = Callable[[Array], tuple[Tensor, Tensor]]
"""The student's logits and last hidden vectors for some nodes, without noise or gradients."""


@dataclass(frozen=True)
class Lessons:
    """The teachers' activated `answers`, as float32 `[versions, sources, nodes, width]`.

    The first source is the teachers' mixture, and the others are teachers that a method may prefer
    to it. In version 0 the nodes `held_out` are answered by models that never saw their labels, so
    there an answer can be judged against `y`. `train` are the nodes whose labels may be learned.
    """

    head: Head
    y: Array
    train: Array
    held_out: Array
    answers: Array
    weights: Array | None = None
    """`[nodes]`: how much each counts."""
    policy: Heeding = "if it pays"

    @classmethod
    def without_teacher(cls, head: Head, y: Array, train: Array) -> Self:
        nothing = head.activate(np.zeros((1, head.width), np.float32))
        return cls(head, y, train, train[:0], np.broadcast_to(nothing, (1, 1, len(y), head.width)))

    @property
    def mixed(self) -> Array:
        return np.asarray(self.answers[0, 0])

    def right(self, nodes: Array) -> Array:
        """Whether the mixture is right, for labelled `nodes`."""
        return ~self.head.wrong(self.mixed[nodes], self.y[nodes])


def distillation_loss(head: Head, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of the head's loss (RKD-MLP's eq. 4.6 with lambda 0).

    `logits` and `targets` are `[rows, width]`; `weights` `[rows]` is 0 for a dropped node.
    """
    return head.loss(logits, targets) @ weights / weights.sum().clamp(min=1e-6)


class Method(nn.Module):
    """All that changes in training is in its `state_dict`, so checkpoints hold it."""

    weights: Tensor
    """`[nodes]`: how much each node's target counts."""
    learns_label: Tensor
    """`[nodes]`: whether the student may learn the node's label now."""
    warm_up_epochs = 0
    """A student from before this epoch is never the one that is kept."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__()
        self.lessons = lessons
        self.register_buffer("weights", torch.ones(len(lessons.mixed)))
        self.register_buffer("learns_label", torch.zeros(len(lessons.mixed), dtype=torch.bool))
        self.learns_label[lessons.train] = True

    def targets(self, nodes: Array, version: int = 0) -> Array:
        """`[nodes, width]`. Where all versions have the same answers, only one is kept."""
        answers = self.lessons.answers
        return np.asarray(answers[version % len(answers), self.sources(nodes), nodes])

    def sources(self, nodes: Array) -> Array | int:
        """Whose answer each node learns."""
        return 0

    def turn(self, epoch: int, student: StudentOutputs) -> None:
        """Called before each of the student's epochs."""

    @property
    def heeded(self) -> bool:
        """Whether a policy turned any node away from the mixture."""
        return False

    def own_optimizers(self) -> list[Adam]:
        return []

    def kept(self) -> Array:
        """Whether each node learns a teacher's answer."""
        kept: Array = self.weights.cpu().numpy() > 0
        return kept

    def keep(self, kept: Array) -> None:
        """Whatever `kept` says, a labelled node is kept exactly when the teacher is right."""
        kept, labelled = kept.copy(), self.lessons.train
        kept[labelled] = self.lessons.right(labelled)
        self.weights.copy_(torch.from_numpy(kept))
