"""Every figure of one model on one set of labelled nodes, for each kind of head."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Classes, Head, Labels, Regression

from . import estimates
from .estimates import Estimate, Ranking, ratio, share
from .periods import Periods

TITLES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "macro_f1": "macro-F1",
    "flagged": "share flagged",
    "calibration_error": "calibration error",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "bias": "bias",
}
IN_LABEL_UNITS = ("rmse", "mae", "bias")
_LOWER_IS_BETTER = ("calibration_error", "rmse", "mae")
_NEITHER_IS_BETTER = ("flagged", "bias")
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


def measure(head: Head, logits: Array, y: Array, positive: int | None = None) -> Figures:
    """Answers are the head's own, threshold included. `positive` overrides its flagged class."""
    return _FIGURES[type(head)](head, logits, y, head.positive if positive is None else positive)


def rarer_class(y: Array) -> int:
    """Of two."""
    return int(y.mean() <= 0.5)


def _of_classes(head: Head, logits: Array, y: Array, positive: int | None) -> Figures:
    probabilities = head.transform(logits)
    predicted = head.decide(probabilities)
    measures, tables = {"accuracy": share(predicted == y)}, _confusion(predicted, y, head.width)
    if head.binary:
        positive = rarer_class(y) if positive is None else positive
        stated, truth = probabilities[:, [positive]], (y == positive)[:, None]
        tables["positives"] = int(truth.sum())
        if 0 < truth.sum() < len(y):
            # Logits keep the order of scores whose probabilities round to 1.
            ranking = Ranking.of(logits[:, [positive]] - logits[:, [1 - positive]], truth)
            measures["roc_auc"] = estimates.roc_auc(ranking, truth)
            measures["average_precision"] = estimates.average_precision(ranking, truth)
        measures |= flag_measures((predicted == positive)[:, None], truth)
    else:
        stated, truth = probabilities.max(axis=1, keepdims=True), (predicted == y)[:, None]
    measures["macro_f1"] = estimates.macro_f1(predicted, y, head.width)
    measures["calibration_error"], curve = _calibration(stated, truth)
    return Figures(len(y), measures, tables | curve)


def _of_labels(head: Head, logits: Array, y: Array, positive: int | None) -> Figures:
    """All but macro-F1 are over every pair of node and label."""
    probabilities, truth = head.transform(logits), y > 0
    given = head.decide(probabilities)
    error, curve = _calibration(probabilities, truth)
    measures = {
        "average_precision": estimates.average_precision(Ranking.of(logits, truth), truth),
        **flag_measures(given, truth),
        "macro_f1": estimates.macro_f1_of_labels(given, truth),
        "calibration_error": error,
    }
    return Figures(len(truth), measures, {"positives": int(truth.sum()), **curve})


def _of_numbers(head: Head, logits: Array, y: Array, positive: int | None) -> Figures:
    errors = head.decide(head.transform(logits)) - y
    squared, unexplained = ratio(errors**2), ratio(errors**2, (y - y.mean()) ** 2)
    rmse = math.sqrt(squared.value)
    measures = {
        "r2": Estimate(1 - unexplained.value if np.ptp(y) else 0.0, -unexplained.pulls),
        "rmse": Estimate(rmse, squared.pulls / (2 * rmse or 1)),
        "mae": ratio(np.abs(errors)),
        "bias": ratio(errors),
    }
    return Figures(len(y), measures)


_FIGURES: dict[type, Callable[[Head, Array, Array, int | None], Figures]] = {
    Classes: _of_classes,
    Labels: _of_labels,
    Regression: _of_numbers,
}


def flag_measures(flagged: Array, truth: Array) -> dict[str, Estimate]:
    """Both are `[nodes, labels]` of true and false."""
    hits, given, due = (cases.sum(axis=1) for cases in (flagged & truth, flagged, truth))
    return {
        "precision": share(hits, given),
        "recall": share(hits, due),
        "f1": share(2 * hits, given + due),
        "flagged": share(given, truth.shape[1]),
    }


def _calibration(stated: Array, truth: Array) -> tuple[Estimate, dict[str, Any]]:
    """The mean gap between stated probabilities and what happened, in bins (Guo et al. 2017).

    `calibration_noise` is the gap that chance alone would give a calibrated model.
    """
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
    sizes, said, was, variance = (
        np.bincount(bins.ravel(), None if weights is None else weights.ravel())
        for weights in (None, stated, truth, stated * (1 - stated))
    )
    gaps = ratio((np.sign(said - was)[bins] * (stated - truth)).mean(axis=1))
    error = Estimate(max(gaps.value, 0.0), gaps.pulls, len(truth))
    return error, {
        "calibration": [
            (float(said[n] / sizes[n]), float(was[n] / sizes[n]), int(sizes[n]))
            for n in np.flatnonzero(sizes)
        ],
        "calibration_noise": float(np.sqrt(2 / np.pi * variance).sum() / stated.size),
    }


def _confusion(predicted: Array, y: Array, classes: int) -> dict[str, Any]:
    """`[true class, predicted class]` counts; of very many classes, the largest."""
    counts = np.bincount(y * classes + predicted, minlength=classes**2).reshape(classes, -1)
    if classes <= _MOST_CLASSES_IN_CONFUSION:
        return {"confusion": counts.tolist()}
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES_IN_CONFUSION])
    return {"confusion": counts[kept][:, kept].tolist(), "confusion_classes": kept.tolist()}


def per_class(
    head: Head, logits: Array, y: Array, periods: Periods | None = None
) -> list[dict[str, Any]]:
    """For each class or label: its nodes, how many of them are `right`, precision and recall."""
    answers = head.decide(head.transform(logits))
    parts = periods.numbers == np.arange(periods.count)[:, None] if periods else [slice(None)]
    counts = [
        (head.counts(y[part]), head.counts(answers[part]), head.hits(answers[part], y[part]))
        for part in parts
    ]
    return [
        {"name": name} | _class_figures(*its).to_json()
        for name, its in zip(head.names, np.array(counts, np.int64).T, strict=True)
    ]


def _class_figures(nodes: Array, given: Array, right: Array) -> Figures:
    """Each is a count for each period."""

    def of(total: Array) -> Estimate:
        numbers = np.repeat(np.tile(np.arange(len(total)), 2), np.r_[right, total - right])
        periods = Periods(numbers, len(total)) if len(total) > 1 else None
        return replace(share(np.arange(total.sum()) < right.sum()), periods=periods)

    totals = {"precision": given, "recall": nodes}
    measures = {name: of(total) for name, total in totals.items() if total.any()}
    return Figures(int(nodes.sum()), measures, {"right": int(right.sum())})


def deciding_measure(head: Head, figures: Figures, y: Array, aimed: bool = False) -> str:
    """What models are compared by. `aimed` says that a threshold was chosen for an aim."""
    preferred = ["roc_auc"] * aimed + [head.measure(y)]
    return next((name for name in preferred if name in figures.measures), "accuracy")
