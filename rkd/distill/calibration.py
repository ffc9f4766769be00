"""Making a student's probabilities mean what they say."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from rkd.base.arrays import Array
from rkd.student.measures import WIDEST_TEMPERATURE

_BIAS_SPREAD = 0.25
"""The deviation of the normal prior on each class's bias: a few labels cannot move it far."""


@dataclass(frozen=True)
class Calibration:
    """Bias-corrected temperature scaling (Alexandari et al. 2020): `scale * logits + bias`."""

    scale: float
    bias: Array

    def __call__(self, logits: Array) -> Array:
        return np.asarray(self.scale * logits + self.bias, np.float32)


def calibrate(logits: Array, y: Array, class_weights: Array) -> Calibration:
    """Minimise the log loss of held-out `logits` `[nodes, classes]`, weighing nodes by class.

    `y` holds class numbers, or soft labels `[nodes, classes]`. One imagined mistake keeps a small,
    perfectly classified sample from claiming certainty.
    """
    count, classes = logits.shape
    targets = (y if y.ndim == 2 else y[:, None] == np.arange(classes)) * class_weights
    targets = targets * count / targets.sum() + 1 / logits.size

    def loss(values: Array) -> tuple[float, Array]:
        scale, bias = values[0], values[1:]
        log_probabilities = log_softmax(scale * logits.astype(np.float64) + bias, axis=1)
        excess = np.exp(log_probabilities) * targets.sum(axis=1, keepdims=True) - targets
        value = -(targets * log_probabilities).sum() + bias @ bias / (2 * _BIAS_SPREAD**2)
        return value, np.r_[(excess * logits).sum(), excess.sum(axis=0) + bias / _BIAS_SPREAD**2]

    bounds = [(1 / WIDEST_TEMPERATURE, WIDEST_TEMPERATURE), *[(None, None)] * classes]
    best = minimize(loss, np.eye(classes + 1)[0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(best[0]), best[1:])
