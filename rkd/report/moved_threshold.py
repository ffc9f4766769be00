"""`rkd threshold`: another threshold for a saved student, from its answers to a table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rkd.base.errors import RkdError
from rkd.predict.inputs import Reader
from rkd.runtime.student import Student
from rkd.student.head import Head
from rkd.training.settings import Settings

from .figures import flag_figures
from .named_stakes import NamedStakes
from .scored_rows import Scored, scored_rows
from .stakes import Stakes, rows_a_day
from .table_stakes import SideColumns
from .threshold import Aim, check_aim, with_positive, with_threshold

_FEWEST_ROWS, _FEWEST_OF_A_KIND = 30, 10
"""On fewer rows, or fewer positives or negatives, a threshold would be fitted to chance."""


@dataclass(frozen=True)
class Move:
    """What the user asks for. The fields are the command's flags."""

    aim: str
    stakes: NamedStakes
    positive: str | None = None
    frozen: bool = False
    new_rows: bool = False


def check_movable(head: Head, run: object) -> None:
    if not head.takes_thresholds:
        raise RkdError(
            f"{run} has no threshold to move: that is for two classes or a multilabel task, and "
            f"this is {head.description}."
        )


def moved_threshold(student: Student, reader: Reader, move: Move) -> tuple[Student, dict[str, Any]]:
    """The student with its new threshold, and what `threshold.json` says of it."""
    aim, trained = Aim.parse(move.aim), NamedStakes.of(student.profile)
    by_day = aim.kind == "alerts"
    side = SideColumns(reader, move.stakes, trained, [reader.options.time_column] * by_day)
    named = side.named
    check_aim(
        student.head,
        Settings(
            aim=move.aim,
            positive=move.positive,
            loss_column=named.loss_column,
            review_cost=named.review_cost,
        ),
    )
    if reader.takes_edges and not reader.edges:
        raise RkdError(
            "This student hears neighbours, and its scores are different without them. Give "
            "--edges, or a folder with nodes and edges."
        )
    times = side.times() if by_day else None
    scored = scored_rows(student, reader, not aim.needs_labels, fed=not move.frozen)
    scored = _fair_rows(scored, move.new_rows)
    scored = replace(scored, head=_flagging(scored, move.positive))
    whole = side.stakes(scored, scored.head.reported_thresholds().get("positive"))
    scored = scored.that_count(whole)
    _check_enough(scored, aim, reader.source)
    stakes = whole.of(scored.kept)
    if times is not None:
        rows = (times >= times[scored.kept].min()) & (times <= times[scored.kept].max())
        stakes = replace(stakes, rows_a_day=rows_a_day(times[rows], whole.of(rows).weights))
    head = with_threshold(scored.head, aim, scored.logits, scored.y, stakes)
    summary = {
        "aim": str(aim),
        **head.reported_thresholds(),
        "rows": scored.rows,
        "before": _figures(scored.head, scored, stakes) | scored.head.reported_thresholds(),
        "after": _figures(head, scored, stakes),
        "notes": list(dict.fromkeys([*scored.notes, *side.notes])),
    }
    kept = replace(trained, loss_column=named.loss_column, review_cost=named.review_cost)
    profile = (kept if named.loss_column else trained).kept_in(student.profile)
    return Student(replace(student.network, head=head), profile, memory=student.memory), summary


def _fair_rows(scored: Scored, new_rows: bool) -> Scored:
    """Without those that could hear their own labels."""
    if scored.unsure and not new_rows:
        raise RkdError(
            "This student has stored the labels of the rows that it was trained or refreshed on, "
            "and without ids rkd cannot tell whether these are among them. If none is, pass "
            "--new-rows."
        )
    if scored.unsure or not (stored := np.count_nonzero(scored.stored)):
        return scored
    note = f"{stored:,} rows are in the student's store, and could hear their own labels."
    if len(scored.stored) - stored < _FEWEST_ROWS:
        raise RkdError(f"{note} Give rows that it was neither trained nor refreshed on.")
    return replace(
        scored.only(~scored.stored), notes=[*scored.notes, f"{note} They were left out."]
    )


def _flagging(scored: Scored, positive: str | None) -> Head:
    """A student of format 1 has no positive class."""
    head = scored.head
    if not head.binary or (positive is None and head.positive is not None):
        return head
    known = scored.y[head.known(scored.y)]
    if positive is None and not len(known):
        raise RkdError("This student does not say which class to flag; name it with --positive.")
    flagging = with_positive(head, positive, known)
    if head.threshold is None or flagging.positive == head.positive:
        return flagging
    return flagging.with_thresholds([1 - head.threshold])


def _check_enough(scored: Scored, aim: Aim, source: object) -> None:
    if aim.needs_labels and not len(scored.y):
        raise RkdError(
            f"{source} has no labels, which the aim {aim} needs. Name them with --label-column, or "
            "aim for a share of the rows or for alerts a day."
        )
    if len(scored.y) < _FEWEST_ROWS:
        raise RkdError(
            f"A threshold needs {_FEWEST_ROWS} rows, and {source} gives {len(scored.y)}."
        )
    cases = scored.head.flag_cases(scored.logits, scored.y)
    assert cases is not None
    for kind, count in ("positives", cases[1].sum()), ("negatives", (~cases[1]).sum()):
        if aim.needs_labels and count < _FEWEST_OF_A_KIND:
            raise RkdError(
                f"The aim {aim} needs {_FEWEST_OF_A_KIND} {kind}, and {source} gives {count}."
            )


def _figures(head: Head, scored: Scored, stakes: Stakes) -> dict[str, Any]:
    """Unless every row has a label, only how many are flagged."""
    cases = head.flag_cases(scored.logits, scored.y)
    assert cases is not None
    flagged = head.flagged(head.decide(head.transform(scored.logits))).reshape(cases[1].shape)
    figures = flag_figures(flagged, cases[1], stakes).by(scored.periods)
    if head.known(scored.y).all():
        return figures.to_json()
    counted = {n: one for n, one in figures.measures.items() if n in ("flagged", "alerts_a_day")}
    return replace(figures, measures=counted).brief()
