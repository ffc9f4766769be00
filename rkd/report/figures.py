"""Every figure of one model on one set of labelled nodes, for each kind of head."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Classes, Head, Labels, Regression

from . import estimates
from .estimates import Estimate, Ranking, effective, ratio, share, total
from .periods import Periods
from .stakes import NO_STAKES, Stakes

TITLES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "macro_f1": "macro-F1",
    "false_positive_rate": "false-positive rate",
    "flagged": "share flagged",
    "alerts_a_day": "alerts a day",
    "saved": "money saved",
    "calibration_error": "calibration error",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "bias": "bias",
}
AMOUNTS = ("rmse", "mae", "bias", "alerts_a_day", "saved")
"""The measures that are no shares."""
_LOWER_IS_BETTER = ("false_positive_rate", "calibration_error", "rmse", "mae")
_NEITHER_IS_BETTER = ("flagged", "alerts_a_day", "bias")
_CALIBRATION_BINS = 10
_MOST_CLASSES_IN_CONFUSION = 100


@dataclass(frozen=True)
class Figures:
    """`measures` are named as in `TITLES`; `tables` are counts and curves, ready for JSON."""

    nodes: int
    measures: dict[str, Estimate]
    tables: dict[str, Any] = field(default_factory=dict)

    def by(self, periods: Periods | None) -> "Figures":
        """With intervals that resample the nodes' `periods`, if they have any."""
        measures = {name: replace(one, periods=periods) for name, one in self.measures.items()}
        return replace(self, measures=measures)

    def brief(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            **{name: one.value for name, one in self.measures.items()},
            "intervals": {name: one.interval() for name, one in self.measures.items()},
        }

    def to_json(self) -> dict[str, Any]:
        return self.brief() | self.tables

    def against(self, other: "Figures") -> dict[str, Any]:
        """For each measure, this minus the other on the same nodes, and whether that is a gain."""
        compared = {}
        for name, own in self.measures.items():
            if name in other.measures and name not in _NEITHER_IS_BETTER:
                difference = own - other.measures[name]
                low, high = difference.interval()
                gain = ((low > 0) - (high < 0)) * (-1 if name in _LOWER_IS_BETTER else 1)
                compared[name] = {
                    "difference": difference.value,
                    "interval": [low, high],
                    "result": {1: "better", 0: "cannot tell", -1: "worse"}[gain],
                }
        return compared


def measure(
    head: Head, logits: Array, y: Array, stakes: Stakes = NO_STAKES, positive: int | None = None
) -> Figures:
    """Answers are the head's own, threshold included. `positive` overrides its flagged class."""
    positive = head.positive if positive is None else positive
    figures = _FIGURES[type(head)](head, logits, y, stakes, positive)
    if stakes.weights is None:
        return figures
    return replace(figures, tables=figures.tables | {"weight": float(stakes.weights.sum())})


def rarer_class(y: Array) -> int:
    """Of two."""
    return int(y.mean() <= 0.5)


def _of_classes(
    head: Head, logits: Array, y: Array, stakes: Stakes, positive: int | None
) -> Figures:
    probabilities, weights = head.transform(logits), stakes.counts(len(y))
    predicted = head.decide(probabilities)
    measures = {"accuracy": share(predicted == y, 1, weights)}
    tables = _confusion(predicted, y, head.width, stakes.weights)
    if head.binary:
        positive = rarer_class(y) if positive is None else positive
        stated, truth = probabilities[:, [positive]], (y == positive)[:, None]
        tables["positives"] = int(truth.sum())
        if 0 < truth.sum() < len(y):
            # Logits keep the order of scores whose probabilities round to 1.
            ranking = Ranking.of(logits[:, [positive]] - logits[:, [1 - positive]], truth, weights)
            measures["roc_auc"] = estimates.roc_auc(ranking, truth, weights)
            measures["average_precision"] = estimates.average_precision(ranking, truth, weights)
        flags = flag_figures((predicted == positive)[:, None], truth, stakes)
        measures, tables = measures | flags.measures, tables | flags.tables
    else:
        stated, truth = probabilities.max(axis=1, keepdims=True), (predicted == y)[:, None]
    measures["macro_f1"] = estimates.macro_f1(predicted, y, head.width, weights)
    measures["calibration_error"], curve = _calibration(stated, truth, weights)
    return Figures(len(y), measures, tables | curve)


def _of_labels(
    head: Head, logits: Array, y: Array, stakes: Stakes, positive: int | None
) -> Figures:
    """All but macro-F1 are over every pair of node and label."""
    probabilities, truth, weights = head.transform(logits), y > 0, stakes.counts(len(y))
    given, ranking = head.decide(probabilities), Ranking.of(logits, truth, weights)
    error, curve = _calibration(probabilities, truth, weights)
    measures = {
        "average_precision": estimates.average_precision(ranking, truth, weights),
        **flag_figures(given, truth, stakes).measures,
        "macro_f1": estimates.macro_f1_of_labels(given, truth, weights),
        "calibration_error": error,
    }
    return Figures(len(truth), measures, {"positives": int(truth.sum()), **curve})


def _of_numbers(
    head: Head, logits: Array, y: Array, stakes: Stakes, positive: int | None
) -> Figures:
    errors, weights = head.decide(head.transform(logits)) - y, stakes.counts(len(y))
    squared = ratio(errors**2, 1, weights)
    unexplained = ratio(errors**2, (y - np.average(y, weights=weights)) ** 2, weights)
    rmse = math.sqrt(squared.value)
    measures = {
        "r2": Estimate(1 - unexplained.value if np.ptp(y) else 0.0, -unexplained.pulls),
        "rmse": Estimate(rmse, squared.pulls / (2 * rmse or 1)),
        "mae": ratio(np.abs(errors), 1, weights),
        "bias": ratio(errors, 1, weights),
    }
    return Figures(len(y), measures)


_FIGURES: dict[type, Callable[[Head, Array, Array, Stakes, int | None], Figures]] = {
    Classes: _of_classes,
    Labels: _of_labels,
    Regression: _of_numbers,
}


def flag_figures(flagged: Array, truth: Array, stakes: Stakes) -> Figures:
    """Both are `[nodes, labels]` of true and false."""
    hits, given, due = (cases.sum(axis=1) for cases in (flagged & truth, flagged, truth))
    labels, weights, tables = truth.shape[1], stakes.counts(len(truth)), {}
    measures = {
        "precision": share(hits, given, weights),
        "recall": share(hits, due, weights),
        "f1": share(2 * hits, given + due, weights),
        "false_positive_rate": share(given - hits, labels - due, weights),
        "flagged": share(given, labels, weights),
    }
    if stakes.rows_a_day is not None:
        measures["alerts_a_day"] = ratio(stakes.rows_a_day * given, 1, weights)
    if stakes.losses is not None:
        losses = stakes.prevented(truth[:, 0])
        measures["saved"] = total(given * stakes.gains(truth[:, 0]))
        sums = {"losses": losses.sum(), "prevented": given @ losses, "reviews": given @ weights}
        tables = {name: float(value) for name, value in sums.items()}
    return Figures(len(truth), measures, tables)


def _calibration(stated: Array, truth: Array, weights: Array) -> tuple[Estimate, dict[str, Any]]:
    """The mean gap between stated probabilities and what happened, in bins (Guo et al. 2017).

    `calibration_noise` is the gap that chance alone would give a calibrated model.
    """
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
    # Weights may follow the labels, and a probability then does not say how much its case varies.
    varies = (stated - truth) ** 2 if np.ptp(weights) else stated * (1 - stated)
    each = np.broadcast_to(weights[:, None] / weights.mean(), stated.shape)
    counts = np.bincount(bins.ravel())
    sizes, said, was, variance = (
        np.bincount(bins.ravel(), (each * values).ravel())
        for values in (1, stated, truth, each * varies)
    )
    gaps = ratio((np.sign(said - was)[bins] * (stated - truth)).mean(axis=1), 1, weights)
    error = Estimate(max(gaps.value, 0.0), gaps.pulls, effective(weights))
    return error, {
        "calibration": [
            (float(said[n] / sizes[n]), float(was[n] / sizes[n]), int(counts[n]))
            for n in np.flatnonzero(sizes)
        ],
        "calibration_noise": float(np.sqrt(2 / np.pi * variance).sum() / stated.size),
    }


def _confusion(predicted: Array, y: Array, classes: int, weights: Array | None) -> dict[str, Any]:
    """`[true class, predicted class]` counts or weights; of very many classes, the largest."""
    counts = np.bincount(y * classes + predicted, weights, classes**2).reshape(classes, -1)
    if classes <= _MOST_CLASSES_IN_CONFUSION:
        return {"confusion": counts.tolist()}
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES_IN_CONFUSION])
    return {"confusion": counts[kept][:, kept].tolist(), "confusion_classes": kept.tolist()}


def per_class(
    head: Head, logits: Array, y: Array, periods: Periods | None = None, stakes: Stakes = NO_STAKES
) -> list[dict[str, Any]]:
    """For each class or label: its nodes, how many of them are `right`, precision and recall."""
    answers, weights = head.decide(head.transform(logits)), stakes.counts(len(y))

    def among(nodes: Array, right: Array) -> Estimate:
        own = replace(periods, numbers=periods.numbers[nodes]) if periods else None
        return replace(share(right[nodes], 1, weights[nodes]), periods=own)

    def figures(place: int) -> Figures:
        due, given = head.having(y, place), head.having(answers, place)
        cases = {"precision": (np.flatnonzero(given), due), "recall": (np.flatnonzero(due), given)}
        measures = {name: among(*pair) for name, pair in cases.items() if len(pair[0])}
        nodes = cases["recall"][0]
        return Figures(len(nodes), measures, {"right": int(given[nodes].sum())})

    return [{"name": name} | figures(place).to_json() for place, name in enumerate(head.names)]


def deciding_measure(head: Head, figures: Figures, y: Array, aimed: bool = False) -> str:
    """What models are compared by. `aimed` says that a threshold was chosen for an aim."""
    preferred = ["roc_auc"] * aimed + [head.measure(y)]
    return next((name for name in preferred if name in figures.measures), "accuracy")
