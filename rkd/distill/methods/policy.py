"""RKD-MLP's meta-policy (thesis ch. 4), its two ablations, and the default recipe's form of it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli

from rkd.base.arrays import Array
from rkd.teachers.inference import in_chunks

from .evidence import second_opinion
from .lesson import Lesson
from .methods import Glnn, HiddenOf

_MOST_META_NODES = 8192
_ENTROPY_BONUS = 0.1


def reinforce_loss(
    logits: Tensor, keep: Tensor, right: Tensor, worth: Tensor | float = 1.0
) -> Tensor:
    """-mean((r - B) log pi(a | s)) (eq. 4.5), for actions `keep` drawn from sigmoid(`logits`).

    r is `worth` for keeping a right label or dropping a wrong one, else 0; B is its mean.
    """
    reward = (keep == right) * worth
    log_probability: Tensor = Bernoulli(logits=logits, validate_args=False).log_prob(keep)
    return -((reward - reward.mean()) * log_probability).mean()


class MetaPolicy(nn.Module):
    """Keeps or drops a node's soft label, given its state."""

    def __init__(self, width: int, hidden: int = 16) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False, momentum=1.0)
        self.network = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        self.optimizer = torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=2e-3, fused=True)

    def improve(self, states: Tensor, right: Array, steps: int, wrong_worth: float = 1.0) -> None:
        """Without the batch norm and the entropy bonus, the policy comes to keep everything."""
        states = self.norm.train(len(states) > 1)(states)
        truth = torch.from_numpy(right).to(states)
        worth = wrong_worth + (1 - wrong_worth) * truth
        for _ in range(steps):
            logits = self.network(states)[:, 0]
            actions = Bernoulli(logits=logits, validate_args=False)
            loss = reinforce_loss(logits, actions.sample(), truth, worth)
            self.optimizer.zero_grad()
            (loss - _ENTROPY_BONUS * actions.entropy().mean()).backward()
            self.optimizer.step()

    @torch.no_grad()
    def keeps(self, states: Tensor) -> Tensor:
        keep: Tensor = self.network(self.norm.eval()(states))[:, 0] > 0
        return keep


def _meta_nodes(lesson: Lesson) -> Array:
    nodes = lesson.meta_set
    return nodes[:: -(-len(nodes) // _MOST_META_NODES)]


class Rkd(Glnn):
    """Algorithm 4: after a warm-up on all nodes, the policy and the student take turns."""

    warm_up_epochs = 20
    steps_per_turn = 5

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        self.policy = MetaPolicy(student_width + 2 * self.targets.shape[1])

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def states(self, nodes: Array, hidden_of: HiddenOf) -> Tensor:
        """The student's hidden vector and z, with z also sorted so that confidence is one input."""
        hidden = hidden_of(nodes)
        soft = torch.from_numpy(self.targets[nodes]).to(hidden)
        return torch.cat([hidden, soft, soft.sort(dim=1).values], dim=1)

    def begin_epoch(self, epoch: int, hidden_of: HiddenOf) -> None:
        meta, nodes = _meta_nodes(self.lesson), np.arange(len(self.targets))
        self.policy.improve(
            self.states(meta, hidden_of), self.teacher_is_right(meta), self.steps_per_turn
        )
        if epoch >= self.warm_up_epochs:
            kept = in_chunks(
                lambda part: self.policy.keeps(self.states(nodes[part], hidden_of)), len(nodes)
            )
            self.keep(self.decide(kept.cpu().numpy()))

    def decide(self, kept: Array) -> Array:
        return kept


class RkdIsolated(Rkd):
    """The policy is trained first, on z alone, and never hears from the student."""

    steps_per_turn = 200
    warm_up_epochs = 0

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, 0)

    def begin_epoch(self, epoch: int, hidden_of: HiddenOf) -> None:
        if not epoch:
            super().begin_epoch(0, lambda nodes: self.weights.new_empty(len(nodes), 0))


class RkdRandom(Rkd):
    """Drops as many nodes as the policy would, chosen at random."""

    def decide(self, kept: Array) -> Array:
        return np.take(kept, torch.randperm(len(kept)).numpy())


class RkdWithEvidence(Glnn):
    """The policy reads evidence that the teacher lacks; a dropped node learns the second opinion.

    Dropping then costs little, so catching a wrong label earns more, the rarer those are.
    """

    def __init__(self, lesson: Lesson, student_width: int) -> None:
        super().__init__(lesson, student_width)
        opinion, meta = second_opinion(lesson), _meta_nodes(lesson)
        states, right = torch.from_numpy(opinion.state), self.teacher_is_right(meta)
        policy = MetaPolicy(states.shape[1], hidden=8)
        policy.improve(
            states[meta],
            right,
            150,
            float(np.sqrt(np.clip(right.sum() / max(1, (~right).sum()), 1, 25))),
        )
        self._kept: Array = policy.keeps(states).numpy()
        self.targets = np.where(self._kept[:, None], self.targets, opinion.probabilities)

    def kept(self) -> Array:
        return self._kept
