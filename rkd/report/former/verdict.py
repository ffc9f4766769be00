"""Should this student ship? Read from `report.json`, for both the terminal and the page."""

import math
from typing import Any

MODELS = {"teacher": "Teacher", "student": "Student", "mlp": "Plain MLP"}
_FEWEST_NODES = 30
_LARGE_GAP = 0.03


def headline_nodes(report: dict[str, Any]) -> str:
    """The key of the most telling set of nodes that the run has."""
    return next(key for key in ("unseen", "seen", "val") if report["student"][key])


def describe_nodes(report: dict[str, Any], key: str) -> str:
    kind = f"{report['val_nodes']} validation" if key == "val" else f"{key} test"
    return f"{report['student'][key]['nodes']:,} {kind} nodes"


def _comparison(report: dict[str, Any], key: str, measure: str) -> str:
    teacher, student, mlp = (report[model][key][measure] for model in MODELS)
    return (
        f"{'ROC AUC' if measure == 'roc_auc' else 'Accuracy'} on {describe_nodes(report, key)}: "
        f"student {student:.1%}, teacher {teacher:.1%}, plain MLP {mlp:.1%}."
    )


def _chance(scores: dict[str, Any], measure: str) -> float:
    """What always answering the commonest class would score."""
    largest = max(map(sum, scores["confusion"])) / scores["nodes"]
    return 0.5 if measure == "roc_auc" else float(largest)


def verdict(report: dict[str, Any]) -> dict[str, Any]:
    """`headline` answers the question, `tone` is good, mixed or bad, and `reasons` back it."""
    key = headline_nodes(report)
    own = report["student"][key]
    measure = "roc_auc" if report["selected_by"] == "roc_auc" and "roc_auc" in own else "accuracy"
    teacher, student, mlp = (report[model][key][measure] for model in MODELS)
    noise = math.sqrt(max(student * (1 - student), 0.01) / own["nodes"])
    hint = (
        ""
        if report["student"]["context"]
        else " If callers know a node's neighbours, try --student context."
    )
    if own["nodes"] < _FEWEST_NODES:
        tone, headline = "mixed", "Too few labelled nodes to tell."
    elif student <= _chance(own, measure) + 2 * noise:
        tone, headline = (
            "bad",
            "Do not ship: the student is not clearly better than a constant answer.",
        )
    elif student < mlp - 2 * noise:
        tone, headline = "bad", "Do not ship: a plain MLP (--method mlp) does better."
    elif key == "seen" or (key == "val" and report["val_nodes"] == "seen"):
        tone, headline = (
            "mixed",
            "Not measured on new nodes: before you ship, test with --setting inductive.",
        )
    elif teacher - student > max(_LARGE_GAP, noise):
        tone, headline = (
            "mixed",
            f"Ship it if you can give up {100 * (teacher - student):.1f} points to the "
            f"teacher.{hint}",
        )
    else:
        tone, headline = (
            "good",
            "Ship it: on new nodes the student is close to its teacher, or better.",
        )
    reasons = [
        _comparison(report, kind, measure)
        for kind in dict.fromkeys([key, "seen"])
        if measure in (report["student"][kind] or ())
    ]
    latency = report["latency"]
    reasons.append(
        f"One row takes {latency['p50_us']:.1f} microseconds (p99 {latency['p99_us']:.1f})."
    )
    if report["student"]["method"] != report["settings"]["method"]:
        reasons.append(
            "The plain MLP won on validation nodes, so it is the student that was saved."
        )
    return {"tone": tone, "headline": headline, "reasons": reasons}
