"""RKD-MLP and its two ablations."""

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.teachers.inference import in_chunks

from .base import Method, SoftLabels, StudentOutputs
from .policy import MetaPolicy

_MOST_META_NODES = 8192


def meta_nodes(labels: SoftLabels) -> Array:
    return labels.held_out[:: -(-len(labels.held_out) // _MOST_META_NODES)]


class Rkd(Method):
    """Algorithm 4: after a warm-up on all nodes, the policy and the student take turns."""

    warm_up_epochs = 20
    steps_per_turn = 5

    def __init__(self, labels: SoftLabels, student_width: int) -> None:
        super().__init__(labels, student_width)
        self.policy = MetaPolicy(student_width + 2 * labels.head.width)

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def states(self, nodes: Array, student: StudentOutputs) -> Tensor:
        """The student's hidden vector and z, with z also sorted so that confidence is one input."""
        hidden = student(nodes)[1]
        soft = torch.from_numpy(self.labels.mixed[nodes]).to(hidden)
        return torch.cat([hidden, soft, soft.sort(dim=1).values], dim=1)

    def turn(self, epoch: int, student: StudentOutputs) -> None:
        meta, nodes = meta_nodes(self.labels), np.arange(len(self.weights))
        self.policy.improve(self.states(meta, student), self.labels.right(meta), self.steps_per_turn)
        if epoch >= self.warm_up_epochs:
            kept = in_chunks(
                lambda part: self.policy.keeps(self.states(nodes[part], student)), len(nodes)
            )
            self.keep(self.decide(kept.cpu().numpy()))

    def decide(self, kept: Array) -> Array:
        return kept


class RkdIsolated(Rkd):
    """The policy is trained first, on z alone, and never hears from the student."""

    steps_per_turn = 200
    warm_up_epochs = 0

    def __init__(self, labels: SoftLabels, student_width: int) -> None:
        super().__init__(labels, 0)

    def turn(self, epoch: int, student: StudentOutputs) -> None:
        if not epoch:
            super().turn(0, lambda nodes: (self.weights, self.weights.new_empty(len(nodes), 0)))


class RkdRandom(Rkd):
    """Drops as many nodes as the policy would, chosen at random."""

    def decide(self, kept: Array) -> Array:
        return np.take(kept, torch.randperm(len(kept)).numpy())
