"""What a node's features alone say of its class."""

import numpy as np
import torch

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.teachers.inference import CHUNK_ROWS
from rkd.teachers.sparse import as_features

_MOST_FIT_ROWS = 30_000
_CPU = torch.device("cpu")
_FOLDS, _SOLVER_STEPS = 5, 10


def from_features_alone(x: Matrix, targets: Array) -> Array:
    """Ridge regression's out-of-fold estimate of `targets` `[nodes, classes]`, less their mean.

    No node's estimate has seen its own target, so this says what its features resemble elsewhere.
    Conjugate gradients solve every fold and class at once, a column each. scikit-learn's solvers
    read a sparse matrix once per column, which takes seven times as long on Photo.
    """
    count, classes = targets.shape
    rows = np.arange(0, count, -(-count // _MOST_FIT_ROWS))
    sample = x[rows]
    penalty = float(np.square(sample.data if is_sparse(x) else sample).sum()) / len(rows) + 1e-6
    forward = as_features(sample, _CPU)
    backward = as_features(sample.T.tocsr() if is_sparse(x) else sample.T, _CPU)
    fold_of = np.random.default_rng(0).integers(_FOLDS, size=count)
    used = torch.from_numpy(fold_of[rows, None] != np.arange(_FOLDS).repeat(classes))
    centred = torch.from_numpy(targets[rows] - targets.mean(axis=0))
    residual = backward @ (centred.repeat(1, _FOLDS) * used)
    weight, direction, size = torch.zeros_like(residual), residual, residual.square().sum(0)
    for _ in range(_SOLVER_STEPS):
        product = backward @ ((forward @ direction) * used) + penalty * direction
        step = size / ((direction * product).sum(0) + 1e-20)
        weight, residual, before = weight + step * direction, residual - step * product, size
        size = residual.square().sum(0)
        direction = residual + size / (before + 1e-20) * direction
    estimate = np.empty(targets.shape, np.float32)
    for fold, own in enumerate(weight.split(classes, dim=1)):
        held = np.flatnonzero(fold_of == fold)
        for part in np.array_split(held, 1 + len(held) // CHUNK_ROWS):
            estimate[part] = (as_features(x[part], _CPU) @ own).numpy()
    return estimate
