"""Trained teachers, and their class probabilities for the observed nodes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array, softmax
from rkd.data.graph import Graph
from rkd.student.scaling import Scaling
from rkd.teachers.encoder import Encoder
from rkd.teachers.inference import infer

from .observed import scaled


@dataclass(frozen=True)
class Fold:
    """Each teacher's calibrated probabilities `[nodes, classes]` after learning `trained_on`.

    Only on the labelled nodes `held_out` can they be judged.
    """

    teachers: list[Array]
    trained_on: Array
    held_out: Array

    @cached_property
    def probabilities(self) -> Array:
        if len(self.teachers) == 1:
            return np.ascontiguousarray(self.teachers[0])
        return np.ascontiguousarray(sum(self.teachers) / np.float32(len(self.teachers)))


@dataclass(frozen=True)
class Member:
    """One model of an ensemble."""

    model: Encoder
    temperature: float
    weight: float


@dataclass(frozen=True)
class Ensemble:
    """The mean of `folds`. `train` are the labels that its student may learn.

    `spare_folds` serve only to give labelled nodes a context that never saw their label.
    """

    train: Array
    folds: list[Fold]
    members: list[Member] = field(default_factory=list)
    spare_folds: list[Fold] = field(default_factory=list)

    def merged(self, per_fold: list[Array]) -> Array:
        """The mean over folds, but for a held-out node its own fold's row."""
        if len(per_fold) == 1:
            return per_fold[0]
        mean: Array = np.mean(per_fold, axis=0)
        for fold, rows in zip(self.folds, per_fold, strict=True):
            mean[fold.held_out] = rows[fold.held_out]
        return mean

    @cached_property
    def probabilities(self) -> Array:
        return self.merged([fold.probabilities for fold in self.folds])

    def each_teacher(self) -> tuple[Array, ...]:
        """Their own probabilities, merged over the folds."""
        by_teacher = zip(*(fold.teachers for fold in self.folds), strict=True)
        return tuple(np.ascontiguousarray(self.merged(list(folds))) for folds in by_teacher)

    @property
    def held_out(self) -> Array:
        """The nodes where an answer can be checked against a label that it never saw."""
        return np.concatenate([fold.held_out for fold in self.folds])

    def answer(self, graph: Graph, scaling: Scaling | None) -> Array:
        """Probabilities for every node of another graph."""
        x = scaled(graph.x, scaling)
        parts = (
            one.weight
            * softmax(infer(one.model, x, graph.adjacency, together=True) / one.temperature)
            for one in self.members
        )
        return np.asarray(sum(parts))


def as_logits(probabilities: Array) -> Array:
    logits: Array = np.log(probabilities + np.float32(1e-9))
    return logits


def with_labels(probabilities: Array, nodes: Array, y: Array, weight: float = 1.0) -> Array:
    """A copy in which the rows of `nodes` have moved by `weight` towards their labels."""
    moved = probabilities.copy()
    moved[nodes] *= 1 - weight
    moved[nodes, y[nodes]] += weight
    return moved
