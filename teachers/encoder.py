"""One layer stack for every kind of teacher and pretrained encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Csr, Matrix

from . import layers, operators
from .noise import dropout, feature_dropout, keep_mask
from .sparse import Features, Sparse, scale_rows, store_by_input


@dataclass(frozen=True)
class Architecture:
    """An encoder's shape. It is saved with the weights, so a new field needs a default."""

    kind: str
    hidden_channels: int = 128
    num_layers: int = 2
    heads: int = 4
    activation: str = "relu"
    norm: str = "none"
    dropout: float = 0.5
    input_dropout: float = 0.0
    node_dropout: float = 0.0
    attention_dropout: float = 0.0
    steps: int = 10
    """APPNP's propagation steps."""
    alpha: float = 0.1
    """The share of its own features that a node gets back in each of those steps."""
    unit_rows: bool = False
    """Scale each sparse feature row to unit length."""
    unit_sums: bool = False
    """Scale each sparse feature row so that its sizes add up to 1."""
    activate_embeddings: bool = True
    """Whether an encoder without classes ends with a norm and an activation."""


@dataclass(frozen=True)
class GnnKind:
    """`layer(architecture, in_channels, out_channels, is_last)` and the matrix it propagates by."""

    layer: Callable[[Architecture, int, int, bool], layers.Layer]
    operator: Callable[[Csr], Csr]
    single_layer: bool = False


def _gat(shape: Architecture, inputs: int, outputs: int, last: bool) -> layers.Layer:
    heads = shape.heads if outputs == shape.hidden_channels and outputs % shape.heads == 0 else 1
    return layers.Gat(inputs, outputs, heads, shape.attention_dropout)


def _appnp(shape: Architecture, inputs: int, outputs: int, last: bool) -> layers.Layer:
    if last:
        return layers.Appnp(inputs, outputs, shape.steps, shape.alpha)
    return layers.Dense(inputs, outputs)


def _grand(shape: Architecture, inputs: int, outputs: int, last: bool) -> layers.Layer:
    """Propagation before the non-linearity, as in GRAND (Feng et al. 2020)."""
    return _appnp(shape, inputs, outputs, not last)


KINDS = {
    "gcn": GnnKind(lambda _, i, o, last: layers.Gcn(i, o), operators.normalised),
    "sage": GnnKind(lambda _, i, o, last: layers.Sage(i, o), operators.averaging),
    "gat": GnnKind(_gat, operators.with_loops),
    "gin": GnnKind(lambda _, i, o, last: layers.Gin(i, o), operators.with_loops),
    "appnp": GnnKind(_appnp, operators.normalised),
    "grand": GnnKind(_grand, operators.normalised),
    "mlp": GnnKind(lambda _, i, o, last: layers.Dense(i, o), operators.summing),
    "sgc": GnnKind(
        lambda a, i, o, last: layers.Sgc(i, o, a.num_layers), operators.normalised, True
    ),
}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": nn.ReLU, "prelu": nn.PReLU}
_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "layer": nn.LayerNorm,
    "batch": nn.BatchNorm1d,
}


class Encoder(nn.Module):
    """`[nodes, in_channels]` to class logits, or without `num_classes` to embeddings."""

    def __init__(
        self, architecture: Architecture, in_channels: int, num_classes: int | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_channels, self.num_classes = in_channels, num_classes
        kind, hidden = KINDS[architecture.kind], architecture.hidden_channels
        self.operator = kind.operator
        depth = 1 if kind.single_layer else architecture.num_layers
        widths = [in_channels, *[hidden] * (depth - 1), num_classes or hidden]
        self.layers = [
            kind.layer(architecture, inputs, outputs, index == depth - 1)
            for index, (inputs, outputs) in enumerate(pairwise(widths))
        ]
        self.convs = nn.ModuleList(self.layers)
        linear_end = num_classes is not None or not architecture.activate_embeddings
        self.activations = nn.ModuleList(
            nn.Sequential(
                _NORMS[architecture.norm](hidden), _ACTIVATIONS[architecture.activation]()
            )
            for _ in range(depth - linear_end)
        )
        self.activations.extend([nn.Identity()] * linear_end)
        self.head: nn.Module = nn.Identity()
        self.num_hops = sum(layer.num_hops for layer in self.layers)
        store_by_input(self.layers[0])

    def add_head(self, num_classes: int) -> None:
        """Turn an embedding encoder into a classifier, keeping its weights."""
        self.head = nn.Linear(self.architecture.hidden_channels, num_classes, device=self.device)

    def prepared(self, x: Matrix) -> Matrix:
        """Feature rows as this encoder was trained to take them."""
        shape = self.architecture
        if not (shape.unit_rows or shape.unit_sums) or isinstance(x, np.ndarray):
            return x
        power = 1 if shape.unit_sums else 2
        totals = operators.reweighted(x, np.abs(x.data) ** power).sum(axis=1)
        lengths = (totals ** (1 / power)).clip(1e-12)
        return operators.reweighted(x, x.data / np.repeat(lengths, np.diff(x.indptr)))

    def hops(self, adjacency: Csr) -> list[Sparse]:
        """The propagation matrices for a pass over a whole graph."""
        return [Sparse.of(self.operator(adjacency), self.device)] * self.num_hops

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def layer_outputs(
        self, x: Features, hops: Sequence[Sparse], steps: Sequence[int] = ()
    ) -> list[Tensor]:
        """Every layer's output.

        On a whole graph, `steps` can replace the number of times that each layer propagates.
        """
        shape, outputs, used = self.architecture, list[Tensor](), 0
        if self.training:
            x = feature_dropout(x, shape.input_dropout)
        for layer, activation in zip(self.layers, self.activations, strict=True):
            if outputs:
                x = dropout(outputs[-1], shape.dropout * self.training)
            if self.training and shape.node_dropout and layer.num_hops and not used:
                x = scale_rows(x, keep_mask(x.shape[0], shape.node_dropout, x.device))
            own_hops = hops[used : used + layer.num_hops]
            if steps:
                own_hops = list(own_hops[:1]) * steps[len(outputs)]
            outputs.append(activation(layer(x, own_hops)))
            used += layer.num_hops
        return outputs

    def forward(self, x: Features, hops: Sequence[Sparse]) -> Tensor:
        output = self.layer_outputs(x, hops)[-1]
        if isinstance(self.head, nn.Linear):
            output = self.head(dropout(output, self.architecture.dropout * self.training))
        return output
