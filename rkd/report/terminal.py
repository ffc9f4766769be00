"""What `rkd distill`, `score` and `threshold` print. The answer comes last, where the eye lands."""

from collections.abc import Iterator
from typing import Any

from .figures import TITLES
from .wording import (
    RESULTS,
    capital,
    difference,
    figure,
    group_measures,
    group_name,
    listing,
    with_interval,
)

_MOST_NAMED = 8
_DRIFT_KINDS = {
    "columns": "columns",
    "neighbors": "known neighbours",
    "memory": "what is recalled",
    "scores": "scores",
}


def run_lines(report: dict[str, Any]) -> list[str]:
    verdict = report["verdict"]
    own = report["student"][report["judged_on"]]
    return [
        f"Distilled a student for {report['data']['name']} in {report['seconds']:.0f} s.",
        *verdict["reasons"],
        *_group_lines(report["groups"], group_measures(own, report["measure"])),
        *verdict["concerns"],
        verdict["headline"],
    ]


def score_lines(result: dict[str, Any], run: str, against: str) -> list[str]:
    lines = [f"Scored {result['rows']:,} rows, of which {result['labelled']:,} have a label."]
    if result["student"]:
        if result["positive"] is not None:
            lines.append(f"The positive class is {listing([result['positive']])}.")
        lines += ["", *_aligned(list(_score_table(result, run, against))), ""]
        measures = group_measures(result["student"], result["measure"])
        lines += _group_lines(result.get("groups"), measures)[1:]
    lines += [*_drift_lines(result["drift"]), *result["notes"]]
    if "against" in result:
        lines.append(_winner(result, run, against))
    return lines


def threshold_lines(summary: dict[str, Any], out: str) -> list[str]:
    before, after = summary["before"], summary["after"]
    rows = [[f"on the {after['nodes']:,} rows that chose it", "before", "after"]]
    rows += [
        [title, with_interval(before, name), with_interval(after, name)]
        for name, title in TITLES.items()
        if name in after
    ]
    rule = "a new threshold for each label"
    if "positive" in summary:
        was = f", and not {before['threshold']:.3g}" if before["threshold"] is not None else ""
        rule = f"flagging {listing([summary['positive']])} from {summary['threshold']:.3g}{was}"
    return [*_aligned(rows), "", *summary["notes"], f"Wrote {out} (aim: {summary['aim']}), {rule}."]


def _score_table(result: dict[str, Any], run: str, against: str) -> Iterator[list[str]]:
    own, theirs = result["student"], result.get("against")
    live = [result["live"]] if "live" in result else []
    rivals = [against, "difference", ""] if theirs else []
    yield ["with 95% intervals", run, *["fed live"] * len(live), *rivals]
    for name, title in TITLES.items():
        if name in own:
            row = [title, *(with_interval(figures, name) for figures in (own, *live))]
            if theirs:
                paired = result["comparison"].get(name)
                row.append(with_interval(theirs, name))
                row += [difference(paired, name), RESULTS[paired["result"]]] if paired else ["", ""]
            yield row


def _group_lines(groups: dict[str, Any] | None, measures: list[str]) -> list[str]:
    """Only the first measure has its interval, so that a line fits a terminal."""
    if not groups:
        return []
    rows = [[f"By {listing([groups['column']])}", "rows", *map(TITLES.__getitem__, measures)]]
    for group in groups["values"]:
        own, first = group["student"], measures[0]
        cells = [with_interval(own, first) if first in own else ""]
        cells += [figure(own[name], name) for name in measures[1:]]
        rows.append([group_name(group["value"]), f"{own['nodes']:,}", *cells])
    return ["", *_aligned(rows), ""]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _drift_lines(drift: dict[str, Any]) -> Iterator[str]:
    if not drift["compared"]:
        yield "This student keeps no statistics of its training rows; distil it again to see drift."
    for kind, title in _DRIFT_KINDS.items():
        if drift[kind]:
            changed = {
                name: f"PSI {c['psi']:.2f}" for name, c in drift[kind].items() if c["drifted"]
            }
            yield f"Drift in {title}: {_named(changed)}." if changed else f"No drift in {title}."
    shares = {
        "unseen categories": {n: s for n, s in drift["unseen_categories"].items() if s},
        "neighbours found": {n: s for n, s in drift["neighbors_found"].items() if s is not None},
    }
    for title, found in shares.items():
        if found:
            yield f"{capital(title)}: {_named({name: f'{s:.1%}' for name, s in found.items()})}."


def _named(figures: dict[str, str]) -> str:
    shown = [f"{name!r} {figure}" for name, figure in figures.items()][:_MOST_NAMED]
    return ", ".join(shown) + f" and {len(figures) - len(shown)} more" * (len(figures) > len(shown))


def _winner(result: dict[str, Any], run: str, against: str) -> str:
    if not result["student"]:
        return "Cannot tell which is better: no row has a label."
    name = result["measure"]
    lead = f"{TITLES[name]} differs by {difference(result['comparison'][name], name)}"
    if result["better"] is None:
        return f"Cannot tell which is better on {result['labelled']:,} rows: {lead}."
    winner, loser = (run, against) if result["better"] == "student" else (against, run)
    return f"{winner} is better than {loser}: {lead}."
