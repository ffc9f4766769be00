"""PyG's layers, evaluated as CSR products instead of one message per edge.

Each layer owns the PyG module that defines its weights. A `hop` is `[targets, sources]`, and the
targets are consecutive rows of the sources, so one code path serves whole graphs, sampled blocks
and layer-by-layer inference.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .noise import dropout
from .sparse import Features, Sparse, first_rows, linear

_NEGATIVE_SLOPE = 0.2


def _pyg() -> Any:
    """It takes seconds to import, which a table that no GNN teaches is spared."""
    import torch_geometric

    return torch_geometric


class Layer(nn.Module):
    """`[sources, in_channels]` to `[targets, out_channels]` over `num_hops` hops."""

    num_hops = 1

    def messages(self, x: Features) -> Tensor:
        """What each source sends."""
        raise NotImplementedError

    def gather(self, messages: Tensor, hops: Sequence[Sparse], first_target: int = 0) -> Tensor:
        """What each target receives."""
        for hop in hops:
            messages = hop @ messages
        return messages

    def update(self, received: Tensor, x: Features) -> Tensor:
        """The output, given an `x` that starts with the targets' own inputs."""
        return received

    def forward(self, x: Features, hops: Sequence[Sparse]) -> Tensor:
        return self.update(self.gather(self.messages(x), hops), x)


class Gcn(Layer):
    """H = A_hat X W + b (Kipf and Welling 2017, eq. 2)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = _pyg().nn.GCNConv(in_channels, out_channels)

    def messages(self, x: Features) -> Tensor:
        return linear(x, self.conv.lin)

    def update(self, received: Tensor, x: Features) -> Tensor:
        return received.add_(self.conv.bias)


class Sage(Layer):
    """h_v = W_l mean(x_u for u next to v) + b + W_r x_v (Hamilton et al. 2017, algorithm 1)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = _pyg().nn.SAGEConv(in_channels, out_channels)

    def _sends_inputs(self, x: Features) -> bool:
        """Sources send the narrower of their features and their projection."""
        return isinstance(x, Tensor) and self.conv.in_channels <= self.conv.out_channels

    def messages(self, x: Features) -> Tensor:
        return (
            x if isinstance(x, Tensor) and self._sends_inputs(x) else x @ self.conv.lin_l.weight.T
        )

    def update(self, received: Tensor, x: Features) -> Tensor:
        own = linear(first_rows(x, len(received)), self.conv.lin_r)
        if self._sends_inputs(x):
            return own.add_(linear(received, self.conv.lin_l))
        return own.add_(received).add_(self.conv.lin_l.bias)


def attend(hop: Sparse, as_source: Tensor, as_target: Tensor, rate: float) -> list[Sparse]:
    """A matrix per head of softmax(LeakyReLU(a . [W h_v, W h_u])) (Velickovic et al. 2018, eq. 3).

    `as_source` is `[sources, heads]` and `as_target` `[targets, heads]`: the dot product's halves.
    """
    rows, columns = hop.pattern.rows, hop.pattern.indices.long()
    scores = as_source.index_select(0, columns) + as_target.index_select(0, rows)
    scores = functional.leaky_relu(scores, _NEGATIVE_SLOPE)
    weights = _pyg().utils.softmax(scores, rows, num_nodes=hop.shape[0])
    return [hop.with_values(head) for head in dropout(weights, rate).T.contiguous()]


class Gat(Gcn):
    """Attention over each node's neighbours and itself, with the heads side by side."""

    def __init__(
        self, in_channels: int, out_channels: int, heads: int = 1, attention_dropout: float = 0.0
    ) -> None:
        Layer.__init__(self)
        self.conv = _pyg().nn.GATConv(
            in_channels, out_channels // heads, heads, dropout=attention_dropout
        )

    def gather(self, messages: Tensor, hops: Sequence[Sparse], first_target: int = 0) -> Tensor:
        conv = self.conv
        halves = torch.cat([torch.block_diag(*conv.att_src[0]), torch.block_diag(*conv.att_dst[0])])
        as_source, as_target = (messages @ halves.T).chunk(2, dim=1)
        matrices = attend(
            hops[0], as_source, as_target[first_target:], conv.dropout * self.training
        )
        heads = [
            Layer.gather(self, head, [matrix] * len(hops))
            for matrix, head in zip(matrices, messages.chunk(conv.heads, dim=1), strict=True)
        ]
        return torch.cat(heads, dim=1)


class Gin(Layer):
    """h_v = MLP(x_v + sum(x_u for u next to v)) (Xu et al. 2019, eq. 4.1)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        first, second = nn.Linear(in_channels, out_channels), nn.Linear(out_channels, out_channels)
        self.conv = _pyg().nn.GINConv(nn.Sequential(first, nn.ReLU(), second))

    def messages(self, x: Features) -> Tensor:
        projected: Tensor = x @ self.conv.nn[0].weight.T
        return projected

    def update(self, received: Tensor, x: Features) -> Tensor:
        return linear(received.add_(self.conv.nn[0].bias).relu_(), self.conv.nn[2])


class Dense(Layer):
    """A linear layer that ignores the graph."""

    num_hops = 0

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)

    def messages(self, x: Features) -> Tensor:
        return linear(x, self.lin)


class Appnp(Dense):
    """A linear layer, then Z <- (1 - alpha) A_hat Z + alpha H (Gasteiger et al. 2019, eq. 4)."""

    def __init__(self, in_channels: int, out_channels: int, steps: int, alpha: float) -> None:
        super().__init__(in_channels, out_channels)
        self.conv = _pyg().nn.APPNP(steps, alpha)
        self.num_hops = steps

    def gather(self, messages: Tensor, hops: Sequence[Sparse], first_target: int = 0) -> Tensor:
        hidden = messages
        for hop in hops:
            own = messages[first_target : first_target + hop.shape[0]]
            hidden = torch.lerp(hop @ hidden, own, self.conv.alpha)
        return hidden


class Sgc(Layer):
    """A_hat^K X W + b (Wu et al. 2019, eq. 8), projecting first so that X stays sparse."""

    def __init__(self, in_channels: int, out_channels: int, steps: int) -> None:
        super().__init__()
        self.conv = _pyg().nn.SGConv(in_channels, out_channels, K=steps)
        self.num_hops = steps

    def messages(self, x: Features) -> Tensor:
        projected: Tensor = x @ self.conv.lin.weight.T
        return projected

    def update(self, received: Tensor, x: Features) -> Tensor:
        return received.add_(self.conv.lin.bias)
