"""Whether a model knows anything about the labels at all."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, pdtrc
from scipy.stats import rankdata

from rkd.base.arrays import Array
from rkd.student.head import Classes, Head, Labels, Regression

from .estimates import effective
from .figures import Figures, measure
from .stakes import NO_STAKES, Stakes, as_weighed

LUCK = 0.002
"""How often a model that knows nothing may pass: well inside one run in a hundred."""


def beats_chance(
    head: Head, logits: Array, y: Array, figures: Figures, stakes: Stakes = NO_STAKES
) -> bool:
    """Each test's noise is what a useless model would show, so a rare class is not flattered."""
    return _TESTS[type(head)](head, logits, y, figures, stakes.counts(len(y)))


def _knows_classes(head: Head, logits: Array, y: Array, figures: Figures, weights: Array) -> bool:
    luck = _of_ranks(figures, y, weights) if head.binary else _of_classes(head, logits, y)
    sizes = np.bincount(y, weights)
    if head.measure(y) == "accuracy" == head.measure(as_weighed(y, weights)):  # no class dominates
        return bool(luck < LUCK and weights @ (logits.argmax(axis=1) == y) > sizes.max())
    return luck < LUCK


def _knows_labels(head: Head, logits: Array, y: Array, figures: Figures, weights: Array) -> bool:
    # Knowing which labels are common is no skill, so the rival is told their true shares.
    shares = np.broadcast_to(head.logits_of(np.average(y, 0, weights).clip(0, 1)), y.shape)
    rival = measure(head, shares, y, Stakes(weights)).measures["average_precision"]
    gain = figures.measures["average_precision"] - rival
    return gain.value > 0 and _of_correlation(head.activate(logits), y, weights) < LUCK


def _knows_numbers(head: Head, logits: Array, y: Array, figures: Figures, weights: Array) -> bool:
    # In ranks, so that one huge label does not drown the evidence of all the others.
    luck = _of_correlation(rankdata(logits, axis=0), rankdata(y)[:, None], weights)
    return figures.measures["r2"].value > 0 and luck < LUCK


_TESTS: dict[type, Callable[[Head, Array, Array, Figures, Array], bool]] = {
    Classes: _knows_classes,
    Labels: _knows_labels,
    Regression: _knows_numbers,
}


def _of_ranks(figures: Figures, y: Array, weights: Array) -> float:
    """The p-value of ROC AUC (Mann and Whitney 1947)."""
    if "roc_auc" not in figures.measures:
        return 1.0
    first, second = (effective(weights[y == place]) for place in (0, 1))
    noise = np.sqrt((first + second + 1) / (12 * first * second))
    auc = figures.measures["roc_auc"]
    if auc.periods:  # it may have ranked a few days well by luck
        noise = max(noise, auc.error)
    return float(ndtr((0.5 - auc.value) / noise))


def _of_classes(head: Head, logits: Array, y: Array) -> float:
    """The p-value of the right answers outside the commonest class, were answers shuffled."""
    predicted = logits.argmax(axis=1)
    due, given = (np.bincount(of, minlength=head.width) for of in (y, predicted))
    others = np.arange(head.width) != due.argmax()
    right = np.count_nonzero((predicted == y) & others[y])
    return float(pdtrc(right - 1, due[others] @ given[others] / len(y))) if right else 1.0


def _of_correlation(predicted: Array, y: Array, weights: Array) -> float:
    """The p-value of the covariance of `[nodes, outputs]` predictions and labels."""
    first, second = (values - np.average(values, 0, weights) for values in (predicted, y))
    products = weights * (first * second).sum(axis=1)
    noise = float(np.linalg.norm(products))
    return float(ndtr(-products.sum() / noise)) if noise else 1.0
