"""The tables of events and the lookups that a command is given beside its questions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array, places_among
from rkd.data.options import DataOptions
from rkd.data.others import LookupRows
from rkd.data.tables.others import (
    event_rows,
    lookup_rows,
    missing_note,
    other_file,
    read_other,
    roster_of,
    trained_sources,
)
from rkd.data.tables.sampling import renumbered
from rkd.data.tables.table import Table
from rkd.data.timed_batches import packed
from rkd.runtime.memory_state import MemoryState
from rkd.student.encoding import Encoding
from rkd.student.keys import NO_NODE


class GivenTables:
    """`lookups` are by number, and `empty` is a new memory with them and the student's others.

    `absent` names the student's tables of events that were not given. Once the others have been
    `packed`, they had so many `rows`, until the time `end`.
    """

    def __init__(self, options: DataOptions, encoding: Encoding, memory: MemoryState) -> None:
        self._options, self._encoding, self.roster = options, encoding, set[str]()
        self._events = trained_sources(options.events, encoding.events, "--events")
        self.absent = [name for name in encoding.events if name not in self._events]
        self.lookups: dict[int, LookupRows] = {}
        for name, source in trained_sources(options.lookup, encoding.lookups, "--lookup").items():
            table, number = read_other(source, name, options), list(encoding.lookups).index(name)
            self.lookups[number] = lookup_rows(table, encoding.lookups[name])
            self.roster.update(roster_of(table, encoding))
        self.empty, self.rows, self.end = self.renew_lookups(memory.emptied()), 0, -np.inf
        self._held = [np.sort(self.empty.held(number)) for number in range(len(encoding.lookups))]
        self._keys, self._missing = Counter[tuple[str, int]](), Counter[tuple[str, int]]()

    def renew_lookups(self, state: MemoryState) -> MemoryState:
        for number, rows in self.lookups.items():
            state.set_lookup(number, rows.keys, rows.x[:-1])
        return state

    def packed(self) -> Iterator[Any]:
        """The events, for a spool."""
        for name, source in self._events.items():
            number, first = self._encoding.table_number(name), 0
            for table in other_file(source, self._options).batches():
                with renumbered(range(first, first + table.rows)):
                    rows = event_rows(table, self._encoding.events[name])
                rows = replace(rows, delay=self.empty.memory.tables[number - 1].delay)
                self.count(number, table, rows.links)
                yield packed(self._encoding, number, first, rows)
                first, self.end = first + table.rows, rows.times.max(initial=self.end)
            self.rows += first

    def count(self, number: int, table: Table, links: Array) -> None:
        """Note the values of some rows of a table, which is 0 for the questions."""
        self.roster.update(roster_of(table, self._encoding))
        for (name, lookup), held in zip(self._encoding.lookups.items(), self._held, strict=True):
            keys = links[:, self._encoding.timed[number].links_like(lookup.links[0])]
            keys = self.empty.hidden(keys[keys != NO_NODE])
            self._keys[name, number] += len(keys)
            self._missing[name, number] += int(np.count_nonzero(places_among(keys, held) < 0))

    def missing_notes(self) -> list[str]:
        """The share of each table's keys that each lookup lacks."""
        names, shares = ["the questions", *self._encoding.events], dict[str, dict[str, float]]()
        for (lookup, table), count in sorted((+self._keys).items()):
            shares.setdefault(lookup, {})[names[table]] = self._missing[lookup, table] / count
        return [missing_note(*each) for each in shares.items()]
