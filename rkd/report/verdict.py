"""Should this student ship? Each check reads `report.json` and may raise one concern."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .figures import TITLES
from .findings import findings, telling_measures
from .threshold import Aim
from .wording import FEEDS, amount, feeding, figure, listing, telltale, with_interval

_FEWEST_NODES = 30
_FEWEST_POSITIVES = 30
"""With fewer, a recall is known to no better than 18 points either way."""
_FEWEST_IN_A_CLASS = 10
"""Missing every one of fewer nodes may be bad luck."""
_LOST_CLASSES = 0.25
"""Never finding this share of the classes is a failure, and finding more is a caution."""
_MISCALIBRATED = {"bad": 0.10, "mixed": 0.05}
_LARGE_GAP = 0.03
_FAR_WORSE = 0.05
_SHARE_TOLERANCE = 0.1
"""Of an aim's share. Enough test nodes would tell any threshold from its aim."""
_LEANS_ON = 0.1
"""The share of all contributions from which a student is said to go by a column."""

Report = dict[str, Any]


@dataclass(frozen=True)
class Concern:
    tone: str
    text: str


def _stop(why: str) -> Concern:
    return Concern("bad", f"Do not ship: {why}.")


def _scores(report: Report) -> Any:
    return report["student"][report["judged_on"]]


def _behind(report: Report, model: str, measure: str | None = None) -> float:
    """How far the student is behind that model, or 0 if chance could explain the gap."""
    compared = report["comparisons"].get(model, {}).get(measure or report["measure"])
    return -compared["difference"] if compared and compared["result"] == "worse" else 0.0


def _by(gap: float, measure: str) -> str:
    return f"{100 * gap:.1f} points of {TITLES[measure]}"


def _no_skill(report: Report) -> Concern | None:
    if report["beats_chance"]:
        return None
    return _stop("the student is not clearly better than a constant answer")


def _idle_threshold(report: Report) -> Concern | None:
    scores = _scores(report)
    if scores.get("positives", 0) < _FEWEST_IN_A_CLASS:
        return None
    if scores["recall"] == 0:
        return _stop(
            f"at its threshold the student finds none of {scores['positives']:,} positives"
        )
    if scores["intervals"]["recall"][0] <= scores["flagged"]:
        return _stop("at its threshold the student flags no better than chance")
    return None


def _lost_classes(report: Report) -> Concern | None:
    if "positive" in (report["operating_point"] or ()):
        return None  # the threshold's check covers two classes
    judged = [one for one in report["per_class"] or () if one["nodes"] >= _FEWEST_IN_A_CLASS]
    if not (lost := [one["name"] for one in judged if not one["right"]]):
        return None
    if len(lost) >= _LOST_CLASSES * len(judged):
        return _stop(f"the student never finds {listing(lost)}")
    return Concern("mixed", f"Ship only if you can do without {listing(lost)}: never found.")


def _hurt_by_neighbors(report: Report) -> Concern | None:
    if gap := _behind(report, "without_neighbors"):
        return _stop(f"the student is {_by(gap, report['measure'])} worse with neighbours")
    return None


def _beaten_by_mlp(report: Report) -> Concern | None:
    return _stop("a plain MLP (--method mlp) does better") if _behind(report, "mlp") else None


def _miscalibrated(report: Report) -> Concern | None:
    scores = _scores(report)
    if "calibration_error" not in scores:
        return None
    error = scores["calibration_error"]
    if scores["intervals"]["calibration_error"][0] <= scores["calibration_noise"]:
        return None
    fault = f"its probabilities are off by {100 * error:.0f} points on average"
    if error - scores["calibration_noise"] > _MISCALIBRATED["bad"]:
        return _stop(fault)
    if error > _MISCALIBRATED["mixed"]:
        return Concern("mixed", f"Ship only for its labels or its ranking: {fault}.")
    return None


def _leak(report: Report) -> Concern | None:
    names = list(dict.fromkeys(one["column"] for one in report["leaks"] + report["telltales"]))
    if not names:
        return None
    why = "one column alone gives the label away"
    if not report["leaks"]:
        why = telltale(report["telltales"][0])
    return Concern(
        "mixed",
        f"Check {listing(names)} before you ship: {why}. "
        "If it is not known when you predict, leave it out with --ignore.",
    )


def _not_later_rows(report: Report) -> Concern | None:
    """Related rows, or a student that goes by the date, learn from the future of the test rows."""
    data, shares = report["data"], {one["name"]: one["share"] for one in report["importance"]}
    dates = data["mixed_dates"]
    related = data["links"] or report["student"]["context"]
    if not dates or not (related or sum(shares.get(name, 0) for name in dates) >= _LEANS_ON):
        return None
    return Concern(
        "mixed",
        f"Not measured on later rows: the split mixes the dates of {listing(dates)}, so the "
        "student learned from the test rows' future. Before you ship, name the time of a row in "
        "--time-column, and give no split that is out of its order.",
    )


def _not_new_nodes(report: Report) -> Concern | None:
    if report["judged_on"] == "unseen":
        return None
    seen = report["judged_on"] == "seen"
    remedy = "test with --setting inductive" if seen else "give it labelled test nodes"
    return Concern("mixed", f"Not measured on new nodes: before you ship, {remedy}.")


def _few_positives(report: Report) -> Concern | None:
    scores = _scores(report)
    counts = {"positives": scores.get("positives", _FEWEST_POSITIVES)}
    if "roc_auc" in scores:
        counts["negatives"] = scores["nodes"] - scores["positives"]
    for kind, count in counts.items():
        if count < _FEWEST_POSITIVES:
            return Concern("mixed", f"Too few {kind} to tell: the figures rest on {count}.")
    return None


def _beaten_by_trees(report: Report) -> Concern | None:
    for measure in telling_measures(report):
        if gap := _behind(report, "trees", measure):
            return Concern(
                "mixed",
                f"Boosted trees win by {_by(gap, measure)}: ship the student only for its speed.",
            )
    return None


def _saves_nothing(report: Report) -> Concern | None:
    if "saved" not in (scores := _scores(report)):
        return None
    (low, high), saved = scores["intervals"]["saved"], with_interval(scores, "saved")
    if high < 0:
        return _stop(f"its reviews cost more than they prevent, so it saves {saved}")
    return Concern("mixed", f"It may save no money: {saved}.") if low <= 0 else None


def _trees_save_more(report: Report) -> Concern | None:
    if gap := _behind(report, "trees", "saved"):
        advice = "ship the student only for its speed"
        return Concern("mixed", f"Boosted trees save {amount(gap)} more: {advice}.")
    return None


def _missed_aim(report: Report) -> Concern | None:
    if not (point := report["operating_point"]) or not point["aim"]:
        return None
    aim, scores = Aim.parse(point["aim"]), _scores(report)
    name = aim.measure
    low, high = scores["intervals"][name]
    instead = f"it reaches {with_interval(scores, name)}"
    if not aim.needs_labels:
        far = abs(scores[name] - aim.level) > _SHARE_TOLERANCE * aim.level
        missed = far and not low <= aim.level <= high
        instead = f"it flags {with_interval(scores, name)}"
    elif aim.kind == "fpr":
        missed = low > aim.level and scores[name] > (1 + _SHARE_TOLERANCE) * aim.level
    elif aim.kind in ("f1", "cost"):
        best = max(point["table"], key=lambda row: row[name])
        missed = high < best["intervals"][name][0]
        instead += f", and {best['threshold']:.3g} would reach {with_interval(best, name)}"
    else:
        missed = high < aim.level
    return (
        Concern("mixed", f"The threshold misses its aim of {aim}: {instead}.") if missed else None
    )


def _behind_teacher(report: Report) -> Concern | None:
    if (gap := _behind(report, "teacher")) <= _LARGE_GAP:
        return None
    hint = " If callers know a node's neighbours, try --student context."
    return Concern(
        "mixed",
        f"Ship only if you can give up {_by(gap, report['measure'])} to the teacher."
        + hint * (not report["student"]["context"]),
    )


def _needs_feeding(report: Report) -> list[str]:
    """A warning, and no objection: a memory is meant to be fed."""
    if not (replay := report["replay"]):
        return []
    for measure in telling_measures(report):
        lead = replay["lead_of_live"]["never"].get(measure)
        if lead and lead["result"] == "better" and lead["difference"] > _FAR_WORSE:
            live, nightly, never = (figure(replay["fed"][n][measure], measure) for n in FEEDS)
            return [
                f"Keep its memory fed with rows and labels: its {TITLES[measure]} of {live} is "
                f"{nightly} if it is {feeding(replay, 'nightly')}, and {never} if it is never fed."
            ]
    return []


def _assumption(report: Report) -> str:
    if not (replay := report["replay"]) or replay["label_time"]:
        return ""
    return (
        f" This assumes that a label is known {replay['delay']['text']} after its row; "
        "say when with --label-time."
    )


_CHECKS: tuple[Callable[[Report], Concern | None], ...] = (
    _no_skill,
    _idle_threshold,
    _hurt_by_neighbors,
    _beaten_by_mlp,
    _leak,
    _not_new_nodes,
    _not_later_rows,
    _few_positives,
    _lost_classes,
    _miscalibrated,
    _saves_nothing,
    _trees_save_more,
    _beaten_by_trees,
    _missed_aim,
    _behind_teacher,
)
"""Among concerns of one tone, the first is the headline."""


def verdict(report: Report) -> dict[str, Any]:
    """`headline` answers the question, in a `tone` of good, mixed or bad.

    `concerns` are the other objections and warnings, and `reasons` the figures behind it all.
    """
    if _scores(report)["nodes"] < _FEWEST_NODES:
        concerns = [Concern("mixed", "Too few labelled nodes to tell.")]
    else:
        raised = [concern for check in _CHECKS if (concern := check(report))]
        concerns = sorted(raised, key=lambda concern: concern.tone != "bad")
        if not report["beats_chance"]:
            del concerns[1:]  # all else follows from that
    first, *others = concerns or [Concern("good", "Ship it: on new nodes it passes every check.")]
    return {
        "tone": first.tone,
        "headline": first.text + _assumption(report),
        "concerns": [concern.text for concern in others] + _needs_feeding(report),
        "reasons": findings(report),
    }
