"""The one MLP that is trained, as a student or as a teacher, and the `Network` that it becomes."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array, is_sparse
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.operations import Input, Linear, Pool, Recall
from rkd.teachers.loop import Schedule
from rkd.teachers.noise import dropout, feature_dropout, keep_mask
from rkd.teachers.sparse import Features, Sparse, as_features

from .examples import Batch, Examples
from .mixture import Mixture

_ACTIVITY_WEIGHT = 45.0
_SURE_PRIOR = 8.0
_WHITENING_ROWS, _LEAST_SPREAD, _WHITENING_FLOOR = 8192, 0.01, 0.1
"""A direction with less variance than the floor is mostly noise, and is not raised in full."""
_RARELY = 0.005
_DAMPED_SPREAD, _DAMPED_DROPOUT = 0.3, 0.1
PRUNED_BLOCK = 16
"""Weights are pruned in runs of this many outputs, which the batch kernel then skips."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """An MLP's shape and how it is trained."""

    hidden: int = 256
    layers: int = 2
    residual: bool = False
    """Each layer between two hidden ones starts as the identity, and decays towards it."""
    schedule: Schedule = field(default_factory=Schedule)
    batch_size: int = 512
    steps_per_epoch: int = 1
    dropout: float = 0.5
    input_dropout: float = 0.0
    context_dropout: float = 0.03
    """The share of rows that hear nothing, as a row with no known neighbour will."""
    own_dropout: float = 0.0
    """The share of rows that must be answered without their own features."""
    bin_gain: float = 1.0
    """Below 1, slows the learning of bends, which few rows cannot support."""
    heard_as: Literal["given", "damped", "whitened"] = "given"
    """Whitening what is heard speeds learning, and overfits labels that are few or that drift.
    Damping standardises it to a small spread instead, and drops some of it at random."""
    temperature: float = 1.0
    """Below 1, sharpens the teachers' answers."""
    label_weight: float = 0.0
    """How far a labelled row's target moves from the teachers' answer to its label."""
    keeps_labelled: bool = True
    """A labelled row is learned even where the method drops the teachers' answer."""
    active: float | None = None
    """The share of hidden units that a penalty pulls towards being active for a row."""
    pruned: float = 0.0
    """The share of the features' weights that end as zero."""

    def shortened(self, share: float) -> "Design":
        return replace(self, steps_per_epoch=max(1, round(self.steps_per_epoch * share)))


@dataclass(frozen=True)
class Tensors:
    """A batch on a device: a block for each input operation."""

    features: Features
    bins: Sparse | None
    heard: Features | None


def activity_penalty(output: Tensor, active: float) -> Tensor:
    """Pulls each unit, from both sides, towards being positive for the `active` share of rows.

    `output` `[rows, units]` is before the ReLU. A one-sided penalty would kill most units outright.
    """
    output = output[::4]
    values = output.detach()
    excess = (values > 0).float().mean(0) - active
    softness = 0.3 * values.std(0).nan_to_num() + 1e-6
    return _ACTIVITY_WEIGHT * (excess * (output / softness).sigmoid()).mean()


def whitening_of(sample: Array, damped: bool) -> Array:
    """`[width, width]`: brings the columns of `sample` to unit spread, and nearly uncorrelated."""
    spread = sample.std(axis=0)
    # What is nearly always 0, as a live memory's staleness is, may be large in another version.
    spread = np.where(
        np.mean(sample != 0, axis=0) < _RARELY, np.maximum(spread, 1), spread + _LEAST_SPREAD
    )
    if damped:
        return np.diag(_DAMPED_SPREAD / spread).astype(np.float32)
    scaled = (sample - sample.mean(axis=0)) / spread
    sizes, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    gains = np.sqrt((1 + _WHITENING_FLOOR) / (sizes.clip(0) + _WHITENING_FLOOR))
    return np.asarray((axes * gains) @ axes.T / spread[:, None], np.float32)


def random_weight(*shape: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) / max(fan_in, 1) ** 0.5)


def as_array(weight: Tensor) -> Array:
    array: Array = weight.detach().cpu().double().numpy()
    return array


class Mlp(nn.Module):
    """For the inputs of `examples`, and those of `pool`. Weights are `[inputs, outputs]`.

    `own_gain` is as in `Context`.
    """

    kept_blocks: Tensor
    prior: Tensor

    def __init__(
        self,
        design: Design,
        examples: Examples,
        pool: Pool | Recall | None,
        device: torch.device,
        own_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.design, self.examples, self.pool, self.device = design, examples, pool, device
        inputs, head = examples.inputs, examples.head
        widths = [*[design.hidden] * (design.layers - 1), head.width]
        self.basis = Sparse.of(design.bin_gain * inputs.basis, device) if inputs.bins else None
        bends = self.basis.shape[1] if self.basis else 0
        count = inputs.features.width
        self.of_features = random_weight(count, widths[0], fan_in=count + bends // 4)
        self.of_bins = nn.Parameter(torch.zeros(bends, widths[0]))  # first, a straight line
        # Relations share one weight and each adds its own, so that a rare one starts from the rest.
        relations = len(pool.relations) if isinstance(pool, Pool) else 1
        heard = pool.width // relations if pool else 0
        self.of_any_relation = random_weight(heard, widths[0], fan_in=heard * min(relations, 4))
        self.of_relations = nn.Parameter(torch.zeros(relations, heard, widths[0]))
        self.later = nn.ParameterList(random_weight(i, o, fan_in=i) for i, o in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths)
        train = examples.train
        mean = np.average(examples.targets[train], 0, examples.weights[train], keepdims=True)
        prior = head.logits_of(mean)[0].clip(-_SURE_PRIOR, _SURE_PRIOR)
        self.register_buffer("prior", torch.from_numpy(prior), persistent=False)
        blocks = count * bool(design.pruned), -(-widths[0] // PRUNED_BLOCK)
        self.register_buffer("kept_blocks", torch.ones(blocks))
        self.whitening: Tensor | None = None
        if design.heard_as != "given" and examples.context:
            rows = np.arange(0, len(examples), 1 + len(examples) // _WHITENING_ROWS)
            sample = examples.batch(rows).heard
            if not is_sparse(sample):
                self.whitening = torch.from_numpy(
                    whitening_of(sample, design.heard_as == "damped")
                ).to(device)
                self.usually_heard = torch.from_numpy(sample.mean(axis=0)).to(device)
        self.active, self.own_gain, self.context_gain = 0.5, own_gain, 1.0
        self.to(device)

    def tensors(self, batch: Batch, hears: bool = True) -> Tensors:
        bins = self.examples.inputs.bins
        return Tensors(
            as_features(batch.features, self.device),
            Sparse.of(bins.coded(batch.places), self.device) if bins else None,
            as_features(batch.heard, self.device) if self.pool and hears else None,
        )

    def _heard_weight(self) -> Tensor:
        weight = (self.of_relations + self.of_any_relation).flatten(0, 1)
        if self.whitening is not None:
            weight = self.whitening @ weight
        return weight if self.context_gain == 1 else weight * self.context_gain

    def _biases(self, heard_weight: Tensor) -> list[Tensor]:
        first, *later = self.biases
        if self.whitening is not None:
            first = first - self.usually_heard @ heard_weight
        return [first, *later]

    def _later_weights(self) -> list[Tensor]:
        weights: list[Tensor] = list(self.later)
        if self.design.residual:
            identity = torch.eye(self.design.hidden, device=self.device)
            weights[:-1] = [weight + identity for weight in weights[:-1]]
        return weights

    def _kept_rows(self, count: int, rate: float) -> Tensor:
        """`[count, 1]` of 0 or 1."""
        return keep_mask(count, rate, self.device).sign()[:, None]

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Logits `[rows, head.width]`, and the last hidden vector."""
        design, noisy = self.design, self.training
        heard_weight = self._heard_weight()
        first_bias, *biases = self._biases(heard_weight)
        features = feature_dropout(batch.features, design.input_dropout * noisy)
        output = features @ self.of_features
        if batch.bins and self.basis:
            output += batch.bins @ (self.basis @ self.of_bins)
        if noisy and design.own_dropout:
            output = output * self._kept_rows(len(output), design.own_dropout)
        output = first_bias.add(output, alpha=self.own_gain)
        if batch.heard is not None:
            given = batch.heard
            if noisy and design.heard_as == "damped" and isinstance(given, Tensor):
                given = self.usually_heard + dropout(given - self.usually_heard, _DAMPED_DROPOUT)
            heard = given @ heard_weight
            if noisy and design.context_dropout:
                heard = heard * self._kept_rows(len(heard), design.context_dropout)
            output += heard
        hidden = output
        self.penalty: Tensor | float = 0.0
        for weight, bias in zip(self._later_weights(), biases, strict=True):
            if design.active and noisy:
                # An active unit costs as much as the next layer is wide.
                cost = min(1.0, 0.2 + weight.shape[1] / weight.shape[0])
                self.penalty = self.penalty + cost * activity_penalty(output, self.active)
            hidden = output.relu_()
            output = torch.addmm(bias, dropout(hidden, design.dropout * noisy), weight)
        return output + self.prior, hidden

    @torch.no_grad()
    def outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """`forward`, without noise."""
        outputs: tuple[Tensor, Tensor] = self.eval()(self.tensors(batch))
        return outputs

    def logits(self, batch: Batch) -> Array:
        logits: Array = self.outputs(batch)[0].cpu().numpy()
        return logits

    @torch.no_grad()
    def start_from(self, other: "Mlp") -> None:
        """Take its weights wherever their shapes agree, if the two hear alike."""
        alike = other.design.heard_as == self.design.heard_as
        theirs = dict(other.named_parameters()) if alike else {}
        for name, weight in self.named_parameters():
            if name in theirs and theirs[name].shape == weight.shape:
                weight.copy_(theirs[name])

    def choose_pruned(self, share: float) -> None:
        """In each group of outputs, drop the `share` of features with the smallest weights."""
        weight = self.of_features.detach()
        padded = nn.functional.pad(weight, (0, -weight.shape[1] % PRUNED_BLOCK))
        sizes = padded.reshape(len(weight), -1, PRUNED_BLOCK).norm(dim=2)
        self.kept_blocks.copy_(sizes.argsort(dim=0).argsort(dim=0) >= int(share * len(sizes)))

    def zero_pruned(self) -> None:
        weight = self.of_features.detach()
        weight.mul_(self.kept_blocks.repeat_interleave(PRUNED_BLOCK, dim=1)[:, : weight.shape[1]])

    def network(self, calibration: Mixture) -> Network:
        """The gains, the bins' basis and the calibration are folded into plain layers."""
        inputs, graph = self.examples.inputs, self.examples.graph
        first: list[tuple[Input, Array]] = [
            (inputs.features, as_array(self.of_features) * inputs.gain[:, None])
        ]
        if inputs.bins and self.basis:
            first.append((inputs.bins, as_array(self.basis @ self.of_bins)))
        first = [(operation, self.own_gain * weight) for operation, weight in first]
        # Rounded first, since the bias takes away what these weights make of the usual inputs.
        heard_weight = round_to_bfloat16(as_array(self._heard_weight()))
        if self.pool:
            first.append((self.pool, heard_weight))
        operations, blocks = zip(*first, strict=True)
        weights = [np.vstack(blocks), *map(as_array, self._later_weights())]
        biases = list(map(as_array, self._biases(torch.from_numpy(heard_weight).to(self.device))))
        weights[-1] = weights[-1] * calibration.weights[0]
        biases[-1] = calibration((biases[-1] + as_array(self.prior))[None])
        layers = (
            Linear(round_to_bfloat16(weight), bias.astype(np.float32))
            for weight, bias in zip(weights, biases, strict=True)
        )
        return Network((*operations, *layers), graph.head, graph.encoding)
