"""The tables of events and the lookups that a command is given beside its questions."""

import numpy as np

from rkd.base.arrays import Array
from rkd.data.options import DataOptions
from rkd.data.others import LookupRows
from rkd.data.tables.others import (
    event_rows,
    lookup_rows,
    missing_note,
    read_other,
    roster_of,
    trained_sources,
)
from rkd.runtime import memory_layout as layout
from rkd.runtime.memory_state import MemoryState
from rkd.student.encoding import Encoding
from rkd.student.keys import NO_NODE


class GivenTables:
    """`entries` are by the table's number, and `lookups` by the lookup's. `absent` are the names of
    the student's tables of events that were not given.
    """

    def __init__(self, options: DataOptions, encoding: Encoding, state: MemoryState) -> None:
        self._encoding, self.roster = encoding, list[str]()
        self.entries: dict[int, Array] = {}
        self.lookups: dict[int, LookupRows] = {}
        events = trained_sources(options.events, encoding.events, "--events")
        lookups = trained_sources(options.lookup, encoding.lookups, "--lookup")
        self.absent = [name for name in encoding.events if name not in events]
        for name, source in (events | lookups).items():
            table = read_other(source, name, options)
            if name in events:
                rows, number = event_rows(table, encoding.events[name]), encoding.table_number(name)
                self.entries[number] = state.entries(
                    rows.x, rows.links, rows.times, rows.ids, number
                )
            else:
                number = list(encoding.lookups).index(name)
                self.lookups[number] = lookup_rows(table, encoding.lookups[name])
            self.roster += roster_of(table, encoding)

    def renew_lookups(self, state: MemoryState) -> MemoryState:
        for number, rows in self.lookups.items():
            state.set_lookup(number, rows.keys, rows.x[:-1])
        return state

    def in_order(self, after: MemoryState) -> Array:
        """The events that are later than all of their table in that memory, by their times."""
        later = [
            own[own[:, layout.TIME] > after.fed(n)[layout.LAST]] for n, own in self.entries.items()
        ]
        entries = np.concatenate([after.no_entries, *later])
        return np.asarray(entries[np.argsort(entries[:, layout.TIME], kind="stable")])

    def missing_notes(self, state: MemoryState, questions: Array) -> list[str]:
        """The share of the keys in these `questions` and the events that each lookup lacks."""
        names, notes = ["the questions", *self._encoding.events], []
        for number, (name, lookup) in enumerate(self._encoding.lookups.items()):
            shares, held = {}, state.held(number)
            for table, entries in ({0: questions} | self.entries).items():
                places = self._encoding.timed[table].links_like(lookup.links[0])
                keys = entries.view(np.int64)[:, layout.FIRST_KEY :][:, places]
                if len(keys := keys[keys != NO_NODE]):
                    shares[names[table]] = float(np.isin(keys, held, invert=True).mean())
            notes += [missing_note(name, shares)] * bool(shares)
        return notes
