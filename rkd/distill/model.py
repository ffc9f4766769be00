"""The student in torch, and its conversion to the layers that are saved."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rkd.student.network import round_to_bfloat16
from rkd.student.operations import Linear
from rkd.teachers.loop import Schedule
from rkd.teachers.noise import dropout
from rkd.teachers.sparse import Features, linear, store_by_input

from .calibration import Calibration

_ACTIVITY_WEIGHT = 45.0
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
    """The share of hidden units that a penalty pulls towards being active for a row."""
    pruned: float = 0.0
    """The share of the first layer's weights that end as zero."""


def activity_penalty(output: Tensor, active: float) -> Tensor:
    """Pulls each unit, from both sides, towards being positive for the `active` share of rows.

    `output` `[rows, units]` is before the ReLU. A one-sided penalty would kill most units outright.
    """
    output = output[::4]
    values = output.detach()
    excess = (values > 0).float().mean(0) - active
    softness = 0.3 * values.std(0).nan_to_num() + 1e-6
    return _ACTIVITY_WEIGHT * (excess * (output / softness).sigmoid()).mean()


class Mlp(nn.Module):
    kept_blocks: Tensor

    def __init__(
        self, design: Design, features: int, classes: int, input_scale: float, context: int
    ) -> None:
        super().__init__()
        self.design, self.input_scale = design, input_scale
        widths = [features, *[design.hidden] * (design.layers - 1), classes]
        self.layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        self.linears = nn.ModuleList(self.layers)
        self.context = nn.Linear(context, widths[1], bias=False) if context else None
        self.register_buffer(
            "kept_blocks", torch.ones(features * bool(design.pruned), -(-widths[1] // PRUNED_BLOCK))
        )
        self.active, self.context_gain = 0.5, 1.0
        store_by_input(self.layers[0])

    def forward(self, x: Features, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden vector, for rows already multiplied by `input_scale`."""
        hidden = output = linear(x, self.layers[0])
        if self.context is not None and context is not None:
            output = output + self.context(context) * self.context_gain
        self.penalty: Tensor | float = 0.0
        for layer in self.layers[1:]:
            if self.design.active and self.training:
                # An active unit costs as much as the next layer is wide.
                cost = min(1.0, 0.2 + layer.out_features / layer.in_features)
                self.penalty = self.penalty + cost * activity_penalty(output, self.active)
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

    def folded(self, calibration: Calibration) -> list[Linear]:
        """Fold the input scale and the calibration into plain layers."""
        weights = [layer.weight.detach().cpu().double().numpy().T for layer in self.layers]
        biases = [layer.bias.detach().cpu().double().numpy() for layer in self.layers]
        weights[0] = weights[0] * self.input_scale
        if self.context is not None:
            weights[0] = np.r_[
                weights[0], self.context.weight.detach().cpu().numpy().T * self.context_gain
            ]
        weights[-1], biases[-1] = weights[-1] * calibration.scale, calibration(biases[-1])
        return [
            Linear(round_to_bfloat16(weight), bias.astype(np.float32))
            for weight, bias in zip(weights, biases, strict=True)
        ]
