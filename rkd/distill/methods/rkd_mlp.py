"""RKD-MLP, with the choice among teachers of its successor E2GNN, and its two ablations."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
_CHECKED_EVERY, _STANDARD_ERRORS = 3, 2.0
"""One in so many meta-set nodes checks the policy, whose gain there must be so far above 0."""


class Rkd(Method):
    """Algorithm 4: after a warm-up on all nodes, the policy and the student take turns.

    The policy learns on the *meta-set*, labelled nodes whose answers came from teachers that never
    saw their labels. Until its last turn the student treats them as unlabelled too, or its state
    would give their labels away.

    The thesis rewards dropping any wrong answer, and so does the paper recipe. But the student must
    then guess, and it is usually wrong there too. So by default the reward is the answer's lead
    over the student's own, and the policy must gain on nodes that it did not learn from.
    """

    actions: Tensor
    """`[nodes]`: a place in `answers`, or one past the last for a dropped node."""

    def __init__(self, lessons: Lessons, student_width: int, epochs: int = 20) -> None:
        super().__init__(lessons, student_width, epochs)
        self.meta = lessons.held_out[:: -(-len(lessons.held_out) // _MOST_META_NODES)]
        self.policy = MetaPolicy(len(self.answers), _CLUES, student_width)
        self.register_buffer("actions", torch.zeros(len(lessons.mixed), dtype=torch.int64))
        turns = np.linspace(_FIRST_TURN, _LAST_TURN, _TURNS) * epochs
        self.turns = [0] if lessons.policy == "never" else turns.round().astype(int).tolist()
        self.warm_up_epochs = self.turns[-1]

    @property
    def answers(self) -> Array:
        """`[sources, nodes, width]`."""
        return np.asarray(self.lessons.answers[0])

    @property
    def heeded(self) -> bool:
        return bool(self.actions.any())

    def own_optimizers(self) -> list[Adam]:
        return [self.policy.optimizer]

    def sources(self, nodes: Array) -> Array:
        return np.asarray(self.actions.cpu().numpy()[nodes] % len(self.answers))

    def rewards(self, student: StudentOutputs) -> Tensor:
        """`[teachers, meta-set]`: the student's error less each teacher's, in units of its mean.

        An error is a wrong class where the measure is accuracy, and otherwise the loss.
        """
        lessons, head, y = self.lessons, self.lessons.head, self.lessons.y[self.meta]
        error_of = head.wrong if head.measure(y) == "accuracy" else head.errors
        answers = head.activate(student(self.meta)[0].cpu().numpy()), *self.answers[:, self.meta]
        errors = np.array([error_of(one, y) for one in answers], np.float32)
        if lessons.policy == "always" and head.measure(y) == "accuracy":
            errors[0] = 0.5  # the thesis's: 1 for a right answer and -1 for a wrong one
        errors *= 1 if lessons.weights is None else lessons.weights[self.meta]
        leads = (errors[0] - errors[1:]) / max(errors[0].mean(), 1e-6)
        return torch.from_numpy(leads).to(self.weights)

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
        if (turns := self.turns.count(epoch)) and self.lessons.policy != "never":
            pays = self._improve(student, turns * _STEPS_A_TURN)
            self.actions[:] = self.decide(student) if pays else 0
            self.weights.copy_(self.actions < len(self.answers))
        if epoch == self.turns[-1]:
            self.learns_label[self.lessons.train] = True
            self.actions[self.lessons.train] = 0
            self.keep(self.kept())

    def _improve(self, student: StudentOutputs, steps: int) -> bool:
        """Whether to heed it: if it clearly beats learning the mixture's answer on every node."""
        rewards = self.rewards(student)
        if self.lessons.policy == "always":
            self.policy.improve(*self.state(self.meta, student), rewards, steps)
            return True
        checks = np.random.default_rng(0).permutation(len(self.meta)) % _CHECKED_EVERY == 0
        if checks.all():
            return False
        self.policy.improve(*self.state(self.meta[~checks], student), rewards[:, ~checks], steps)
        actions = self.policy.choose(*self.state(self.meta[checks], student))
        earned = functional.pad(rewards[:, checks], (0, 0, 0, 1))
        gains = earned.gather(0, actions[None])[0] - earned[0]
        return bool(gains.sum() > _STANDARD_ERRORS * gains.norm())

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
