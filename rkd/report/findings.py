"""The few sentences of figures that stand beside the verdict."""

from collections.abc import Iterator
from typing import Any

from .figures import TITLES
from .scores import describe_nodes
from .wording import (
    MODELS,
    RESULTS,
    amount,
    capital,
    difference,
    figure,
    listing,
    titled,
    with_interval,
)


def findings(report: dict[str, Any]) -> list[str]:
    return [*_comparisons(report), *_answers(report), *_context(report), *_student(report)]


def scores_of(report: dict[str, Any], model: str) -> Any:
    """A model's part of the report, or None."""
    return (report["student"] if model == "without_neighbors" else report).get(model)


def _comparisons(report: dict[str, Any]) -> Iterator[str]:
    name, measure = report["judged_on"], report["measure"]
    own = report["student"][name]
    nodes = describe_nodes(name, own["nodes"])
    yield f"{capital(TITLES[measure])} on {nodes}: {with_interval(own, measure)}."
    if copies := report["data"]["copies"]:
        yield f"{copies:,} rows are copies of others. No split parts them, and a test counts one."
    for model, compared in report["comparisons"].items():
        if model != "trees_with_context":
            theirs = figure(scores_of(report, model)[name][measure], measure)
            lead, result = difference(compared[measure], measure), compared[measure]["result"]
            yield f"Against the {MODELS[model]}, at {theirs}: {lead}, {RESULTS[result]}."
    if not report["trees"]:
        yield "No boosted trees were trained to compare with."


def _answers(report: dict[str, Any]) -> Iterator[str]:
    own, point = report["student"][report["judged_on"]], report["operating_point"]
    if point:
        rule = "With a threshold for each label"
        if "positive" in point:
            rule = f"Flagging {listing([point['positive']])} from {point['threshold']:.3g}"
        aim = f" (aim: {point['aim']})" if point["aim"] else ""
        yield f"{rule}{aim}: {titled(own, 'precision', 'recall', 'f1')}."
    if report["residuals"]:
        yield (
            f"In the label's units: {titled(own, 'mae', 'rmse')}; "
            f"9 errors in 10 are within {amount(report['residuals']['within']['90'])}."
        )


def _context(report: dict[str, Any]) -> Iterator[str]:
    if gain := report["context_gain"]:
        measure = report["measure"]
        helps = gain["result"] == "better"
        yield (
            f"Context changes boosted trees by {difference(gain, measure)}: "
            + ("try --student context." if helps else "no clear gain from --student context.")
        )


def _student(report: dict[str, Any]) -> Iterator[str]:
    if report["student"]["method"] == "mlp" != report["settings"]["method"]:
        yield "The plain MLP won on validation nodes, so it is the student that was saved."
    own, trees = report["latency"], report["latency"]["trees"]
    beside = f"; the trees take {trees['p50_us']:.1f}" if trees else ""
    yield f"One row takes {own['p50_us']:.1f} microseconds (p99 {own['p99_us']:.1f}){beside}."
