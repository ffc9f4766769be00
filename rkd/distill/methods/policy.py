"""The meta-policy: a small network that REINFORCE teaches which soft labels to trust."""

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli

from rkd.base.arrays import Array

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
