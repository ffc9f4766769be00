"""The data behind the page's curves: the choice of thresholds, and a regression's residuals."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Head

from .estimates import Ranking
from .figures import flag_figures
from .periods import Periods
from .stakes import Stakes
from .threshold import LIKELIEST, Aim

_CURVE_POINTS = 100
_LISTED_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
_RESIDUAL_GROUPS = 20
_FEWEST_IN_A_GROUP = 10
_HISTOGRAM_BARS = 31
_ERROR_PERCENTILES = (50, 90, 99)


def operating_point(
    head: Head, aim: Aim | None, logits: Array, y: Array, periods: Periods | None, stakes: Stakes
) -> dict[str, Any] | None:
    """The saved threshold among others. With several labels, a listed one is for them all."""
    if not (cases := head.flag_cases(logits, y)):
        return None
    probabilities, truth = cases
    ranking = Ranking.of(probabilities, truth, stakes.counts(len(y)))

    def steps_at(recalls: Any) -> Array:
        steps = np.searchsorted(ranking.recall, recalls)
        return np.unique(steps.clip(max=len(ranking.scores) - 1))

    listed = {float(f"{score:.3g}") for score in ranking.scores[steps_at(_LISTED_RECALLS)]}
    if head.positive is not None:
        listed.add(head.threshold or 0.0)
    point = {"aim": str(aim) if aim else None, **head.reported_thresholds()}
    table = [
        {"threshold": threshold}
        | flag_figures(probabilities >= np.float32(threshold), truth, stakes).by(periods).to_json()
        for threshold in sorted(listed | {LIKELIEST}, reverse=True)
    ]
    steps = steps_at(np.linspace(0, 1, _CURVE_POINTS + 1)[1:])
    curve = np.c_[ranking.recall[steps], ranking.precision[steps]].round(4).tolist()
    base_rate = float(ranking.precision[-1])
    return point | {"base_rate": base_rate, "curve": curve, "table": table}


def residuals(predicted: Array, y: Array, stakes: Stakes) -> dict[str, Any]:
    """Label minus prediction, in the label's units. Groups keep any one label out of the report."""
    errors, weights = y - predicted, stakes.counts(len(y))

    def group(nodes: Array) -> dict[str, float]:
        means = np.average([predicted[nodes], y[nodes]], 1, weights[nodes])
        ends = _percentiles(errors[nodes], (10, 90), weights[nodes])
        return dict(
            zip(("prediction", "label", "low", "high"), np.r_[means, ends].tolist(), strict=True)
        )

    count = int(np.clip(len(y) // _FEWEST_IN_A_GROUP, 1, _RESIDUAL_GROUPS))
    groups = list(map(group, np.array_split(np.argsort(predicted), count)))
    sizes = _percentiles(np.abs(errors), _ERROR_PERCENTILES, weights)
    reach = float(sizes[-1]) or 1.0
    counts, edges = np.histogram(errors, _HISTOGRAM_BARS, (-reach, reach), weights=stakes.weights)
    return {
        "groups": groups,
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
        "within": dict(zip(map(str, _ERROR_PERCENTILES), sizes.tolist(), strict=True)),
    }


def _percentiles(values: Array, ranks: tuple[int, ...], weights: Array) -> Array:
    return np.percentile(values, ranks, method="inverted_cdf", weights=weights)
