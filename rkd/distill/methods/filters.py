"""GLNN and the baselines. A method decides what each node's target is, and how much it counts."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array

from .lesson import Lesson, as_logits

HiddenOf = Callable[[Array], Tensor]
"""The student's hidden vectors for some nodes."""
_DROPPED_SHARE = 0.2


class Glnn(nn.Module):
    """Learn every node's soft label (Zhang et al. 2022)."""

    weights: Tensor
    warm_up_epochs = 0

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__()
        self.lesson = lesson
        self.targets = lesson.probabilities
        self.register_buffer("weights", torch.ones(len(self.targets)))

    def fresh(self) -> Self:
        """For another student: a copy of all that changes in training."""
        shared = self.lesson, self.targets
        return copy.deepcopy(self, {id(part): part for part in shared})

    def begin_epoch(self, epoch: int, hidden_of: HiddenOf) -> None:
        pass

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return []

    def kept(self) -> Array:
        """Whether each node learns the teacher's soft label."""
        kept: Array = self.weights.cpu().numpy() > 0
        return kept

    def teacher_is_right(self, nodes: Array) -> Array:
        right: Array = self.lesson.probabilities[nodes].argmax(axis=1) == self.lesson.task.y[nodes]
        return right

    def keep(self, kept: Array) -> None:
        """Whatever `kept` says, a labelled node is kept exactly when the teacher is right."""
        kept, labelled = kept.copy(), self.lesson.task.train
        kept[labelled] = self.teacher_is_right(labelled)
        self.weights.copy_(torch.from_numpy(kept))

    def entropy(self) -> Array:
        entropy: Array = -(self.targets * as_logits(self.targets)).sum(axis=1)
        return entropy


class LabelsOnly(Glnn):
    """The plain MLP."""

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        self.weights.zero_()


class Entropy(Glnn):
    """Drop the fifth of nodes where the teacher is least sure."""

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        entropy = self.entropy()
        self.keep(entropy <= np.quantile(entropy, 1 - _DROPPED_SHARE))


class Cluster(Glnn):
    """Group nodes by predicted class, and drop the fifth of each farthest from its centre."""

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        said, kept = self.targets.argmax(axis=1), np.zeros(len(self.targets), bool)
        for group in np.unique(said):
            members = self.targets[said == group]
            distance = np.linalg.norm(members - members.mean(axis=0), axis=1)
            kept[said == group] = distance <= np.quantile(distance, 1 - _DROPPED_SHARE)
        self.keep(kept)


class Reweight(Glnn):
    """Weigh each node by the teacher's confidence."""

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        self.weights.copy_(torch.from_numpy(self.targets.max(axis=1)))
