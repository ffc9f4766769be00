"""The meta-policy: a small network that REINFORCE teaches whose answer to trust on a node."""

import torch
from torch import Tensor, nn

from rkd.teachers.adam import Adam

_WIDTH = 16
_ENTROPY_BONUS = 0.05
"""Without it the policy settles on keeping everything before it has learned anything."""
_HEAD_START = 2.0
"""Among several teachers, the first one's lead at the start."""


def reinforce_loss(log_policy: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
    """-mean((r - B) log pi(a | s)) (RKD-MLP's eq. 4.5), for `actions` `[nodes]` drawn from pi.

    `log_policy` and `rewards` are `[actions, nodes]`. B is each node's own expected reward, so a
    node on which the choice makes no difference adds no noise.
    """
    advantages = rewards - (log_policy.detach().exp() * rewards).sum(0)
    return -(advantages * log_policy).gather(0, actions[None]).mean()


class MetaPolicy(nn.Module):
    """Picks one of `teachers` for each node, or none, which is the last action.

    A node's state is `hidden` `[nodes, student_width]`, the student's vector, and `answers`
    `[teachers, nodes, clues]`, which describe each teacher's answer. One network scores them all.
    """

    def __init__(self, teachers: int, clues: int, student_width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(clues, affine=False, momentum=1.0)
        self.of_answer, self.score = nn.Linear(clues, _WIDTH), nn.Linear(_WIDTH, 1)
        self.of_student = nn.Parameter(torch.zeros(student_width, _WIDTH))
        self.preference = nn.Parameter(torch.zeros(teachers, 1))
        self.optimizer = Adam(self.parameters(), rate=0.02, decay=1e-3)

    def _normalised(self, answers: Tensor, learning: bool) -> Tensor:
        rows = answers.flatten(0, 1)
        normalised: Tensor = self.norm.train(learning and len(rows) > 1)(rows)
        return normalised.view(answers.shape)

    def _log_policy(self, answers: Tensor, hidden: Tensor) -> Tensor:
        units = self.of_answer(answers) + nn.functional.normalize(hidden) @ self.of_student
        scores = nn.functional.pad(self.score(units.relu())[..., 0] + self.preference, (0, 0, 0, 1))
        if len(answers) > 1:
            scores[0] += _HEAD_START
        return scores.log_softmax(0)

    def improve(self, answers: Tensor, hidden: Tensor, rewards: Tensor, steps: int) -> None:
        """`rewards` is `[teachers, nodes]`. Choosing none earns 0."""
        answers = self._normalised(answers, learning=True)
        rewards = nn.functional.pad(rewards, (0, 0, 0, 1))
        for _ in range(steps):
            log_policy = self._log_policy(answers, hidden)
            policy = log_policy.exp()
            # Drawn on the CPU, whose generator is the one that the loop seeds for each epoch.
            draws = torch.rand(policy.shape[1]).to(policy)
            actions = (policy.detach()[:-1].cumsum(0) < draws).sum(0)
            entropy = -(policy * log_policy).sum(0).mean()
            self.optimizer.zero_grad()
            (reinforce_loss(log_policy, actions, rewards) - _ENTROPY_BONUS * entropy).backward()
            self.optimizer.step()

    @torch.no_grad()
    def choose(self, answers: Tensor, hidden: Tensor) -> Tensor:
        """Each node's action: none if that is likelier than not, or else the likeliest teacher."""
        policy = self._log_policy(self._normalised(answers, learning=False), hidden).exp()
        return torch.where(policy[-1] > 0.5, len(policy) - 1, policy[:-1].max(0).indices)
