"""The few sentences of figures that stand beside the verdict."""

from collections.abc import Iterator
from typing import Any

from .figures import TITLES
from .scores import describe_nodes
from .threshold import Aim
from .wording import (
    MODELS,
    RESULTS,
    amount,
    capital,
    difference,
    feeding,
    figure,
    listing,
    titled,
    with_interval,
)


def findings(report: dict[str, Any]) -> list[str]:
    return [
        *_comparisons(report),
        *_answers(report),
        *_money(report),
        *_in_time(report),
        *_replay(report),
        *_context(report),
        *_student(report),
    ]


def scores_of(report: dict[str, Any], model: str) -> Any:
    """A model's part of the report, or None."""
    return (report["student"] if model == "without_neighbors" else report).get(model)


def telling_measures(report: dict[str, Any]) -> list[str]:
    """Where a class is rare, ROC AUC alone hides much."""
    return [report["measure"], *["average_precision"] * (report["measure"] == "roc_auc")]


def _comparisons(report: dict[str, Any]) -> Iterator[str]:
    name, measure = report["judged_on"], report["measure"]
    own = report["student"][name]
    nodes = describe_nodes(name, own["nodes"])
    yield f"{capital(TITLES[measure])} on {nodes}: {with_interval(own, measure)}."
    if weights := report["settings"]["weight_column"]:
        yield f"In every figure, a row counts by its weight in {listing([weights])}."
    if copies := report["data"]["copies"]:
        yield f"{copies:,} rows are copies of others. No split parts them, and a test counts one."
    for model, compared in report["comparisons"].items():
        if model != "trees_with_context":
            theirs = figure(scores_of(report, model)[name][measure], measure)
            lead, result = difference(compared[measure], measure), compared[measure]["result"]
            rival = MODELS[model] + " on windows" * (model == "trees" and _has_windows(report))
            yield f"Against the {rival}, at {theirs}: {lead}, {RESULTS[result]}."
    if not report["trees"]:
        yield "No boosted trees were trained to compare with."


def _answers(report: dict[str, Any]) -> Iterator[str]:
    own, point = report["student"][report["judged_on"]], report["operating_point"]
    if point:
        rule = "With a threshold for each label"
        if "positive" in point:
            rule = f"Flagging {listing([point['positive']])} from {point['threshold']:.3g}"
        aim = f" (aim: {point['aim']})" if point["aim"] else ""
        aimed = Aim.parse(point["aim"]).measure if point["aim"] else "f1"
        shown = [aimed] * (aimed in ("false_positive_rate", "alerts_a_day"))
        yield f"{rule}{aim}: {titled(own, *shown, 'precision', 'recall', 'f1')}."
    if report["residuals"]:
        yield (
            f"In the label's units: {titled(own, 'mae', 'rmse')}; "
            f"9 errors in 10 are within {amount(report['residuals']['within']['90'])}."
        )


def _money(report: dict[str, Any]) -> Iterator[str]:
    name = report["judged_on"]
    if "saved" not in (own := report["student"][name]):
        return
    yield (
        f"Of {amount(own['losses'])} in losses it prevents {amount(own['prevented'])}. Less "
        f"{amount(own['reviews'])} reviews at {report['settings']['review_cost']:,g} each, it "
        f"saves {with_interval(own, 'saved')}."
    )
    if compared := report["comparisons"].get("trees", {}).get("saved"):
        theirs = amount(report["trees"][name]["saved"])
        yield (
            f"Against the boosted trees, which save {theirs} with a threshold chosen alike: "
            f"{difference(compared, 'saved')}, {RESULTS[compared['result']]}."
        )


def _in_time(report: dict[str, Any]) -> Iterator[str]:
    if not (dates := report["data"]["dates"]) or "test" not in dates:
        return
    line, measure = report["timeline"], report["measure"]
    periods = line["periods"] if line else []
    values = [one["student"][measure] for one in periods if measure in one["student"]]
    by_period = ""
    if len(values) > 1:
        low, high = figure(min(values), measure), figure(max(values), measure)
        by_period = f"; {line['title']}, {TITLES[measure]} is between {low} and {high}"
    yield f"The test rows run from {' to '.join(dates['test'])}{by_period}."


def _replay(report: dict[str, Any]) -> Iterator[str]:
    measure = report["measure"]
    if replay := report["replay"]:
        fed = (
            f"{feeding(replay, n)} {figure(one[measure], measure)}"
            for n, one in replay["fed"].items()
        )
        when = "as they became known" if replay["label_time"] else "after the assumed delay"
        yield f"Replayed, hearing labels {when}: {TITLES[measure]} {', '.join(fed)}."
        if delays := replay["delays"]:
            each = (
                f"{figure(one[measure], measure)} after {one['delay']['text']}" for one in delays
            )
            yield f"If labels come sooner or later: {', '.join(each)}."
    if memory := report["memory"]:
        waiting = f"; {n:,} labels wait for their time" if (n := memory["waiting_labels"]) else ""
        subjects = listing([one["name"] for one in memory["subjects"]])
        yield f"Its memory holds {memory['values']:,} values of {subjects}{waiting}."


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


def _has_windows(report: dict[str, Any]) -> bool:
    return bool(report["replay"] and report["replay"]["exact_windows"])
