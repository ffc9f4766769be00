"""Training a teacher on labels."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rkd.base.arrays import Array, Csr, Matrix

from .encoder import Architecture, Encoder
from .loop import Objective, Schedule
from .projection import Projection
from .sparse import as_features

_SHARPEN = 0.4


def cross_entropy(logits: Tensor, y: Array) -> Tensor:
    return functional.cross_entropy(logits, torch.from_numpy(y).to(logits.device), reduction="none")


@dataclass(frozen=True)
class Task:
    """A graph and the labels that may be used: `y` is read at `train` and `val` alone.

    `measure` and `loss` take logits `[rows, num_classes]` and those rows of `y`. The first gives a
    score, higher being better, and the second each row's loss. `weights` `[nodes]` average 1.
    """

    x: Matrix
    adjacency: Csr
    y: Array
    num_classes: int
    train: Array
    val: Array
    measure: Callable[[Array, Array], float]
    loss: Callable[[Tensor, Array], Tensor] = cross_entropy
    weights: Array | None = None

    def losses(self, logits: Tensor, nodes: Array) -> Tensor:
        """`[nodes]`, each times its node's weight."""
        losses = self.loss(logits, self.y[nodes])
        if self.weights is None:
            return losses
        return losses * torch.from_numpy(self.weights[nodes]).to(losses)

    def score(self, logits: Array) -> float:
        """Of `val`'s logits. With weights, which `measure` lacks, it is minus the loss."""
        if self.weights is None:
            return self.measure(logits, self.y[self.val])
        return -float(self.losses(torch.from_numpy(logits), self.val).mean())


@dataclass(frozen=True)
class GnnDesign:
    """How to build and train one teacher."""

    architecture: Architecture
    schedule: Schedule = field(default_factory=Schedule)
    consistency: float = 0.0
    """Weight of the loss that pulls noisy predictions towards sharpened clean ones."""
    sampler: str | None = None
    pretrained: Encoder | None = None
    """An encoder, or a whole teacher, whose weights this one starts from."""
    projection: Projection | None = None

    @property
    def title(self) -> str:
        sampling = f" on {self.sampler}" if self.sampler else ""
        return "pretrained " * bool(self.pretrained) + self.architecture.kind + sampling


class FullBatch(Objective):
    """The task's loss over the whole graph, plus GRAND's consistency (Feng et al. 2020, eq. 3).

    The consistency target is the last clean pass, which scoring has paid for already.
    """

    targets: Tensor
    steady_shapes = True

    def __init__(self, model: Encoder, task: Task, teacher: GnnDesign) -> None:
        super().__init__()
        self.model, self.task, self.teacher = model, task, teacher
        self.x = as_features(model.prepared(task.x), model.device)
        self.hops = model.hops(task.adjacency)
        self.nodes = torch.from_numpy(task.train).to(model.device)
        rows = task.x.shape[0] if teacher.consistency else 0
        self.register_buffer("targets", torch.zeros(rows, task.num_classes))
        self.weight = 0.0

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        schedule = self.teacher.schedule
        ramp = min(1.0, max(0, epoch - schedule.score_every) / (schedule.epochs / 4))
        self.weight = self.teacher.consistency * ramp

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        logits = self.model(self.x, self.hops)
        loss = self.task.losses(logits[self.nodes], self.task.train).mean()
        if self.weight:
            # Softmax along the long axis vectorises; along a few classes it does not.
            gap = logits.T.contiguous().softmax(0) - self.targets.T
            loss = loss + self.weight * gap.square().sum() / len(logits)
        return loss

    def score(self) -> float | None:
        val = self.task.val
        if not len(val) and not self.teacher.consistency:
            return None
        logits = self.model(self.x, self.hops)
        if self.teacher.consistency:
            self.targets.copy_((logits.T.contiguous() / _SHARPEN).softmax(0).T)
        return self.task.score(logits.cpu().numpy()[val]) if len(val) else None
