"""Saved students on rows that came later: their scores, which is better, and drift."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.predict.inputs import Reader
from rkd.runtime.student import Student
from rkd.student.head import Classes, Head

from .figures import Figures, deciding_measure, measure, rarer_class
from .scored_rows import Scored, scored_rows

_FEWEST_ROWS = 30
"""On fewer labelled rows the intervals are themselves unsure, and no winner is named."""
_NEVER = -1e9
"""The logit of a class that the student does not have."""


def score_students(
    students: list[Student],
    source: Path,
    edges: Path | None,
    features: Path | None,
    options: DataOptions,
) -> dict[str, Any]:
    """What `rkd score --json` writes, for a student and perhaps one to set it against."""
    for rival in students[1:]:
        _check_comparable(students[0].head, rival.head)
    # Edges are for whichever student takes them. If none does, the reader says so.
    wanted = any(map(_takes_edges, students))
    given = [edges if _takes_edges(student) or not wanted else None for student in students]
    own, *others = (
        scored_rows(student, Reader(student.network, source, its, features, options, labels=True))
        for student, its in zip(students, given, strict=True)
    )
    result: dict[str, Any] = {
        "rows": own.rows,
        "labelled": len(own.y),
        "student": None,
        "drift": own.drift,
        "notes": list(dict.fromkeys(note for one in (own, *others) for note in one.notes)),
    }
    if any(len(other.y) != len(own.y) for other in others):
        raise RkdError("The two students read different labels; name one with --label-column.")
    if not len(own.y):
        return result | ({"against": None, "better": None} if others else {})
    positive = _positive(own)
    periods = next((one.periods for one in (own, *others) if one.periods), None)
    figures = _figures(own, positive).by(periods)
    aimed = own.head.threshold not in (None, 0.5)
    name = deciding_measure(own.head, figures, own.y, aimed)
    result |= {"student": figures.to_json(), "measure": name, "positive": positive}
    if own.live is not None:
        result["live"] = _figures(replace(own, logits=own.live), positive).by(periods).to_json()
    for other in others:
        theirs = _figures(other, positive).by(periods)
        comparison = figures.against(theirs)
        winner = {"better": "student", "worse": "against"}.get(comparison[name]["result"])
        result |= {
            "against": theirs.to_json(),
            "comparison": comparison,
            "better": winner if len(own.y) >= _FEWEST_ROWS else None,
        }
    return result


def is_score_file(path: Path) -> bool:
    """Whether an earlier `rkd score` wrote it, so that it may be replaced."""
    try:
        return {"labelled", "drift"} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _takes_edges(student: Student) -> bool:
    pool = student.network.pool
    return pool is not None and not all(relation.link for relation in pool.relations)


def _names(head: Head) -> list[str]:
    return [str(name) for name in head.names]


def _check_comparable(own: Head, other: Head) -> None:
    if not own.comparable_with(other):
        raise RkdError(
            "The two students answer different questions: "
            + " and ".join(
                f"{head.task} of {_names(head)[:5] or 'a number'}" for head in (own, other)
            )
            + "."
        )


def _positive(scored: Scored) -> str | None:
    """Of two classes, the one whose precision and recall are given, for both students."""
    head = scored.head
    if not head.binary:
        return None
    return _names(head)[rarer_class(scored.y) if head.positive is None else head.positive]


def _figures(scored: Scored, positive: str | None) -> Figures:
    head, logits = scored.head, scored.logits
    if head.strange(scored.y).any():
        # Classes that training lacked count as one more, which the student always misses.
        head = Classes([*_names(head), ""])
        logits = np.pad(logits, ((0, 0), (0, 1)), constant_values=_NEVER)
    place = None if positive is None else head.place(positive)
    return measure(head, logits, scored.y, positive=place)
