"""The initialisers' losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTRAST_BLOCK = 1024
_LEFT_OUT = -1e4
"""A score whose exponential is 0, and whose gradient, unlike that of infinity, is finite."""


def scaled_cosine_error(cosine: Tensor, gamma: float) -> Tensor:
    """mean((1 - cos(x, x_hat)) ** gamma) (Hou et al. 2022, eq. 2), given the cosines."""
    return (1 - cosine).clamp(min=0).pow(gamma).mean()


def info_nce(
    first: Tensor, second: Tensor, temperature: float, block: int = CONTRAST_BLOCK
) -> Tensor:
    """-log(exp(sim(z, z+) / t) / sum(exp(sim(z, z') / t))), the InfoNCE loss, both ways round.

    Both views are `[rows, width]`. A row's negatives are those of a random block of at most
    `block` rows, so time and memory grow linearly with the rows.
    """
    first, second = functional.normalize(first), functional.normalize(second)
    total = first.new_zeros(())
    for rows in torch.randperm(len(first), device=first.device).chunk(-(-len(first) // block)):
        scores = first.index_select(0, rows) @ second.index_select(0, rows).T / temperature
        total = total - (scores.log_softmax(0).trace() + scores.log_softmax(1).trace()) / 2
    return total / len(first)


def graph_contrast(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """GraphCL's loss for each graph (You et al. 2020, eq. 3), with no positive pair below the line.

    The views are `[..., graphs, width]` and the result is `[..., graphs]`.
    """
    scores = functional.normalize(first, dim=-1) @ functional.normalize(second, dim=-1).mT
    scores = scores / temperature
    same = torch.eye(scores.shape[-1], dtype=torch.bool, device=scores.device)
    return scores.masked_fill(same, _LEFT_OUT).logsumexp(-1) - scores.diagonal(dim1=-2, dim2=-1)


def edge_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Binary cross-entropy of the hidden edges' logits against those of sampled non-edges."""
    missed, invented = functional.softplus(-positive).sum(), functional.softplus(negative).sum()
    return missed / max(1, len(positive)) + invented / max(1, len(negative))


def projection_head(inputs: int, width: int) -> nn.Module:
    """What a contrastive loss compares, so that the embeddings need not be invariant themselves."""
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))
