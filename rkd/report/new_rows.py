"""Saved students on rows that came later: their scores, which is better, and drift."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, to_dense
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.tables.cells import canonical_ids, keys_of
from rkd.predict.events import Events
from rkd.predict.inputs import Chunk, Reader
from rkd.predict.neighbors import are_stored
from rkd.runtime.student import Student
from rkd.student.head import Classes, Head

from .drift import Drift
from .figures import Figures, deciding_measure, measure, rarer_class
from .periods import Periods

_FEWEST_ROWS = 30
"""On fewer labelled rows the intervals are themselves unsure, and no winner is named."""
_NEVER = -1e9
"""The logit of a class that the student does not have."""


@dataclass(frozen=True)
class Scored:
    """`logits` and `y` are for the rows that have a label. `live` are their logits with a
    memory that is fed, where the `logits` are from one that is not.
    """

    head: Head
    rows: int
    logits: Array
    y: Array
    drift: dict[str, Any]
    notes: list[str]
    live: Array | None = None
    periods: Periods | None = None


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
        _scored(student, Reader(student.network, source, its, features, options, labels=True))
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


def _scored(student: Student, reader: Reader) -> Scored:
    if student.memory is None:
        return _of_chunks(student, reader, reader)
    events, saved = Events(reader), student.memory
    scored = _of_chunks(student, reader, (events.chunk(*turn) for turn in events.played(saved)))
    known, notes, live = student.head.known(events.y), events.summary(saved), None
    if trained := np.count_nonzero(known & (events.times <= saved.memory.end)):
        notes.append(
            f"{trained:,} of the labelled rows are dated within the table that it was trained on. "
            "If it learned from them, these figures flatter it."
        )
    order, drift = np.argsort(np.argsort(events.times[known], kind="stable")), scored.drift
    if events.past(saved) < events.rows:  # rows have not drifted merely by going unheard
        turns = events.played(saved, fed=True)
        fed = _of_chunks(student, reader, (events.chunk(*turn) for turn in turns))
        live, drift = fed.logits[order] if known.any() else None, fed.drift
    if live is not None:
        notes.append(
            "In the column 'fed live', they also heard this table's earlier rows and known labels."
        )
        notes += events.label_notes()
    if events.past(saved):  # an empty memory is unlike that of training
        drift = drift | {"memory": {}}
    periods = Periods.of(events.times[known], saved.memory.dated)
    logits, y = scored.logits[order], scored.y[order]  # as in the table, to pair with a rival's
    return Scored(scored.head, scored.rows, logits, y, drift, notes, live, periods)


def _of_chunks(student: Student, reader: Reader, chunks: Iterable[Chunk]) -> Scored:
    head, rows, maybe_stored = student.head, 0, 0
    drift = Drift(student.network, student.profile.get("drift"))
    logits, labels = [np.empty((0, head.width), np.float32)], []
    for chunk in chunks:
        answers = student.logits_with(chunk.x, chunk.neighbors)
        drift.add(chunk.x, chunk.neighbors, answers)
        rows += len(answers)
        if chunk.y is not None:
            known = head.known(chunk.y)
            logits.append(answers[known])
            labels.append(chunk.y[known])
            maybe_stored += int((known & _maybe_stored(reader, chunk)).sum())
    if not rows:
        raise RkdError(f"{reader.source} has no rows to score.")
    y = np.concatenate(labels) if labels else np.empty(0)
    if head.binary and (strange := np.count_nonzero(head.strange(y))):
        raise RkdError(f"{strange:,} labels in {reader.source} are neither of {_names(head)}.")
    notes = []
    if reader.takes_edges and not reader.edges:
        notes.append("No --edges given, so each row was scored without them.")
    if maybe_stored:
        notes.append(
            f"{maybe_stored:,} of the labelled rows may be ones that the student was trained or "
            "refreshed on. If so, it has stored their labels, and these figures flatter it."
        )
    return Scored(head, rows, np.concatenate(logits), y, drift.result(), notes)


def _maybe_stored(reader: Reader, chunk: Chunk) -> Array:
    """A store of linked values keeps no row's id, so only a later time can clear a row."""
    pool, encoding = reader.network.pool, reader.network.encoding
    if pool and reader.edges:
        return are_stored(pool, keys_of(canonical_ids(chunk.ids.cast("string"), reader.digits)))
    if not pool or not encoding or not encoding.links:
        return np.zeros(len(chunk.ids), bool)
    time = reader.columns.get(encoding.time_column or "")
    if time is None or time.kind != "time":
        return np.ones(len(chunk.ids), bool)
    days = to_dense(chunk.x[:, [encoding.slices[time.name].start]])[:, 0]
    return days < np.float32(time.span)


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
