"""Saved students on rows that came later: their scores, which is better, and drift."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.tables.others import named_sources
from rkd.data.tables.remote import Location
from rkd.predict.inputs import Reader
from rkd.runtime.student import Student
from rkd.student.head import Classes, Head

from .figures import Figures, deciding_measure, measure, rarer_class
from .named_stakes import NamedStakes
from .scored_rows import Scored, scored_rows
from .stakes import Stakes
from .table_stakes import SideColumns

_FEWEST_ROWS = 30
"""On fewer labelled rows the intervals are themselves unsure, and no winner is named."""
_NEVER = -1e9
"""The logit of a class that the student does not have."""


def score_students(
    students: list[Student],
    source: Location,
    edges: Location | None,
    features: Path | None,
    options: DataOptions,
    told: NamedStakes | None = None,
    report_by: str | None = None,
) -> dict[str, Any]:
    """What `rkd score --json` writes, for a student and perhaps one to set it against."""
    for rival in students[1:]:
        _check_comparable(students[0].head, rival.head)
    # Edges are for whichever student takes them. If none does, the reader says so.
    wanted = any(map(_takes_edges, students))
    given = [edges if _takes_edges(student) or not wanted else None for student in students]
    readers = [
        Reader(
            student.network, source, its, features, _for(student, students, options), labels=True
        )
        for student, its in zip(students, given, strict=True)
    ]
    trained = NamedStakes.of(students[0].profile)
    side = SideColumns(readers[0], told or NamedStakes(), trained, [report_by])
    groups = side.groups(report_by) if report_by else None
    scored = list(map(scored_rows, students, readers))
    notes = [note for pair in zip(scored, readers, strict=True) for note in _notes(*pair)]
    if any(not np.array_equal(other.kept, scored[0].kept) for other in scored):
        raise RkdError("The two students read different labels; name one with --label-column.")
    result: dict[str, Any] = {
        "rows": scored[0].rows,
        "labelled": len(scored[0].y),
        "student": None,
        "drift": scored[0].drift,
        "notes": list(dict.fromkeys(notes)),
    }
    if not result["labelled"]:
        return result | ({"against": None, "better": None} if scored[1:] else {})
    positive = _positive(scored[0])
    whole = side.stakes(scored[0], positive)
    own, *others = (one.that_count(whole) for one in scored)
    stakes = whole.of(own.kept)
    periods = next(filter(None, (one.periods for one in (own, *others))), None)
    figures = _figures(own, positive, stakes).by(periods)
    aimed = own.head.threshold not in (None, 0.5)
    name = deciding_measure(own.head, figures, own.y, aimed)
    name = "saved" if "saved" in figures.measures else name  # it also tells thresholds apart
    result |= {"student": figures.to_json(), "measure": name, "positive": positive}
    result["notes"] += side.notes
    if own.live is not None:
        live = replace(own, logits=own.live)
        result["live"] = _figures(live, positive, stakes).by(periods).to_json()
    if groups:

        def on(one: Scored, rows: Array) -> Figures:
            some = one.only(rows)
            return _figures(some, positive, stakes.of(rows)).by(some.periods)

        models = zip(("student", "against"), (own, *others), strict=False)
        result["groups"] = groups.of(own.kept).scores({n: partial(on, one) for n, one in models})
    for other in others:
        theirs = _figures(other, positive, stakes).by(periods)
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


def _for(student: Student, students: list[Student], options: DataOptions) -> DataOptions:
    """Without the tables of events that only the other student hears."""
    own, *everyone = (
        set(one.encoding.events if one.encoding else ()) for one in (student, *students)
    )
    others = set.union(*everyone) - own
    events = (
        told for told in options.events if not others & set(named_sources([told], "--events"))
    )
    return replace(options, events=tuple(events))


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


def _notes(scored: Scored, reader: Reader) -> list[str]:
    notes = list(scored.notes)
    if reader.takes_edges and not reader.edges:
        notes.append("No --edges given, so each row was scored without them.")
    if stored := np.count_nonzero(scored.stored):
        notes.append(
            f"{stored:,} of the labelled rows may be ones that the student was trained or "
            "refreshed on. If so, it has stored their labels, and these figures flatter it."
        )
    return notes


def _positive(scored: Scored) -> str | None:
    """Of two classes, the one whose precision and recall are given, for both students."""
    head = scored.head
    if not head.binary:
        return None
    return _names(head)[rarer_class(scored.y) if head.positive is None else head.positive]


def _figures(scored: Scored, positive: str | None, stakes: Stakes) -> Figures:
    head, logits = scored.head, scored.logits
    if head.strange(scored.y).any():
        # Classes that training lacked count as one more, which the student always misses.
        head = Classes([*_names(head), ""])
        logits = np.pad(logits, ((0, 0), (0, 1)), constant_values=_NEVER)
    place = None if positive is None else head.place(positive)
    return measure(head, logits, scored.y, stakes, place)
