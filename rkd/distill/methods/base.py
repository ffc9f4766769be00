"""What a method is given, and what a student asks of it. Nothing here depends on the head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array
from rkd.student.head import Head

StudentOutputs = Callable[[Array], tuple[Tensor, Tensor]]
"""The student's logits and last hidden vectors for some nodes, without noise or gradients."""


@dataclass(frozen=True)
class SoftLabels:
    """The teachers' answers, each float32 `[nodes, head.width]` as `head.activate` gives them.

    `mixed` is their best mixture, and `teachers` are the others that a method may prefer to it.
    The rows of `held_out` come from models that never saw those nodes' labels, so there an answer
    can be judged against `y`. `train` are the nodes whose labels the student may learn.
    """

    head: Head
    y: Array
    train: Array
    held_out: Array
    mixed: Array
    teachers: tuple[Array, ...] = ()

    @classmethod
    def without_teacher(cls, head: Head, y: Array, train: Array) -> Self:
        nothing = head.activate(np.zeros((1, head.width), np.float32))
        return cls(head, y, train, train[:0], np.broadcast_to(nothing, (len(y), head.width)))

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

    def __init__(self, labels: SoftLabels, student_width: int, epochs: int = 20) -> None:
        super().__init__()
        self.labels = labels
        self.register_buffer("weights", torch.ones(len(labels.mixed)))
        self.register_buffer("learns_label", torch.zeros(len(labels.mixed), dtype=torch.bool))
        self.learns_label[labels.train] = True

    def targets(self, nodes: Array) -> Array:
        """`[nodes, width]`."""
        targets: Array = self.labels.mixed[nodes]
        return targets

    def choices(self) -> Array:
        """`[nodes]`: each node's teacher's place in `labels.teachers`, or -1 for the mixture."""
        return np.full(len(self.weights), -1)

    def turn(self, epoch: int, student: StudentOutputs) -> None:
        """Called before each of the student's epochs."""

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return []

    def kept(self) -> Array:
        """Whether each node learns a teacher's answer."""
        kept: Array = self.weights.cpu().numpy() > 0
        return kept

    def keep(self, kept: Array) -> None:
        """Whatever `kept` says, a labelled node is kept exactly when the teacher is right."""
        kept, labelled = kept.copy(), self.labels.train
        kept[labelled] = self.labels.right(labelled)
        self.weights.copy_(torch.from_numpy(kept))
