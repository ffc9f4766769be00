"""Measures that know their own noise, so that each has an interval and any two can be paired.

A measure is linearised around the nodes at hand (the infinitesimal jackknife, Jaeckel 1972): a
node's `pull` is how far the measure would move if that node counted twice, and the variance is
the sum of the squared pulls. For ROC AUC this is the method of DeLong et al. (1988). It agrees
with a bootstrap at the cost of one pass, and draws no random numbers. Where nodes have
times, the pulls of each period are added up first.

`weights` are `[nodes]` and above 0. A heavy node pulls harder, but is still one piece of evidence.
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


def effective(weights: Array, cases: Array | float = 1.0) -> float:
    """How many equal cases would tell as much as these `cases` of each node (Kish 1965)."""
    relative = weights / (weights.max(initial=0) or 1)
    return float((relative * cases).sum() ** 2 / ((relative**2 * cases).sum() or 1))


def total(values: Array) -> Estimate:
    """The sum over the nodes."""
    return Estimate(float(values.sum()), values - values.mean())


def ratio(above: Array, below: Array | float, weights: Array) -> Estimate:
    """sum(above) / sum(below) over the nodes, or 0 if nothing is below."""
    above, below = weights * above, weights * below
    whole = float(below.sum()) or math.inf
    value = float(above.sum()) / whole
    return Estimate(value, (above - value * below) / whole)


def share(above: Array, below: Array | float, weights: Array) -> Estimate:
    """A `ratio` from 0 to 1."""
    found = ratio(above, below, weights)
    return Estimate(found.value, found.pulls, effective(weights, below))


@dataclass(frozen=True)
class Ranking:
    """Scores sorted from the highest down, with equal scores as one step.

    `step` is each case's step. The others are `[steps]`: the step's score, and the weight of
    the cases, and of the positive cases, that score at least that.
    """

    step: Array
    scores: Array
    flagged: Array
    hits: Array

    @classmethod
    def of(cls, scores: Array, truth: Array, weights: Array) -> "Ranking":
        """`scores` and `truth` are `[nodes, labels]`."""
        values, step = np.unique(-scores.ravel(), return_inverse=True)
        each = np.repeat(weights, scores.shape[1])
        flagged, hits = (np.bincount(step, own).cumsum() for own in (each, each * truth.ravel()))
        return cls(step.reshape(scores.shape), -values, flagged, hits)

    def summed(self, values: Array | None = None) -> Array:
        """`[steps]`: the sum of the cases' `values`, or else their number, down to each step."""
        return np.bincount(self.step.ravel(), None if values is None else values.ravel()).cumsum()

    @property
    def positives(self) -> float:
        return float(self.hits[-1])

    @property
    def precision(self) -> Array:
        return np.asarray(self.hits / self.flagged)

    @property
    def recall(self) -> Array:
        return self.hits / (self.positives or 1)

    @property
    def f1(self) -> Array:
        return np.asarray(2 * self.hits / (self.flagged + self.positives))


def roc_auc(ranking: Ranking, truth: Array, weights: Array) -> Estimate:
    """The chance that a positive node outranks a negative one. `truth` is `[nodes, 1]`, mixed."""

    def share_above(counts: Array) -> Array:
        return np.asarray((counts - np.diff(counts, prepend=0) / 2) / counts[-1])[ranking.step]

    positive = truth[:, 0]
    hits, misses = ranking.hits, ranking.summed(weights * ~positive)
    wins = np.where(truth, 1 - share_above(misses), share_above(hits))[:, 0]
    value = float(np.average(wins[positive], weights=weights[positive]))
    pulls = weights * (wins - value) / np.where(positive, hits[-1], misses[-1])
    return Estimate(value, pulls, min(effective(weights, positive), effective(weights, ~positive)))


def average_precision(ranking: Ranking, truth: Array, weights: Array) -> Estimate:
    """The mean precision at each positive case's score. `truth` is `[nodes, labels]`."""

    def from_here_down(values: Array) -> Array:
        return np.asarray(values[::-1].cumsum()[::-1][ranking.step])

    positives, precision = ranking.positives or 1, ranking.precision
    gained = np.diff(ranking.hits, prepend=0)
    value = min(1.0, float(gained @ precision) / positives)
    reach = gained / ranking.flagged
    pulls = truth * (precision[ranking.step] - value + from_here_down(reach))
    pulls -= from_here_down(reach * precision)
    cases = effective(weights, truth.sum(axis=1))
    return Estimate(value, weights * pulls.sum(axis=1) / positives, cases)


def macro_f1(predicted: Array, y: Array, classes: int, weights: Array) -> Estimate:
    """The mean F1 of the classes that occur or are predicted."""
    right = predicted == y
    sizes = np.bincount(y, weights, classes) + np.bincount(predicted, weights, classes)
    present, sizes = np.count_nonzero(sizes), np.where(sizes, sizes, 1)
    f1 = 2 * np.bincount(y, weights * right, classes) / sizes
    pulls = (2 * right - f1[y]) / sizes[y] - f1[predicted] / sizes[predicted]
    return Estimate(float(f1.sum() / present), weights * pulls / present, effective(weights))


def macro_f1_of_labels(given: Array, truth: Array, weights: Array) -> Estimate:
    """`macro_f1` for `[nodes, labels]` of true and false."""
    counted, right = given.astype(np.int8) + truth, 2 * (given & truth).astype(np.int8)
    sizes = weights @ counted
    present, sizes = int(np.count_nonzero(sizes)) or 1, np.where(sizes, sizes, 1)
    f1 = weights @ right / sizes
    pulls = right @ (1 / sizes) - counted @ (f1 / sizes)
    return Estimate(float(f1.sum() / present), weights * pulls / present, effective(weights))
