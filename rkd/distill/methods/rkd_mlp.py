"""RKD-MLP, with the choice among teachers of its successor E2GNN, and its two ablations."""

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.teachers.adam import Adam
from rkd.teachers.inference import in_chunks

from ..examples import CHUNK_ROWS
from .base import Lessons, Method, StudentOutputs
from .policy import MetaPolicy

_MOST_META_NODES = 2048
_TURNS, _STEPS_A_TURN = 6, 20
_FIRST_TURN, _LAST_TURN = 0.05, 0.3
"""As shares of the student's training. Later it has learned its targets by heart, and its state
says little about them."""
_CLUES = 5


def _with_switching_costs(rewards: Tensor) -> Tensor:
    """Charge each other teacher two standard errors of its mean gain over the first one.

    Teachers differ on only a handful of labelled nodes. Uncharged, the policy takes their luck for
    skill, and leaves the mixture for a weaker teacher.
    """
    gains = rewards[1:] - rewards[0]
    squares = gains.square().sum(1, keepdim=True)
    differing = gains.abs().sum(1, keepdim=True).square() / squares  # in effect, so many nodes
    costs = (2 * squares.sqrt() / differing).nan_to_num(1.0)
    return torch.cat([rewards[:1], rewards[1:] - costs])


class Rkd(Method):
    """Algorithm 4: after a warm-up on all nodes, the policy and the student take turns.

    The policy learns on the *meta-set*, labelled nodes whose answers came from teachers that never
    saw their labels. Until its last turn the student treats them as unlabelled too, or its state
    would give their labels away.
    """

    actions: Tensor
    """`[nodes]`: a place in `answers`, or one past the last for a dropped node."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        self.meta = lessons.held_out[:: -(-len(lessons.held_out) // _MOST_META_NODES)]
        self.policy = MetaPolicy(len(self.answers), _CLUES, student_width)
        self.register_buffer("actions", torch.zeros(len(lessons.mixed), dtype=torch.int64))
        turns = np.linspace(_FIRST_TURN, _LAST_TURN, _TURNS) * epochs
        self.turns = turns.round().astype(int).tolist()
        self.warm_up_epochs = self.turns[-1]

    @property
    def answers(self) -> Array:
        """`[sources, nodes, width]`."""
        return np.asarray(self.lessons.answers[0])

    def own_optimizers(self) -> list[Adam]:
        return [self.policy.optimizer]

    def sources(self, nodes: Array) -> Array:
        return np.asarray(self.actions.cpu().numpy()[nodes] % len(self.answers))

    def rewards(self) -> Tensor:
        """`[teachers, meta-set]`: 1 for a right answer and -1 for a wrong one.

        Where the measure is not accuracy, an unsure answer is still worth learning, so the reward
        is how far its loss lies under that of a constant answer, in units of the latter's mean.
        """
        head, y = self.lessons.head, self.lessons.y[self.meta]
        answers = self.answers[:, self.meta]
        if head.measure(y) == "accuracy":
            wrong = np.stack([head.wrong(one, y) for one in answers])
            return torch.from_numpy(1 - 2 * wrong).float()
        constant = head.errors(np.broadcast_to(head.targets(y).mean(axis=0), answers[0].shape), y)
        gains = np.stack([constant - head.errors(one, y) for one in answers])
        return torch.from_numpy(gains / max(constant.mean(), 1e-6)).float()

    def state(self, nodes: Array, student: StudentOutputs) -> tuple[Tensor, Tensor]:
        """The clues to each teacher's answer, and the student's hidden vector.

        The clues are the answer's largest output, its lead over the next, and its distance from
        the first teacher's, from the teachers' mean and from the student's.
        """
        answers = torch.from_numpy(self.answers[:, nodes]).to(self.weights.device)
        own, hidden = self.student_state(nodes, student, answers[0])
        top = answers.topk(min(2, answers.shape[2])).values
        gaps = [(answers - other).abs().sum(2) for other in (answers[0], answers.mean(0), own)]
        return torch.stack([top[..., 0], top[..., 0] - top[..., -1], *gaps], dim=2), hidden

    def student_state(
        self, nodes: Array, student: StudentOutputs, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Its answers and hidden vectors. `first` are the first teacher's answers."""
        logits, hidden = student(nodes)
        return torch.from_numpy(self.lessons.head.activate(logits.cpu().numpy())).to(hidden), hidden

    def turn(self, epoch: int, student: StudentOutputs) -> None:
        if not epoch:
            self.learns_label[self.meta] = False
        if turns := self.turns.count(epoch):
            worth = 1 if self.lessons.weights is None else self.lessons.weights[self.meta]
            rewards = _with_switching_costs(self.rewards() * torch.as_tensor(worth)).to(
                self.weights
            )
            self.policy.improve(*self.state(self.meta, student), rewards, turns * _STEPS_A_TURN)
            self.actions.copy_(self.decide(student))
            self.weights.copy_(self.actions < len(self.answers))
        if epoch == self.turns[-1]:
            self.learns_label[self.lessons.train] = True
            self.actions[self.lessons.train] = 0
            self.keep(self.kept())

    def decide(self, student: StudentOutputs) -> Tensor:
        """Every node's action."""
        nodes = np.arange(len(self.weights))
        return in_chunks(
            lambda part: self.policy.choose(*self.state(nodes[part], student)),
            len(nodes),
            CHUNK_ROWS,
            together=True,
        )


class RkdIsolated(Rkd):
    """The policy never hears from the student."""

    def student_state(
        self, nodes: Array, student: StudentOutputs, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        return first, first.new_zeros(len(nodes), len(self.policy.of_student))


class RkdRandom(Rkd):
    """The policy's actions go to other nodes, by a shuffle that is drawn once."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        self.shuffle = torch.randperm(len(self.weights))

    def decide(self, student: StudentOutputs) -> Tensor:
        return super().decide(student)[self.shuffle]
