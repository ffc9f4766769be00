"""What the teachers hand to the student."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array, Csr, Matrix, softmax
from rkd.teachers.encoder import Encoder
from rkd.teachers.inference import infer
from rkd.teachers.supervised import Task


@dataclass(frozen=True)
class View:
    """Calibrated probabilities `[nodes, classes]` from teachers that saw the `trained_on` labels.

    Only on `held_out` can they be judged. `spread` `[nodes]` is how far those teachers disagree.
    """

    probabilities: Array
    trained_on: Array
    held_out: Array
    spread: Array


@dataclass(frozen=True)
class Member:
    """One model of the teaching ensemble."""

    model: Encoder
    temperature: float
    weight: float


def ensemble_logits(members: list[Member], x: Matrix, adjacency: Csr) -> Array:
    parts = (m.weight * softmax(infer(m.model, x, adjacency) / m.temperature) for m in members)
    return as_logits(np.asarray(sum(parts)))


def as_logits(probabilities: Array) -> Array:
    logits: Array = np.log(probabilities + np.float32(1e-9))
    return logits


def with_labels(probabilities: Array, nodes: Array, y: Array, weight: float = 1.0) -> Array:
    """A copy in which the rows of `nodes` have moved by `weight` towards their labels."""
    moved = probabilities.copy()
    moved[nodes] *= 1 - weight
    moved[nodes, y[nodes]] += weight
    return moved


@dataclass(frozen=True)
class Lesson:
    """`task.train` are the labels that the student may learn. The teacher is the mean of `views`.

    `spare_views` serve only to give labelled nodes a context that never saw their label.
    """

    task: Task
    views: list[View]
    members: list[Member] = field(default_factory=list)
    spare_views: list[View] = field(default_factory=list)

    @classmethod
    def without_teacher(cls, task: Task) -> "Lesson":
        uniform = np.broadcast_to(np.float32(1 / task.num_classes), (len(task.y), task.num_classes))
        return cls(task, [View(uniform, task.train, task.val, uniform[:, 0])])

    def merged(self, per_view: list[Array]) -> Array:
        """The mean over views, but for a held-out node its own view's row."""
        if len(per_view) == 1:
            return per_view[0]
        mean: Array = np.mean(per_view, axis=0)
        for view, rows in zip(self.views, per_view, strict=True):
            mean[view.held_out] = rows[view.held_out]
        return mean

    @cached_property
    def probabilities(self) -> Array:
        return self.merged([view.probabilities for view in self.views])

    @property
    def meta_set(self) -> Array:
        """The nodes where the teacher's answer can be checked against a label it never saw."""
        return np.concatenate([view.held_out for view in self.views])
