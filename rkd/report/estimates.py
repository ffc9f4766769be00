"""Measures that know their own noise, so that each has an interval and any two can be paired.

A measure is linearised around the nodes at hand (the infinitesimal jackknife, Jaeckel 1972): a
node's `pull` is how far the measure would move if that node counted twice, and the variance is
the sum of the squared pulls. For ROC AUC this is the method of DeLong et al. (1988). It agrees
with a bootstrap at the cost of one pass, and draws no random numbers. Where nodes have
times, the pulls of each period are added up first.
"""

import math
from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array

from .periods import Periods

Z_95 = 1.96
"""Standard errors either side of an estimate that hold the truth 95 times in 100."""


@dataclass(frozen=True)
class Estimate:
    """`pulls` is `[nodes]`. A measure from 0 to 1 has `cases`: how many things it is a share of."""

    value: float
    pulls: Array
    cases: float | None = None
    periods: Periods | None = None

    @property
    def error(self) -> float:
        """Periods never make it smaller: a few of them may agree by luck."""
        of_periods = self.periods.reach(self.pulls) / Z_95 if self.periods else 0.0
        return max(float(np.linalg.norm(self.pulls)), of_periods)

    def interval(self) -> list[float]:
        """95%. A share gets Wilson's (1927), which stays wide when few cases were all right."""
        value, error = self.value, self.error
        if self.cases is None:
            return [value - Z_95 * error, value + Z_95 * error]
        spread = max(value * (1 - value), 0.0)
        cases = spread / error**2 if min(spread, error) > 1e-12 else self.cases
        if not cases:
            return [0.0, 1.0]
        prior = Z_95**2 / cases
        center, half = value + prior / 2, math.sqrt(prior * (spread + prior / 4))
        return [
            min(value, max(0.0, (center - half) / (1 + prior))),
            max(value, min(1.0, (center + half) / (1 + prior))),
        ]

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference of two measures of the same nodes."""
        return Estimate(self.value - other.value, self.pulls - other.pulls, None, self.periods)


def ratio(above: Array, below: Array | float = 1.0) -> Estimate:
    """sum(above) / sum(below) over the nodes, or 0 if nothing is below."""
    below = np.broadcast_to(below, above.shape)
    total = float(below.sum(dtype=np.float64)) or math.inf
    value = float(above.sum(dtype=np.float64)) / total
    return Estimate(value, (above - value * below) / total)


def share(above: Array, below: Array | float = 1.0) -> Estimate:
    """A `ratio` from 0 to 1."""
    found = ratio(above, below)
    return Estimate(found.value, found.pulls, float(np.broadcast_to(below, above.shape).sum()))


@dataclass(frozen=True)
class Ranking:
    """Scores sorted from the highest down, with equal scores as one step.

    `step` is each case's step. The others are `[steps]`: the step's score, and how many cases
    and how many positive cases score at least that.
    """

    step: Array
    scores: Array
    flagged: Array
    hits: Array

    @classmethod
    def of(cls, scores: Array, truth: Array) -> "Ranking":
        values, step = np.unique(-scores.ravel(), return_inverse=True)
        hits = np.bincount(step, truth.ravel()).cumsum()
        return cls(step.reshape(scores.shape), -values, np.bincount(step).cumsum(), hits)

    @property
    def positives(self) -> float:
        return float(self.hits[-1])

    @property
    def precision(self) -> Array:
        return np.asarray(self.hits / self.flagged)

    @property
    def recall(self) -> Array:
        return self.hits / max(self.positives, 1)

    @property
    def f1(self) -> Array:
        return np.asarray(2 * self.hits / (self.flagged + self.positives))


def roc_auc(ranking: Ranking, truth: Array) -> Estimate:
    """The chance that a positive node outranks a negative one. `truth` is `[nodes, 1]`, mixed."""

    def share_above(counts: Array) -> Array:
        return np.asarray((counts - np.diff(counts, prepend=0) / 2) / counts[-1])[ranking.step]

    positives, negatives = ranking.positives, len(truth) - ranking.positives
    wins = np.where(
        truth, 1 - share_above(ranking.flagged - ranking.hits), share_above(ranking.hits)
    )
    value = float(wins[truth].mean())
    pulls = (wins - value) / np.where(truth, positives, negatives)
    return Estimate(value, pulls[:, 0], min(positives, negatives))


def average_precision(ranking: Ranking, truth: Array) -> Estimate:
    """The mean precision at each positive case's score. `truth` is `[nodes, labels]`."""

    def from_here_down(values: Array) -> Array:
        return np.asarray(values[::-1].cumsum()[::-1][ranking.step])

    positives, precision = max(ranking.positives, 1), ranking.precision
    gained = np.diff(ranking.hits, prepend=0)
    value = min(1.0, float(gained @ precision) / positives)
    reach = gained / ranking.flagged
    pulls = truth * (precision[ranking.step] - value + from_here_down(reach))
    pulls -= from_here_down(reach * precision)
    return Estimate(value, pulls.sum(axis=1) / positives, ranking.positives)


def macro_f1(predicted: Array, y: Array, classes: int) -> Estimate:
    """The mean F1 of the classes that occur or are predicted."""
    right = predicted == y
    sizes = np.bincount(y, minlength=classes) + np.bincount(predicted, minlength=classes)
    present, sizes = np.count_nonzero(sizes), np.maximum(sizes, 1)
    f1 = 2 * np.bincount(y[right], minlength=classes) / sizes
    pulls = (2 * right - f1[y]) / sizes[y] - f1[predicted] / sizes[predicted]
    return Estimate(float(f1.sum() / present), pulls / present, len(y))


def macro_f1_of_labels(given: Array, truth: Array) -> Estimate:
    """`macro_f1` for `[nodes, labels]` of true and false."""
    counted, right = given.astype(np.int8) + truth, 2 * (given & truth).astype(np.int8)
    sizes = counted.sum(axis=0)
    present, sizes = max(np.count_nonzero(sizes), 1), np.maximum(sizes, 1)
    f1 = right.sum(axis=0) / sizes
    pulls = right @ (1 / sizes) - counted @ (f1 / sizes)
    return Estimate(float(f1.sum() / present), pulls / present, len(truth))
