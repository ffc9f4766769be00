"""Scores of `[nodes, classes]` logits against class numbers.

Those that training calls every epoch are written out, because scikit-learn's checks of its input
cost over 50 times the arithmetic. A test holds them to scikit-learn's values.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rkd.base.arrays import Array

Measure: TypeAlias = Callable[[Array, Array], float]


def accuracy(logits: Array, y: Array) -> float:
    return float((logits.argmax(1) == y).mean())


def confusion(logits: Array, y: Array) -> Array:
    """`[true class, predicted class]` counts."""
    classes = logits.shape[1]
    return np.bincount(y * classes + logits.argmax(1), minlength=classes**2).reshape(classes, -1)


def macro_f1(logits: Array, y: Array) -> float:
    counts = confusion(logits, y)
    total = counts.sum(0) + counts.sum(1)
    return float((2 * counts.diagonal()[total > 0] / total[total > 0]).mean())


def roc_auc(logits: Array, y: Array) -> float:
    """For two classes: the chance that a positive node outranks a negative one."""
    margin = logits[:, 1] - logits[:, 0]
    negative, positive = np.sort(margin[y == 0]), margin[y == 1]
    if not len(negative) or not len(positive):
        return 0.5
    below = sum(np.searchsorted(negative, positive, side).mean() for side in ("left", "right"))
    return float(below / (2 * len(negative)))


def accuracy_and_f1(logits: Array, y: Array) -> float:
    return (accuracy(logits, y) + macro_f1(logits, y)) / 2


def r2(predicted: Array, targets: Array) -> float:
    from sklearn.metrics import r2_score

    return float(r2_score(targets, predicted))


def average_precision(logits: Array, targets: Array) -> float:
    """Over all pairs of node and label."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(targets.ravel(), logits.ravel()))


MEASURES: dict[str, Measure] = {
    "accuracy": accuracy,
    "roc_auc": roc_auc,
    "accuracy_and_f1": accuracy_and_f1,
    "r2": r2,
    "average_precision": average_precision,
}


def selection_measure(val_labels: Array, num_classes: int) -> str:
    """What chooses checkpoints: accuracy, unless always answering one class would do well."""
    largest = np.bincount(val_labels).max() / len(val_labels)
    if num_classes == 2:
        return "roc_auc" if largest > 0.6 else "accuracy"
    return "accuracy_and_f1" if largest > 0.4 else "accuracy"
