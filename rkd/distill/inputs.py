"""A row's own inputs: scaled features, and each number coded over quantile bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from rkd.base.arrays import Array, Matrix, is_sparse, to_dense
from rkd.data.graph import Graph
from rkd.student.encoding import DENSE_KINDS
from rkd.student.operations import Bins, Features
from rkd.student.scaling import Scaling, fit_scaling

_COARSE_BINS, _FEWEST_BINS, _BINS_IN_ALL = 24, 3, 384
_ROWS_A_BIN, _ROWS_A_FINE_BIN = 100, 150
_FINER_BY, _FINE_GAIN = 4, 6.0
"""Many rows of few numbers get fine bins too, if those are at least this many times finer."""
_SAMPLE_ROWS = 50_000
_TEXT_GAIN = 3.0
"""A text's features have length 1 in all, and would learn far more slowly than the others."""


@dataclass(frozen=True)
class Inputs:
    """Training sees features times `gain`, and bins in the form of `filled`."""

    features: Features
    bins: Bins | None
    gain: Array

    @classmethod
    def fitted(cls, graph: Graph) -> "Inputs":
        x, encoding = graph.x, graph.encoding
        # Fine bins would learn the training period by heart.
        gain, fine = np.ones(x.shape[1], np.float32), graph.times is None
        if encoding is None:
            numbers = np.arange(0 if is_sparse(x) else x.shape[1])
            return cls(Features(x.shape[1], fit_scaling(x)), _fit_bins(x, numbers, fine), gain)
        gain[encoding.features_of("text")] = _TEXT_GAIN
        numbers = encoding.features_of("number")
        for column in encoding.columns:
            if column.kind == "time":  # its cycles are smooth already
                numbers = np.r_[numbers, encoding.slices[column.name].start]
        scaling = _scaling_of(x, encoding.features_of(*DENSE_KINDS))
        return cls(Features(x.shape[1], scaling), _fit_bins(x, numbers, fine), gain)

    def scaled(self, x: Matrix) -> Matrix:
        scaled = self.features.block(x, None)
        if not is_sparse(scaled):
            return scaled * self.gain
        scaled = scaled.astype(np.float32)
        scaled.data *= self.gain[scaled.indices]
        return scaled

    @cached_property
    def _basis(self) -> Array:
        """`[knots, inputs]`: the inputs that training sees, at each knot."""
        assert self.bins is not None
        blocks = map(_basis_of, np.diff(self.bins.starts))
        gains = self.gain[self.bins.features]
        return np.asarray(
            block_diag(*(g * b for g, b in zip(gains, blocks, strict=True))), np.float32
        )

    def filled(self, x: Matrix) -> Array:
        """`[rows, inputs]`."""
        if self.bins is None:
            return np.zeros((x.shape[0], 0), np.float32)
        return np.asarray(self.bins.block(x) @ self._basis)

    def by_knot(self, weight: Array) -> Array:
        """A weight for `filled` as the weight for `Bins` that gives the same product."""
        return np.asarray(self._basis @ weight)


def _basis_of(knots: int) -> Array:
    """How much of each coarse bin lies below a knot, less the usual amount; then any finer knots.

    Neighbouring values share most of the former, so what is learned from them is smooth.
    """
    edges = np.linspace(0, knots - 1, min(knots, _COARSE_BINS + 1))
    coarse = ((np.arange(knots)[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1)
    fine = [_FINE_GAIN * np.eye(knots)] if knots > len(edges) else []
    return np.hstack([coarse - coarse.mean(axis=0), *fine])


def _scaling_of(x: Matrix, features: Array) -> Scaling | None:
    """Of these features alone."""
    if not len(features) or not (part := fit_scaling(x[:, features])):
        return None
    whole = np.zeros((3, x.shape[1]), np.float32)
    whole[2] = 1
    whole[:, features] = part.gain, part.center, part.scale
    return Scaling(*whole)


def _fit_bins(x: Matrix, numbers: Array, fine: bool) -> Bins | None:
    supported = min(_COARSE_BINS, max(4, x.shape[0] // _ROWS_A_BIN))
    count = min(supported, _BINS_IN_ALL // max(len(numbers), 1))
    finest = min(x.shape[0] // _ROWS_A_FINE_BIN, _BINS_IN_ALL // max(len(numbers), 1))
    count = finest if fine and finest >= _FINER_BY * _COARSE_BINS else count
    if count < _FEWEST_BINS or not len(numbers):
        return None
    sample = to_dense(x[:: -(-x.shape[0] // _SAMPLE_ROWS)][:, numbers])
    # The outer knots stop short of the extremes, which would flatten the last bins.
    places = np.linspace(0, 1, count + 1).clip(0.002, 0.998)
    knots = [
        np.unique(column) for column in np.quantile(sample, places, axis=0, method="nearest").T
    ]
    kept = [n for n, column in enumerate(knots) if len(column) > 2]
    if not kept:
        return None
    starts = np.cumsum([0, *(len(knots[n]) for n in kept)], dtype=np.int32)
    return Bins(numbers[kept].astype(np.int32), starts, np.concatenate([knots[n] for n in kept]))
