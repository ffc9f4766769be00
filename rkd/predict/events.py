"""A whole table as a memory takes it: encoded in chunks, and then played in order of time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.threads import in_order
from rkd.data.options import DataOptions
from rkd.data.others import EventRows
from rkd.data.spool import Spool
from rkd.data.tables.cells import as_ids, is_text, to_numpy
from rkd.data.tables.encode import ids_of, times_of
from rkd.data.tables.label_times import delay_of, label_times
from rkd.data.tables.labels import read_labels
from rkd.data.tables.table import Cells, Table
from rkd.data.timed_batches import TimedBatch, packed, timed_spool
from rkd.runtime import memory_layout as layout
from rkd.runtime.history import Turn, Waiting, add_labels, times_to_remember, turn_of
from rkd.runtime.memory_state import MemoryState, numbered
from rkd.student.encoding import DAY
from rkd.student.keys import NO_NODE

from .inputs import Chunk, RawChunk, Reader, Tally
from .other_tables import GivenTables


class Played(NamedTuple):
    """Some questions of a batch, by their `places` there, and what they recall."""

    batch: TimedBatch
    places: Array
    recalled: Array


class _Part(NamedTuple):
    table: Table
    chunk: Chunk
    cells: Any
    times: Array
    y: Array


class Events:
    """`times`, `y` and `known_at` are in the table's order. All else waits in a `Spool`.

    If nothing says when the labels became known, `assumed` is set, and the delay is training's.
    `empty` has the lookups of the student's `memory`, or those that were given in their place.
    """

    def __init__(self, reader: Reader, memory: MemoryState) -> None:
        network, options = reader.network, reader.options
        assert network.encoding is not None
        self.reader, self.head, self._encoding = reader, network.head, network.encoding
        self.others = GivenTables(options, self._encoding, memory)
        self.empty, self._spool = self.others.empty, timed_spool()
        self.first_strange: object = None
        """The first label that is none of the student's classes, as it was written."""
        self._has_value = np.zeros(len(self._encoding.links), bool)
        times, ys, label_cells = [], [], []
        for table, chunk, cells, own, y in in_order(self._part, reader.batches()):
            assert chunk.link_keys is not None
            reader.tally.add(chunk.tally)
            self.others.count(0, table, chunk.link_keys)
            self._spool.add(cells)
            self._has_value |= (chunk.link_keys != NO_NODE).any(axis=0)
            if self.first_strange is None and (strange := self.head.strange(y)).any():
                self.first_strange = table[options.label_column][int(strange.argmax())].as_py()
            if options.label_time and options.label_time in table:
                label_cells.append(table[options.label_time])
            times.append(own)
            ys.append(y)
        self.times, self.y = np.concatenate(times), np.concatenate(ys)
        self.rows = len(self.y)
        self.columns = replace(table, columns=dict.fromkeys(table.columns), first=None)
        takes_ids = reader.needs_ids or bool(self._encoding.id_column)  # not after --ignore id
        self.has_ids = takes_ids and options.id_column in self.columns
        if len(gaps := np.flatnonzero(~np.isfinite(self.times))):
            name = self._encoding.time_columns[0].name
            raise self.columns.error(name, f"row {gaps[0] + 1} below the header has no time")
        if options.label_column not in (DataOptions.label_column, self._encoding.label_column):
            self.columns.written(options.label_column)  # refuses a column that is not there
        self.assumed, self.known_at = self._label_times(label_cells)
        for events in self.others.packed():
            self._spool.add(events.append_column("id", pa.nulls(len(events), cells["id"].type)))

    def _part(self, batch: RawChunk) -> _Part:
        table, options = batch.rows, self.reader.options
        if not isinstance(table, Table):
            raise RkdError("A student with a memory takes a table, with times and linked values.")
        chunk = self.reader.chunk(table, batch.start)
        times = times_of(table, self._encoding) if table.rows else np.empty(0)
        y = self.head.no_labels(table.rows) if chunk.y is None else chunk.y
        if chunk.y is None and options.label_column in table:
            y = read_labels(table, options.label_column, self.head, options.unlabelled)
        assert chunk.link_keys is not None
        rows = EventRows(chunk.x, chunk.link_keys, times, None)
        return _Part(
            table, chunk, packed(self._encoding, 0, batch.start, rows, id=chunk.ids), times, y
        )

    def _label_times(self, cells: list[Cells]) -> tuple[bool, Array]:
        told, table, memory = self.reader.options.label_time, self.columns, self.empty.memory
        if told and cells:
            table = replace(table, columns={table.written(told): _joined(cells)}, rows=self.rows)
        elif not told or (
            told == self._encoding.label_time and delay_of(told, memory.dated) is None
        ):
            return True, self.times + memory.delay
        time, labelled = self._encoding.time_columns[0], self.head.known(self.y)
        return False, label_times(table, told, time, self.times, labelled)

    def empty_links(self) -> list[str]:
        """The names of the linked columns that have no value."""
        links = zip(self._encoding.links, self._has_value, strict=True)
        return [link.name for link, has_value in links if not has_value]

    def past(self, saved: MemoryState | None) -> int:
        """How many rows would hear their own future in that memory."""
        if saved is None:
            return self.rows
        return 0 if saved.clock is None else int(np.count_nonzero(self.times < saved.clock))

    def _turns(
        self, known_at: Array | None, only_repeated: bool
    ) -> Iterator[tuple[TimedBatch, Turn]]:
        """With the labels that have a time in `known_at`."""

        def turn(cells: Any) -> tuple[TimedBatch, Turn]:
            own = turn_of(self.empty, batch := TimedBatch(cells, self._encoding))
            rows = own.rows[batch.questions]
            if known_at is not None:
                add_labels(
                    self.empty,
                    own.entries,
                    batch.questions,
                    self.head,
                    self.y[rows],
                    known_at[rows],
                )
                self._identify(batch, own.entries, only_repeated)
            return batch, own

        return in_order(turn, self._spool)

    def _identify(self, batch: TimedBatch, entries: Array, only_repeated: bool) -> None:
        """Give the questions their ids' keys, which are slow to make and to look up.

        A repeat has its row's time, so it is in the same batch.
        """
        places = batch.questions
        if not self.has_ids or not len(places):
            return
        ids = Table(self.columns.source, {"id": batch.cells["id"].take(places)}, len(places))
        if only_repeated:
            texts = as_ids(ids, "id", self._encoding.id_digits) if is_text(ids["id"]) else ids["id"]
            numbers = to_numpy(pc.dictionary_encode(texts, null_encoding="encode").indices)
            repeated = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
            ids, places = ids.take(repeated, ["id"]), places[repeated]
        if len(places):
            keys = ids_of(ids, replace(self._encoding, id_column="id"))
            assert keys is not None
            entries.view(np.int64)[places, layout.ID] = keys

    def to_remember(self, state: MemoryState) -> Iterator[Turn]:
        told = None if self.assumed else self.known_at
        latest = self.times.max(initial=self.others.end)
        known_at = times_to_remember(state, self.times, self.head.known(self.y), told, latest)
        return (turn for _, turn in self._turns(known_at, only_repeated=False))

    def played(self, saved: MemoryState | None, fed: bool = False) -> Iterator[Played]:
        """At least one. The `past` rows come first, and hear one another from an empty memory.

        The others hear `saved`; or if `fed`, a copy that goes on to observe them and their labels.
        Either way, they hear any later events of other tables that were given.
        """
        past = self.past(saved)
        clock = np.inf if saved is None else -np.inf if saved.clock is None else saved.clock
        if past or saved is None:
            if self.others.absent:
                why = "Rows from before the memory's clock are replayed. " * (saved is not None)
                raise RkdError(
                    f"{why}A replay starts from an empty memory, so it needs each table of events "
                    f"that the student hears: pass --events {self.others.absent[0]}=FILE."
                )
            turns = self._turns(self.known_at, only_repeated=True)
            yield from _played(self.empty.emptied(), turns, -np.inf, clock, True)
        if saved is None or 0 < past == self.rows:
            return
        if fed or self.others.rows or self.others.lookups:
            saved = self.others.renew_lookups(saved.copy())
        dates = self.known_at if self.has_ids else self.times  # ids tell which labels it has
        turns = self._turns(np.where(dates >= clock, self.known_at, np.nan) if fed else None, False)
        yield from _played(
            saved, turns, clock, np.inf, fed or layout.OTHER_TABLES * bool(self.others.rows)
        )

    def chunk(self, played: Played) -> Chunk:
        """Any thread may call this."""
        batch, places, recalled = played
        ids = batch.cells["id"].combine_chunks().take(places)
        return Chunk(ids, batch.features(places), recalled, self.y[batch["row"][places]], Tally())

    def in_given_order(self, answers: Iterable[tuple[Played, Any]]) -> Iterator[Any]:
        """From an Arrow table for all that is played."""
        if (np.diff(self.times) >= 0).all():
            yield from (table for _, table in answers)
            return
        spool = Spool("c")  # users' names, which SQL would have to quote, are put aside
        for played, table in answers:
            names, rows = table.column_names, pa.array(played.batch["row"][played.places])
            table = table.rename_columns([f"c{number}" for number in range(len(names))])
            spool.add(table.append_column("c", rows))
        yield from (table.drop_columns("c").rename_columns(names) for table in spool)

    def summary(self, saved: MemoryState | None, fed: bool = False) -> list[str]:
        """What `played` did."""
        past, lines = self.past(saved), []
        if saved is not None and saved.clock is not None:
            clock = saved.written(saved.clock)
            if past:
                lines.append(
                    f"{past:,} rows are dated before the memory's clock, {clock}, and would hear "
                    "their own future. They were replayed from an empty memory instead, and heard "
                    "only this table's earlier rows."
                )
            if past < self.rows:
                heard = "It was not fed, so they did not hear one another."
                heard = "They also heard this table's earlier rows and labels." if fed else heard
                lines.append(
                    f"{self.rows - past:,} rows were answered from the saved memory as of "
                    f"{clock}. {heard}"
                )
        return lines + self.label_notes() * bool(past) + self.others.missing_notes()

    def strange_notes(self) -> list[str]:
        count = np.count_nonzero(self.head.strange(self.y))
        return [f"{count:,} labels are none of the student's classes, and go unheard."] * bool(
            count
        )

    def label_notes(self) -> list[str]:
        if not self.head.known(self.y).any():
            return ["The table has no labels, so the replay heard none."]
        memory, notes = self.empty.memory, self.strange_notes()
        if self.assumed:
            delay = f"{memory.delay / DAY:.3g} days" if memory.dated else f"{memory.delay:.6g}"
            notes.append(
                f"The table does not say when its labels became known, so each was heard {delay} "
                "after its row, as in training."
            )
        return notes


def _played(
    state: MemoryState,
    turns: Iterable[tuple[TimedBatch, Turn]],
    start: float,
    stop: float,
    observes: int,
) -> Iterator[Played]:
    """The questions dated from `start` until before `stop`, among the events that `state` lacks."""
    waiting = Waiting(state)
    heard_until = np.array([state.fed(table)[layout.LAST] for table in range(len(layout.FED))])
    for batch, (entries, rows) in turns:
        waiting.add(entries)
        times = batch["time"]
        new = np.where(rows >= 0, times >= start, times > heard_until[batch["source"]])
        places = np.flatnonzero(new & (times < stop))
        asked = np.flatnonzero(rows[places] >= 0)
        if len(places) and len(due := waiting.until(times[places[-1]])):
            state.expect_labels(due)
        own = entries if len(places) == len(entries) else entries[places]
        with numbered(rows[places]):
            recalled = state.recalled(own, observes, asked)
        yield Played(batch, places[asked], recalled)
        if len(times) and times[-1] >= stop:
            return


def _joined(parts: Iterable[Cells]) -> Cells:
    """The files of a folder may give one column different types."""
    tables = [pa.table({"cells": cells}) for cells in parts]
    try:
        whole = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise RkdError(f"The table's parts do not agree: {error}") from None
    return whole.column(0).combine_chunks()
