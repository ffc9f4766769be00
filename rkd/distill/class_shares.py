"""Correcting for labels that were not a random sample, such as equally many of each class."""

import numpy as np

from rkd.base.arrays import Array

_MOST_ROWS, _FEWEST_ROWS_A_CLASS, _EM_STEPS = 30_000, 50, 30
_NOISY_GAP, _CLEAR_GAP = 0.12, 0.22
"""Total variation between two sets of class shares. A small gap is as likely a teacher's bias."""
_STRONGEST_CORRECTION, _SMALLEST_FACTOR = 0.7, 0.1


def _shares(labels: Array, classes: int) -> Array:
    counts = np.bincount(labels, minlength=classes) + 1
    return np.asarray(counts / counts.sum())


def _mismatch(probabilities: Array, labelled: Array) -> float:
    """From 0 if the shares `labelled` could be those of `probabilities`, to 1 if clearly not."""
    if len(probabilities) < _FEWEST_ROWS_A_CLASS * len(labelled):
        return 0.0
    gap = np.abs(probabilities.mean(axis=0) - labelled).sum() / 2
    return float(np.interp(gap, [_NOISY_GAP, _CLEAR_GAP], [0, 1]))


def with_own_class_shares(probabilities: Array, labels: Array) -> Array:
    """Move unlabelled nodes' probabilities towards their own class shares, which EM finds.

    `labels` are those that the teacher learned (Saerens et al. 2002).
    """
    labelled = _shares(labels, probabilities.shape[1])
    mismatch = _mismatch(probabilities, labelled)
    if not mismatch or len(np.unique(labels)) < len(labelled):  # EM would inflate an absent class
        return probabilities
    sample, factors = probabilities[:: -(-len(probabilities) // _MOST_ROWS)], np.ones(len(labelled))
    for _ in range(_EM_STEPS):
        factors = (sample * factors / (sample @ factors)[:, None]).mean(axis=0) / labelled
    factors = factors.clip(_SMALLEST_FACTOR) ** (_STRONGEST_CORRECTION * mismatch)
    shifted = probabilities * factors.astype(np.float32)
    return np.asarray(shifted / shifted.sum(axis=1, keepdims=True))


def class_weights(probabilities: Array, labels: Array) -> Array:
    """What each class of `labels` must weigh to stand for nodes with these probabilities."""
    labelled = _shares(labels, probabilities.shape[1])
    if not (mismatch := _mismatch(probabilities, labelled)):
        return np.ones(len(labelled))
    return np.asarray((probabilities.mean(axis=0) / labelled) ** mismatch)
