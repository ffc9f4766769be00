"""Training a `TableNet` on batches: as cross-validated teachers, or as the student."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.distill.examples import Batch, Table
from rkd.student.head import Head
from rkd.teachers.collective import workers
from rkd.teachers.loop import Objective, Schedule
from rkd.teachers.tabular.net import Shape, TableNet

TURNS = 10
"""A training's epochs. Each ends with a score or a method's turn, however many steps it has."""


@dataclass(frozen=True, kw_only=True)
class Training:
    shape: Shape
    steps: int
    learning_rate: float
    weight_decay: float


@dataclass(frozen=True)
class Lesson:
    """What a batch teaches: `targets` `[queries, width]`, `weights` `[members, queries]`."""

    batch: Batch
    targets: Tensor
    weights: Tensor


def new_net(table: Table, shape: Shape, members: int, like: Batch) -> TableNet:
    head = table.graph.head
    mean = table.targets[head.known(table.graph.y)].mean(axis=0, keepdims=True)
    prior = head.logits_of(mean)[0].clip(-8, 8)
    return TableNet(shape, members, like.rows, table.fan_in, table.tensor(prior))


@torch.no_grad()
def logits_of(net: TableNet, batch: Batch) -> Array:
    """`[members, queries, width]`."""
    logits: Array = net.eval()(batch.rows)[0].cpu().numpy()
    return logits


class Learning(Objective):
    """Goes through `lessons` in a random order. `scored` ones, if any, choose the epoch."""

    def __init__(
        self,
        net: TableNet,
        head: Head,
        lessons: list[Lesson],
        scored: list[Lesson],
        training: Training,
    ) -> None:
        super().__init__()
        self.net, self.head, self.scored = net, head, scored
        self.lessons = [lesson for lesson in lessons if lesson.weights.any()]
        self.steps_per_epoch = -(-training.steps // TURNS)
        self.schedule = Schedule(
            TURNS,
            training.learning_rate,
            training.weight_decay,
            patience=3 if scored else None,
            anneal=True,
            decoupled=True,
        )

    def _losses(self, lesson: Lesson) -> Tensor:
        """Each member's weighted sum."""
        logits = self.net(lesson.batch.rows)[0]
        targets = lesson.targets.repeat(len(logits), 1)
        losses = self.head.loss(logits.flatten(0, 1), targets).view(len(logits), -1)
        total: Tensor = (losses * lesson.weights).sum()
        return total

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        rounds = -(-self.steps_per_epoch * self.num_workers // len(self.lessons))
        self.order = np.concatenate([rng.permutation(len(self.lessons)) for _ in range(rounds)])

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        lesson = self.lessons[
            self.order[step * self.num_workers + workers()[0] * (self.num_workers > 1)]
        ]
        queries: int = lesson.weights.shape[1]
        return self._losses(self.prepared(lesson)) / queries

    def prepared(self, lesson: Lesson) -> Lesson:
        return lesson

    def score(self) -> float | None:
        if not self.scored:
            return None
        total = sum(float(lesson.weights.sum()) for lesson in self.scored)
        return -sum(float(self._losses(lesson)) for lesson in self.scored) / total
