"""Whether a model knows anything about the labels at all."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, pdtrc
from scipy.stats import rankdata

from rkd.base.arrays import Array
from rkd.student.head import Classes, Head, Labels, Regression
from rkd.student.measures import accuracy

from .figures import Figures, measure

LUCK = 0.002
"""How often a model that knows nothing may pass: well inside one run in a hundred."""


def beats_chance(head: Head, logits: Array, y: Array, figures: Figures) -> bool:
    """Each test's noise is what a useless model would show, so a rare class is not flattered."""
    return _TESTS[type(head)](head, logits, y, figures)


def _knows_classes(head: Head, logits: Array, y: Array, figures: Figures) -> bool:
    luck = _of_ranks(figures) if head.binary else _of_classes(head, logits, y)
    if head.measure(y) == "accuracy":  # no class dominates
        return luck < LUCK and accuracy(logits, y) > _commonest_share(y)
    return luck < LUCK


def _knows_labels(head: Head, logits: Array, y: Array, figures: Figures) -> bool:
    # Knowing which labels are common is no skill, so the rival is told their true shares.
    shares = np.broadcast_to(head.logits_of(y.mean(axis=0)), y.shape)
    rival = measure(head, shares, y).measures["average_precision"]
    gain = figures.measures["average_precision"] - rival
    return gain.value > 0 and _of_correlation(head.activate(logits), y) < LUCK


def _knows_numbers(head: Head, logits: Array, y: Array, figures: Figures) -> bool:
    # In ranks, so that one huge label does not drown the evidence of all the others.
    luck = _of_correlation(rankdata(logits, axis=0), rankdata(y)[:, None])
    return figures.measures["r2"].value > 0 and luck < LUCK


_TESTS: dict[type, Callable[[Head, Array, Array, Figures], bool]] = {
    Classes: _knows_classes,
    Labels: _knows_labels,
    Regression: _knows_numbers,
}


def _commonest_share(y: Array) -> float:
    return float(np.bincount(y).max() / len(y))


def _of_ranks(figures: Figures) -> float:
    """The p-value of ROC AUC (Mann and Whitney 1947)."""
    if "roc_auc" not in figures.measures:
        return 1.0
    nodes, positives = figures.nodes, figures.tables["positives"]
    noise = np.sqrt((nodes + 1) / (12 * positives * (nodes - positives)))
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


def _of_correlation(predicted: Array, y: Array) -> float:
    """The p-value of the covariance of `[nodes, outputs]` predictions and labels."""
    products = ((predicted - predicted.mean(axis=0)) * (y - y.mean(axis=0))).sum(axis=1)
    noise = float(np.linalg.norm(products))
    return float(ndtr(-products.sum() / noise)) if noise else 1.0
