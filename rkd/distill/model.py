"""The student in torch, and its conversion to the `Network` that is saved."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rkd.network import Network, round_to_bfloat16
from rkd.teachers.loop import Schedule
from rkd.teachers.noise import dropout
from rkd.teachers.sparse import Features, linear, store_by_input

_PRICE_STEP = 0.2
PRUNED_BLOCK = 16
"""Weights are pruned in runs of this many outputs, which the batch kernel then skips."""


@dataclass(frozen=True)
class Design:
    """A student's shape and how it is trained."""

    hidden: int = 256
    layers: int = 2
    schedule: Schedule = field(default_factory=Schedule)
    batch_size: int = 512
    steps_per_epoch: int = 1
    dropout: float = 0.5
    input_dropout: float = 0.0
    temperature: float = 1.0
    """Below 1, sharpens the teacher's probabilities."""
    label_weight: float = 0.0
    """How far a labelled node's target moves from the teacher's answer to its label."""
    active: float | None = None
    """The share of hidden units that are active for a row; by default what ReLU gives."""
    pruned: float = 0.0
    """The share of the first layer's weights that end as zero."""


class Quiet(nn.Module):
    """A penalty on a smooth count of active units, whose price rises until few enough are."""

    price: Tensor

    def __init__(self, active: float) -> None:
        super().__init__()
        self.active = active
        self.register_buffer("price", torch.zeros(()))

    def forward(self, output: Tensor) -> Tensor:
        """`output` `[rows, units]` is before the ReLU. Some of the rows are enough."""
        output = output[::4]
        values = output.detach()
        self.price.add_(_PRICE_STEP * ((values > 0).float().mean() - self.active)).clamp_(min=0)
        softness = 0.5 * values.relu().sum() / (values > 0).sum().clamp(min=1) + 1e-6
        return self.price.clone() * (output / softness).sigmoid().mean()


class Mlp(nn.Module):
    kept_blocks: Tensor

    def __init__(
        self, design: Design, features: int, classes: int, input_scale: float, context: bool
    ) -> None:
        super().__init__()
        self.design, self.input_scale = design, input_scale
        widths = [features, *[design.hidden] * (design.layers - 1), classes]
        self.layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        self.linears = nn.ModuleList(self.layers)
        self.context = nn.Linear(classes, widths[1], bias=False) if context else None
        self.quiets = nn.ModuleList(Quiet(design.active) for _ in widths[2:] if design.active)
        self.register_buffer(
            "kept_blocks", torch.ones(features * bool(design.pruned), -(-widths[1] // PRUNED_BLOCK))
        )
        store_by_input(self.layers[0])

    def forward(self, x: Features, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden vector, for rows already multiplied by `input_scale`."""
        hidden = output = linear(x, self.layers[0])
        if self.context is not None and context is not None:
            output = output + self.context(context)
        self.penalty: Tensor | float = 0.0
        for index, layer in enumerate(self.layers[1:]):
            if self.quiets and self.training:
                self.penalty = self.penalty + self.quiets[index](output)
            hidden = output.relu()
            output = layer(dropout(hidden, self.design.dropout * self.training))
        return output, hidden

    def _blocks(self) -> Tensor:
        weight = self.layers[0].weight.detach().T
        padded = nn.functional.pad(weight, (0, -weight.shape[1] % PRUNED_BLOCK))
        return padded.reshape(len(weight), -1, PRUNED_BLOCK)

    def choose_pruned(self, share: float) -> None:
        """In each group of outputs, drop the `share` of inputs with the smallest weights."""
        sizes = self._blocks().norm(dim=2)
        rank = sizes.argsort(dim=0).argsort(dim=0)
        self.kept_blocks.copy_(rank >= int(share * len(sizes)))

    def zero_pruned(self) -> None:
        weight = self.layers[0].weight.detach().T
        weight.mul_(self.kept_blocks.repeat_interleave(PRUNED_BLOCK, dim=1)[:, : weight.shape[1]])

    def network(self, temperature: float) -> Network:
        """Fold the input scale and the calibration into plain layers."""
        weights = [layer.weight.detach().cpu().double().numpy().T for layer in self.layers]
        biases = [layer.bias.detach().cpu().double().numpy() for layer in self.layers]
        weights[0] = weights[0] * self.input_scale
        if self.context is not None:
            weights[0] = np.r_[weights[0], self.context.weight.detach().cpu().numpy().T]
        weights[-1], biases[-1] = weights[-1] / temperature, biases[-1] / temperature
        # Weights that decayed to almost nothing would make denormal products, which are slow.
        weights = [round_to_bfloat16(np.where(np.abs(w) < 1e-15, 0, w)) for w in weights]
        return Network(weights, [bias.astype(np.float32) for bias in biases])
