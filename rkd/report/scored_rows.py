"""A saved student's answers to a table's rows, none of which hears its own future."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array, to_dense
from rkd.base.errors import RkdError
from rkd.data.tables.cells import canonical_ids, keys_of
from rkd.predict.events import Events
from rkd.predict.inputs import Chunk, Reader
from rkd.predict.neighbors import are_stored
from rkd.runtime.student import Student
from rkd.student.head import Head

from .drift import Drift
from .periods import Periods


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


def scored_rows(student: Student, reader: Reader) -> Scored:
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
        raise RkdError(
            f"{strange:,} labels in {reader.source} are neither of {list(map(str, head.names))}."
        )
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
