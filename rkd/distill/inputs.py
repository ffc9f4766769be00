"""A row's own inputs: its scaled features, and each number's place among quantile bins."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse, to_dense
from rkd.data.graph import Graph
from rkd.student.encoding import DENSE_KINDS
from rkd.student.operations import Bins, Features
from rkd.student.scaling import Scaling, fit_scaling

_COARSE_BINS, _FEWEST_BINS, _BINS_IN_ALL = 24, 3, 384
_ROWS_A_BIN, _ROWS_A_FINE_BIN = 100, 150
_FINER_BY, _FINE_GAIN = 4, 6.0
"""Many rows of few numbers get fine bins too, if those are at least this many times finer."""
_SAMPLE_ROWS = 50_000
_ROW_LENGTH = 3.0
"""What a row of words is brought to. At length 1 it would learn far more slowly than numbers."""
_NARROW = 128
"""Rows of no more features are quicker to train on when they are dense."""


@dataclass(frozen=True)
class Inputs:
    """The first operations of the student. Training sees the features times `gain`."""

    features: Features
    bins: Bins | None
    gain: Array

    @classmethod
    def fitted(cls, graph: Graph, binned: bool) -> "Inputs":
        x, encoding = graph.x, graph.encoding
        gain = np.ones(x.shape[1], np.float32)
        if encoding is None:
            scaling, numbers = fit_scaling(x), np.arange(0 if is_sparse(x) else x.shape[1])
            if is_sparse(x):
                values = scaling.of_values(x.data, x.indices) if scaling else x.data
                gain *= _ROW_LENGTH / max(float(np.sqrt(values @ values / x.shape[0])), 1.0)
        else:
            scaling = _scaling_of(x, encoding.features_of(*DENSE_KINDS))
            gain[encoding.features_of("text")] = _ROW_LENGTH
            numbers = encoding.features_of("number")
            for column in encoding.columns:
                if column.kind == "time":  # its cycles are smooth already
                    numbers = np.r_[numbers, encoding.slices[column.name].start]
        # Fine bins would learn the training period by heart.
        bins = _fit_bins(x, numbers, fine=graph.times is None) if binned else None
        return cls(Features(x.shape[1], scaling), bins, gain)

    def without(self, features: Array) -> "Inputs":
        gain = self.gain.copy()
        gain[features] = 0
        return replace(self, gain=gain)

    def scaled(self, x: Matrix) -> Matrix:
        scaled = self.features.block(x, None)
        if is_sparse(scaled):
            values = scaled.data.astype(np.float32) * self.gain[scaled.indices]
            scaled = sp.csr_array((values, scaled.indices, scaled.indptr), scaled.shape)
            return to_dense(scaled) if x.shape[1] <= _NARROW else scaled
        return scaled if (self.gain == 1).all() else scaled * self.gain

    def places(self, x: Matrix) -> Array:
        """`[rows, binned numbers]`, as `Bins.places` gives them."""
        places = self.bins.places(x) if self.bins else np.empty((x.shape[0], 0))
        return places.astype(np.float32)

    @cached_property
    def basis(self) -> Csr:
        """`[knots, learned weights]`: training learns the knots' weights through it."""
        assert self.bins is not None
        blocks = zip(self.gain[self.bins.features], np.diff(self.bins.starts), strict=True)
        basis = sp.block_diag([sp.csr_array(gain * _basis_of(knots)) for gain, knots in blocks])
        return sp.csr_array(basis, dtype=np.float32)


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
