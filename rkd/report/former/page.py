"""`report.html`: one page with no script and no outside resource. Jinja escapes users' text."""

from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from .verdict import MODELS, describe_nodes, headline_nodes

_MOST_CLASSES_SHOWN = 20
_COLUMNS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "calibration_error": "Calibration error",
}


@dataclass(frozen=True)
class Chart:
    """Lines in a unit square, drawn by the template: a plotting library is slow to import."""

    title: str
    x_label: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    lines: dict[str, list[tuple[float, float]]]


def _chart(title: str, x_label: str, series: dict[str, Any], square: bool = False) -> Chart:
    points = np.concatenate([np.array(line, float)[:, :2] for line in series.values()])
    low, high = (np.zeros(2), np.ones(2)) if square else (points.min(axis=0), points.max(axis=0))
    span = np.where(high > low, high - low, 1)
    lines = {
        name: ((np.array(line, float)[:, :2] - low) / span).round(4).tolist()
        for name, line in series.items()
    }
    return Chart(title, x_label, (low[0], high[0]), (low[1], high[1]), lines)


def _training_charts(report: dict[str, Any]) -> list[Chart]:
    charts = []
    for model in ("teacher", "student"):
        if curves := report[model]["curves"]:
            charts.append(
                _chart(f"{MODELS[model]} loss", "epoch", {model: list(enumerate(curves["loss"]))})
            )
            if curves["validation"]:
                charts.append(
                    _chart(
                        f"{MODELS[model]} validation score", "epoch", {model: curves["validation"]}
                    )
                )
    return charts


def render_page(report: dict[str, Any]) -> str:
    key = headline_nodes(report)
    own = report["student"][key]
    counts = np.array(own["confusion"])
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES_SHOWN])
    calibration = {"ideal": [(0, 0), (1, 1)], "student": own["calibration"]}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1%}"
    template = (
        resources.files("rkd.report.former").joinpath("page.html").read_text(encoding="utf-8")
    )
    return environment.from_string(template).render(
        report=report,
        models=MODELS,
        sets={
            name: describe_nodes(report, name)
            for name in ("unseen", "seen", "val")
            if report["student"][name]
        },
        headline=key,
        columns={name: title for name, title in _COLUMNS.items() if name in own},
        confusion=[
            (report["data"]["classes"][n], counts[n, shown].tolist(), max(1, int(counts[n].sum())))
            for n in shown
        ],
        calibration=_chart("Share right", "stated confidence", calibration, square=True),
        training=_training_charts(report),
    )
