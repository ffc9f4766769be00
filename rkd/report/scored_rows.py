"""A saved student's answers to a table's rows, none of which hears its own future."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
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
from .stakes import Stakes


@dataclass(frozen=True)
class Scored:
    """Of a table's `rows`, those at the places `kept`, which the other arrays follow.

    `stored` marks those that a store has counted, and so would hear their own labels. If `unsure`,
    it marks all that it may have. `live` are the logits from a memory that is fed, beside those
    from one that is not.
    """

    head: Head
    rows: int
    kept: Array
    logits: Array
    y: Array
    stored: Array
    unsure: bool
    drift: dict[str, Any]
    notes: list[str]
    live: Array | None = None
    times: Array | None = None
    dated: bool = False

    @property
    def periods(self) -> Periods | None:
        return None if self.times is None else Periods.of(self.times, self.dated)

    def that_count(self, stakes: Stakes) -> "Scored":
        """Without the rows of no weight. `stakes` are those of the whole table."""
        return self.only(stakes.counts(self.rows)[self.kept] > 0)

    def only(self, rows: Array) -> "Scored":
        """`rows` chooses among those that are kept."""
        arrays: dict[str, Any] = {
            name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, **arrays)


def scored_rows(
    student: Student, reader: Reader, unlabelled: bool = False, fed: bool | None = None
) -> Scored:
    """The rows that have a label, or if `unlabelled`, all.

    `fed` says whether a memory is fed for the `logits`. By default it is, for `live` ones besides.
    """
    if student.memory is None:
        return _of_chunks(student, reader, reader, unlabelled)
    events, saved = Events(reader, student.memory), student.memory
    known, later = student.head.known(events.y), events.past(saved) < events.rows
    kept = np.flatnonzero(known | unlabelled)
    order = np.argsort(np.argsort(events.times[kept], kind="stable"))

    def played(fed: bool) -> Scored:
        """As in the table, to pair with a rival's."""
        chunks = map(events.chunk, events.played(saved, fed))
        return _of_chunks(student, reader, chunks, unlabelled).only(order)

    scored, notes = played(bool(fed)), events.summary(saved, bool(fed))
    if trained := np.count_nonzero(known & (events.times <= saved.memory.end)):
        notes.append(
            f"{trained:,} of the labelled rows are dated within the table that it was trained on. "
            "If it learned from them, these figures flatter it."
        )
    if later and fed is None:  # rows have not drifted merely by going unheard
        live = played(True)
        scored = replace(scored, live=live.logits if len(kept) else None, drift=live.drift)
    if scored.live is not None:
        notes.append(
            "In the column 'fed live', they also heard this table's earlier rows and known labels."
        )
    if later and known.any() and fed is not False:
        notes += events.label_notes()
    if events.past(saved):  # an empty memory is unlike that of training
        scored = replace(scored, drift=scored.drift | {"memory": {}})
    times, dated = events.times[kept], saved.memory.dated
    return replace(scored, kept=kept, notes=notes, times=times, dated=dated)


def _of_chunks(
    student: Student, reader: Reader, chunks: Iterable[Chunk], unlabelled: bool
) -> Scored:
    head, rows, unsure, parts = student.head, 0, False, []
    drift = Drift(student.network, student.profile.get("drift"))
    for chunk in chunks:
        answers = student.logits_with(chunk.x, chunk.neighbors)
        drift.add(chunk.x, chunk.neighbors, answers)
        y = head.no_labels(len(answers)) if chunk.y is None else chunk.y
        stored, own = _stored(reader, chunk), np.flatnonzero(head.known(y) | unlabelled)
        if stored is None:
            stored, unsure = np.ones(len(answers), bool), True
        parts.append((rows + own, answers[own], y[own], stored[own]))
        rows += len(answers)
    if not rows:
        raise RkdError(f"{reader.source} has no rows to score.")
    kept, logits, y, stored = map(np.concatenate, zip(*parts, strict=True))
    if head.binary and (strange := np.count_nonzero(head.strange(y))):
        names = list(map(str, head.names))
        raise RkdError(f"{strange:,} labels in {reader.source} are neither of {names}.")
    return Scored(head, rows, kept, logits, y, stored, unsure, drift.result(), [])


def _stored(reader: Reader, chunk: Chunk) -> Array | None:
    """Whether the store has counted each row, or None if nothing can tell."""
    pool, encoding = reader.network.pool, reader.network.encoding
    if not pool or not (reader.edges or (encoding and encoding.links)):
        return np.zeros(len(chunk.ids), bool)
    keys = keys_of(canonical_ids(chunk.ids.cast("string"), reader.digits))
    if reader.edges or not encoding:
        return are_stored(pool, keys)
    if pool.ledger and any(len(table.keys) for table in pool.ledger.rows.tables) and chunk.named:
        found, links, _ = pool.ledger.counted(keys, len(encoding.links))
        return np.asarray(found & (links == chunk.link_keys).all(axis=1))  # ids may start again
    time = reader.columns.get(encoding.time_column or "")
    if time is None or time.kind != "time":
        return None
    days = to_dense(chunk.x[:, [encoding.slices[time.name].start]])[:, 0]
    return days < np.float32(time.span)
