"""A whole table as a memory takes it: encoded in chunks, and then played in order of time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.threads import in_order
from rkd.data.options import DataOptions
from rkd.data.tables.cells import as_ids, is_text, to_numpy
from rkd.data.tables.encode import ids_of, times_of
from rkd.data.tables.label_times import delay_of, label_times
from rkd.data.tables.labels import read_labels
from rkd.data.tables.others import roster_of
from rkd.data.tables.table import Cells, Table, plain_name
from rkd.runtime import memory_layout as layout
from rkd.runtime.history import in_order_known
from rkd.runtime.memory_state import MemoryState, numbered
from rkd.student.encoding import DAY
from rkd.student.keys import NO_NODE

from .inputs import Chunk, RawChunk, Reader, Tally
from .other_tables import GivenTables

_TURN_ROWS = 16_384


class Turn(NamedTuple):
    """Some rows' places in the table, and what they recall."""

    rows: Array
    recalled: Array


class _Part(NamedTuple):
    """`rest` has the cells of the labels and their times, and only the other columns' names."""

    chunk: Chunk
    entries: Array
    y: Array
    rest: Table


class Events:
    """`x`, `ids`, `entries`, `times`, `y` and `known_at` are in the table's order. The entries
    have no ids until `identify` is called.

    If nothing says when the labels became known, `assumed` is set, and the delay is training's.
    `empty` has the lookups of the student's `memory`, or those that were given in their place.
    """

    def __init__(self, reader: Reader, memory: MemoryState) -> None:
        network, options = reader.network, reader.options
        assert network.encoding is not None
        self.reader, self.head, self._encoding = reader, network.head, network.encoding
        self.others = GivenTables(options, self._encoding, memory)
        self.empty = self.others.renew_lookups(memory.emptied())
        self.roster: list[str] = []
        chunks, entries, ys, rests = zip(*in_order(self._part, reader.batches()), strict=True)
        for chunk in chunks:
            reader.tally.add(chunk.tally)
        self.x = sp.vstack([sp.csr_array(chunk.x) for chunk in chunks], "csr")
        self.ids = _joined(chunk.ids for chunk in chunks)
        self.entries, self.y = np.concatenate(entries), np.concatenate(ys)
        self.times, self.rows = self.entries[:, layout.TIME].copy(), len(self.entries)
        self._rests: tuple[Table, ...] = rests
        self.columns = self._rests[0]
        takes_ids = reader.needs_ids or bool(self._encoding.id_column)  # not after --ignore id
        self.has_ids = takes_ids and options.id_column in self.columns
        if len(gaps := np.flatnonzero(~np.isfinite(self.times))):
            name = self._encoding.time_columns[0].name
            raise self.columns.error(name, f"row {gaps[0] + 1} below the header has no time")
        if options.label_column not in (DataOptions.label_column, self._encoding.label_column):
            self.columns.written(options.label_column)  # refuses a column that is not there
        self.assumed, self.known_at = self._label_times()
        self._order = np.argsort(self.times, kind="stable")

    def _part(self, batch: RawChunk) -> _Part:
        table, options = batch.rows, self.reader.options
        if not isinstance(table, Table):
            raise RkdError("A student with a memory takes a table, with times and linked values.")
        chunk = self.reader.chunk(table, batch.start)
        times = times_of(table, self._encoding) if table.rows else np.empty(0)
        y = self.head.no_labels(table.rows) if chunk.y is None else chunk.y
        if chunk.y is None and options.label_column in table:
            y = read_labels(table, options.label_column, self.head, options.unlabelled)
        columns = dict.fromkeys(table.columns)
        for name in options.label_column, options.label_time:
            if name and name in table:
                columns[table.names[plain_name(name)]] = table[name]
        assert chunk.link_keys is not None
        self.roster += roster_of(table, self._encoding)
        entries = self.empty.entries(chunk.x, chunk.link_keys, times)
        return _Part(chunk, entries, y, replace(table, columns=columns, first=None))

    def cells(self, name: str) -> Cells:
        """Of the labels or their times, as they were written."""
        return _joined(rest[name] for rest in self._rests)

    def _label_times(self) -> tuple[bool, Array]:
        told, table, memory = self.reader.options.label_time, self.columns, self.empty.memory
        if told and told in table:
            table = replace(table, columns={table.written(told): self.cells(told)}, rows=self.rows)
        elif not told or (
            told == self._encoding.label_time and delay_of(told, memory.dated) is None
        ):
            return True, self.times + memory.delay
        time, labelled = self._encoding.time_columns[0], self.head.known(self.y)
        return False, label_times(table, told, time, self.times, labelled)

    def identify(self, only_repeated: bool = False) -> None:
        """Give the entries their ids' keys. Those of text are slow to make, and all to look up."""
        if not self.has_ids or not self.rows:
            return
        ids, rows = Table(self.columns.source, {"id": self.ids}, self.rows), np.arange(self.rows)
        if only_repeated:
            texts = as_ids(ids, "id", self._encoding.id_digits) if is_text(ids["id"]) else ids["id"]
            if pc.all(pc.less(texts[:-1], texts[1:]), skip_nulls=False).as_py():
                return
            places = to_numpy(pc.dictionary_encode(texts, null_encoding="encode").indices)
            rows = np.flatnonzero(np.bincount(places)[places] > 1)
        if len(rows):
            keys = ids_of(ids.take(rows, ["id"]), replace(self._encoding, id_column="id"))
            assert keys is not None
            self.entries.view(np.int64)[rows, layout.ID] = keys

    def empty_links(self) -> list[str]:
        """The names of the linked columns that have no value."""
        keys = self.entries.view(np.int64)[:, layout.FIRST_KEY :]
        links = enumerate(self._encoding.links)
        return [link.name for place, link in links if (keys[:, place] == NO_NODE).all()]

    def past(self, saved: MemoryState | None) -> int:
        """How many rows would hear their own future in that memory."""
        if saved is None:
            return self.rows
        return 0 if saved.clock is None else int(np.count_nonzero(self.times < saved.clock))

    def played(self, saved: MemoryState | None, fed: bool = False) -> Iterator[Turn]:
        """At least one turn. The `past` rows come first, and hear one another from an empty memory.

        The others hear `saved`; or if `fed`, a copy that goes on to observe them and their labels.
        Either way, they hear any later events of other tables that were given.
        """
        past, labels = (
            self.past(saved),
            in_order_known(self._order, self.head, self.y, self.known_at),
        )
        if past or saved is None:
            if self.others.absent:
                why = "Rows from before the memory's clock are replayed. " * (saved is not None)
                raise RkdError(
                    f"{why}A replay starts from an empty memory, so it needs each table of events "
                    f"that the student hears: pass --events {self.others.absent[0]}=FILE."
                )
            self.identify(only_repeated=True)
            yield from self._turns(self.empty.emptied(), self._order[:past], labels)
        if saved is None or 0 < past == self.rows:
            return
        if fed or self.others.entries or self.others.lookups:
            saved = self.others.renew_lookups(saved.copy())
        if not fed:
            yield from self._turns(saved, self._order[past:], None)
            return
        self.identify()
        dates = self.known_at if self.has_ids else self.times  # ids tell which labels it has
        new = labels if saved.clock is None else labels[dates[labels] >= saved.clock]
        yield from self._turns(saved, self._order[past:], new)

    def _turns(self, state: MemoryState, rows: Array, labels: Array | None) -> Iterator[Turn]:
        """With `labels`, the rows that have them as they become known, `state` is fed."""
        turns = np.split(rows, range(_TURN_ROWS, len(rows), _TURN_ROWS))
        ends = self.times[[turn[-1] for turn in turns[:-1]]]
        told = rows[:0] if labels is None else labels
        due = np.split(told, self.known_at[told].searchsorted(ends, "right"))
        others = self.others.in_order(after=state)
        last = self.times[rows].max(initial=-np.inf)
        others_due = np.split(others, others[:, layout.TIME].searchsorted(np.r_[ends, last]))
        observes = labels is not None or layout.OTHER_TABLES * bool(len(others))

        def gathered(number: int) -> tuple[Array, Array]:
            own, known = self.entries.take(turns[number], axis=0), due[number]
            targets, entries = self.head.targets(self.y[known]), self.entries.take(known, axis=0)
            own = np.r_[own, others_due[number]] if len(others) else own
            return own, state.labelled(entries, targets, self.known_at[known])

        for turn, (entries, labelled) in zip(
            turns, in_order(gathered, range(len(turns))), strict=True
        ):
            if len(labelled):
                state.expect_labels(labelled)
            with numbered(turn):
                recalled = state.recalled(entries, observes)
            yield Turn(turn, recalled[: len(turn)])

    def chunk(self, rows: Array, recalled: Array) -> Chunk:
        """Any thread may call this."""
        return Chunk(self.ids.take(rows), self.x[rows], recalled, self.y[rows], Tally())

    def in_given_order(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """From a table for each turn."""
        if (np.diff(self.times) >= 0).all():
            yield from tables
            return
        whole = pa.concat_tables(tables).combine_chunks()
        places = np.argsort(self._order)
        for start in range(0, self.rows, _TURN_ROWS):
            yield whole.take(places[start : start + _TURN_ROWS])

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
        missing = self.others.missing_notes(self.empty, self.entries)
        return lines + self.label_notes() * bool(past) + missing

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


def _joined(parts: Iterable[Cells]) -> Cells:
    """The files of a folder may give one column different types."""
    tables = [pa.table({"cells": cells}) for cells in parts]
    try:
        whole = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise RkdError(f"The table's parts do not agree: {error}") from None
    return whole.column(0).combine_chunks()
