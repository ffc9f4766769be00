"""GLNN, the plain MLP, and the baselines that filter soft labels by a fixed rule."""

import numpy as np
import torch

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from .base import Lessons, Method

_DROPPED_SHARE = 0.2


def _class_probabilities(lessons: Lessons) -> Array:
    if not lessons.head.exclusive:
        raise RkdError(
            "The methods entropy, cluster and reweight read class probabilities, which "
            f"--task {lessons.head.task} does not have. Use --method rkd or glnn."
        )
    return lessons.mixed


class Glnn(Method):
    """Learn every node's soft label (Zhang et al. 2022)."""


class LabelsOnly(Method):
    """The plain MLP."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        self.weights.zero_()


class Entropy(Method):
    """Drop the fifth of nodes where the teacher is least sure."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        soft = _class_probabilities(lessons)
        entropy = -(soft * lessons.head.logits_of(soft)).sum(axis=1)
        self.keep(entropy <= np.quantile(entropy, 1 - _DROPPED_SHARE))


class Cluster(Method):
    """Group nodes by predicted class, and drop the fifth of each farthest from its centre."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        soft = _class_probabilities(lessons)
        said, kept = soft.argmax(axis=1), np.zeros(len(soft), bool)
        for group in np.unique(said):
            members = soft[said == group]
            distance = np.linalg.norm(members - members.mean(axis=0), axis=1)
            kept[said == group] = distance <= np.quantile(distance, 1 - _DROPPED_SHARE)
        self.keep(kept)


class Reweight(Method):
    """Weigh each node by the teacher's confidence."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        self.weights.copy_(torch.from_numpy(_class_probabilities(lessons).max(axis=1)))
