"""`report.html`: one page with no script and no outside resource. Jinja escapes users' text."""

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from rkd.base.files import write_json

from . import wording
from .charts import Chart, Series, chart
from .figures import TITLES
from .findings import scores_of, telling_measures
from .scores import NODE_SETS, describe_nodes

_MOST_CLASSES_SHOWN = 20
_FEWEST_IN_A_BIN = 5
_OF_THE_THRESHOLD = "false_positive_rate", "alerts_a_day", "saved"
"""Shown with the thresholds, and not in the tables that are wide already."""
_DIAGONAL = Series([(0, 0), (1, 1)], "ideal", label="ideal")


def write_report(folder: Path, report: dict[str, Any]) -> None:
    write_json(folder / "report.json", report)
    (folder / "report.html").write_text(render_page(report), encoding="utf-8")


def render_page(report: dict[str, Any]) -> str:
    student = report["student"]
    own = student[report["judged_on"]]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": lambda value: "n/a" if value is None else f"{value:.1%}",
        "count": "{:,}".format,
        "weight": lambda value: f"{value:,}" if isinstance(value, int) else wording.amount(value),
    }
    template = resources.files("rkd.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        report=report,
        own=own,
        taught=student["method"] != "mlp",
        say=wording,
        titles=TITLES,
        measures=[name for name in TITLES if name in own and name not in _OF_THE_THRESHOLD],
        rates=[
            name
            for name in ("precision", "recall", "f1", "flagged", *_OF_THE_THRESHOLD)
            if name in own
        ],
        telling=[name for name in telling_measures(report) if name in own],
        models={name: scores for name in wording.MODELS if (scores := scores_of(report, name))},
        sets={n: describe_nodes(n, student[n]["nodes"]) for n in NODE_SETS if student[n]},
        classes=sorted(report["per_class"] or (), key=lambda c: -c["nodes"])[:_MOST_CLASSES_SHOWN],
        confusion=_confusion(own, report["data"]["classes"]),
        answer_charts=_flag_charts(report, own) + _residual_charts(report["residuals"]),
        timeline=_timeline_chart(report),
        calibration=_calibration_chart(own),
        training=_training_charts(report),
    )


def _confusion(own: dict[str, Any], names: list[Any]) -> list[tuple[Any, list[float], float]]:
    """Each of the largest classes' name, row of counts, and total."""
    if "confusion" not in own:
        return []
    counts, classes = np.array(own["confusion"]), own.get("confusion_classes", range(len(names)))
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES_SHOWN])
    return [(names[classes[n]], counts[n, shown].tolist(), counts[n].sum()) for n in shown]


def _flag_charts(report: dict[str, Any], own: dict[str, Any]) -> list[Chart]:
    if not (point := report["operating_point"]):
        return []
    rate = point["base_rate"]
    series = (
        Series([(0, 0), (1, 1)], "frame"),
        Series([(0, rate), (1, rate)], "ideal", label="chance"),
        Series(point["curve"], label="any threshold"),
        Series([(own["recall"], own["precision"])], "teacher", "dots", "as saved"),
    )
    return [chart("Precision against recall", "recall", "precision", *series, percent="xy")]


def _residual_charts(residuals: dict[str, Any] | None) -> list[Chart]:
    if not residuals:
        return []
    groups, bars = residuals["groups"], residuals["histogram"]
    at = [group["prediction"] for group in groups]
    band = [(g["prediction"], g[end]) for end in ("low", "high") for g in groups]
    band[len(groups) :] = reversed(band[len(groups) :])
    outline = np.c_[np.repeat(bars["edges"], 2), np.r_[0, np.repeat(bars["counts"], 2), 0]]
    means = [(group["prediction"], group["label"] - group["prediction"]) for group in groups]
    residual = "label minus prediction"
    return [
        chart(
            "Residuals, by prediction",
            "prediction",
            residual,
            Series(band, shape="area", label="8 nodes in 10"),
            Series([(min(at), 0), (max(at), 0)], "ideal", label="ideal"),
            Series(means, "teacher", "both", "mean"),
        ),
        chart(
            "Residuals, but for the largest 1%", residual, "nodes", Series(outline, shape="area")
        ),
    ]


def _timeline_chart(report: dict[str, Any]) -> Chart | None:
    if not (line := report["timeline"]):
        return None
    measure = report["measure"]
    models = {
        "never": ("ideal", "never fed"),
        "trees": ("teacher", "boosted trees"),
        "student": ("student", "student"),
    }
    series = []
    for model, (style, label) in models.items():
        points = [
            (one["number"], one[model][measure])
            for one in line["periods"]
            if measure in one.get(model, ())
        ]
        if points:
            series.append(Series(points, style, "both", label))
    titles = wording.capital(line["title"]), line["unit"], TITLES[measure]
    return chart(*titles, *series, percent="y") if series else None


def _calibration_chart(own: dict[str, Any]) -> Chart | None:
    if "calibration" not in own:
        return None
    bins = [one for one in own["calibration"] if one[2] >= _FEWEST_IN_A_BIN]
    stated = Series(bins or own["calibration"], shape="both", label="student")
    titles = "Calibration", "stated probability", "share that came true"
    return chart(*titles, _DIAGONAL, stated, percent="xy")


def _training_charts(report: dict[str, Any]) -> list[Chart]:
    charts = []
    for model in ("teacher", "student"):
        curves = report[model]["curves"] or {}
        lines = {
            "loss": list(enumerate(curves.get("loss", ()))),
            "validation score": curves.get("validation"),
        }
        charts += [
            chart(f"{wording.capital(model)}'s {name}", "epoch", name, Series(points, model))
            for name, points in lines.items()
            if points
        ]
    return charts
