"""The initialisers' losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTRAST_BLOCK = 1024


def scaled_cosine_error(cosine: Tensor, gamma: float) -> Tensor:
    """mean((1 - cos(x, x_hat)) ** gamma) (Hou et al. 2022, eq. 2), given the cosines."""
    return (1 - cosine).clamp(min=0).pow(gamma).mean()


def info_nce(
    first: Tensor, second: Tensor, temperature: float, block: int = CONTRAST_BLOCK
) -> Tensor:
    """-log(exp(sim(z, z+) / t) / sum(exp(sim(z, z') / t))) (thesis eq. 3.9), both ways round.

    Both views are `[rows, width]`. A row's negatives are those of a random block of at most
    `block` rows, so time and memory grow linearly with the rows.
    """
    first, second = functional.normalize(first), functional.normalize(second)
    total = first.new_zeros(())
    for rows in torch.randperm(len(first)).to(first.device).chunk(-(-len(first) // block)):
        scores = first.index_select(0, rows) @ second.index_select(0, rows).T / temperature
        total = total - (scores.log_softmax(0).trace() + scores.log_softmax(1).trace()) / 2
    return total / len(first)


def graph_contrast(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """GraphCL's loss for each graph (thesis eq. 2.2), whose denominator omits the positive pair.

    The views are `[..., graphs, width]` and the result is `[..., graphs]`.
    """
    scores = functional.normalize(first, dim=-1) @ functional.normalize(second, dim=-1).mT
    scores = scores / temperature
    same = torch.eye(scores.shape[-1], dtype=torch.bool, device=scores.device)
    return scores.masked_fill(same, -1e4).logsumexp(-1) - scores.diagonal(dim1=-2, dim2=-1)


def edge_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Binary cross-entropy of the hidden edges' logits against those of sampled non-edges."""
    return (functional.softplus(-positive).sum() + functional.softplus(negative).sum()) / max(
        1, len(positive)
    )


def projection_head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ELU(), nn.Linear(hidden, outputs))
