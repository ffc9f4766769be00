"""A table's rows and labels, played through a memory in order of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import DAY
from rkd.student.head import Head
from rkd.student.keys import NO_NODE
from rkd.student.operations import Recall

from . import memory_layout as layout
from .memory_state import MemoryState, numbered

if TYPE_CHECKING:
    from rkd.data.graph import Graph

_CHUNK_ROWS = 8192
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class History:
    """`entries` are the rows of a graph and of its tables of events, and `labelled` those with
    labels, each in order of its time. `empty` is a memory that has only the lookups.

    Entry i is row `rows[i]` of all the tables end to end, of which the graph's nodes come first.
    """

    empty: MemoryState
    rows: Array
    entries: Array
    labelled: Array

    @classmethod
    def of(cls, graph: "Graph", recall: Recall, known_at: Array | None = None) -> "History":
        """Every label in `graph.y` is heard, from `known_at` or else `graph.known_at` on."""
        known_at, state = graph.known_at if known_at is None else known_at, _empty(graph, recall)
        assert known_at is not None
        return cls.of_entries(state, _entries_of(graph, state), graph.head, graph.y, known_at)

    @classmethod
    def of_entries(
        cls, state: MemoryState, tables: list[Array], head: Head, y: Array, known_at: Array
    ) -> "History":
        """From each table's entries in any order, the questions' first."""
        entries = np.concatenate(tables)
        rows = np.argsort(entries[:, layout.TIME], kind="stable")
        known = in_order_known(rows[rows < len(y)], head, y, known_at)
        labelled = state.labelled(entries[known], head.targets(y[known]), known_at[known])
        return cls(state, rows, entries[rows], labelled)

    @property
    def recall(self) -> Recall:
        return self.empty.recall

    def recalled(self, wanted: Array, fed_at: Array | None = None) -> Array:
        """What the sorted nodes `wanted` recall, starting from an empty memory.

        It is fed as each row comes; or else each node hears only what came before its `fed_at`.
        """
        asked = np.flatnonzero(np.isin(self.rows, wanted))
        places = wanted.searchsorted(self.rows[asked])
        recalled = np.empty((len(wanted), self.recall.width), np.float32)
        turns = self._live(asked) if fed_at is None else self._stale(asked, fed_at[places])
        for own, readings in turns:
            recalled[places[own]] = readings
        return recalled

    def _live(self, asked: Array) -> Iterator[tuple[Array, Array]]:
        state = self.empty.emptied()
        state.expect_labels(self.labelled)
        for start in range(0, asked.max(initial=-1) + 1, _CHUNK_ROWS):
            entries = self.entries[start : start + _CHUNK_ROWS]
            own = np.arange(*asked.searchsorted([start, start + _CHUNK_ROWS]))
            if len(own):
                yield own, state.recalled(entries, observe=True)[asked[own] - start]
            else:
                state.observe(entries)

    def _stale(self, asked: Array, fed_at: Array) -> Iterator[tuple[Array, Array]]:
        state, order = self.empty.emptied(), np.argsort(fed_at, kind="stable")
        feeds, firsts = np.unique(fed_at[order], return_index=True)
        stops = np.r_[0, self.entries[:, layout.TIME].searchsorted(feeds)]
        label_stops = np.r_[0, self.labelled[:, layout.KNOWN_AT].searchsorted(feeds)]
        for turn, own in enumerate(np.split(order, firsts[1:]) if len(order) else ()):
            state.observe(self.entries[stops[turn] : stops[turn + 1]])
            state.observe_labels(self.labelled[label_stops[turn] : label_stops[turn + 1]])
            yield own, state.recalled(self.entries[asked[own]])


def in_order_known(rows: Array, head: Head, y: Array, known_at: Array) -> Array:
    """Those `rows` that have a label, as the labels come. One of no class of the head's is none."""
    rows = rows[(head.known(y) & ~head.strange(y))[rows]]
    return np.asarray(rows[np.argsort(known_at[rows], kind="stable")])


def _empty(graph: "Graph", recall: Recall) -> MemoryState:
    state = MemoryState(recall)
    for number, rows in enumerate(graph.lookups[: len(recall.memory.lookups)]):
        state.set_lookup(number, rows.keys, rows.x[:-1])
    return state


def _entries_of(graph: "Graph", state: MemoryState, ids: bool = False) -> list[Array]:
    assert graph.times is not None
    own = graph.x, graph.link_keys[0], graph.times, graph.keys if ids and graph.has_ids else None
    others = enumerate(graph.events[: len(state.memory.tables)], 1)
    return [
        state.entries(*own),
        *(state.entries(t.x, t.links, t.times, t.ids if ids else None, n) for n, t in others),
    ]


def remembering(graph: "Graph", recall: Recall) -> MemoryState:
    """A memory of every row and label of a table, and of the other tables."""
    assert graph.encoding is not None
    state = _empty(graph, recall)
    known_at = None if graph.encoding.label_time is None else graph.known_at
    remember(state, _entries_of(graph, state, ids=True), graph.head, graph.y, known_at)
    if link := graph.encoding.forecast_link:
        state.roster.add(link, graph.roster)
    return state


def remember(
    state: MemoryState, tables: list[Array], head: Head, y: Array, known_at: Array | None
) -> None:
    """Add each table's entries, and the labels of the first's. Those that it has count once.

    `known_at` is None if the table does not say when its labels became known. A label that becomes
    known after the last row waits for its time.
    """
    tables = [with_ids(state, entries) for entries in tables]
    times = tables[0][:, layout.TIME]
    latest = max(state.last_event, *(one[:, layout.TIME].max(initial=-np.inf) for one in tables))
    at = _implied_times(state, times, head.known(y), latest) if known_at is None else known_at
    y = head.only(y, np.flatnonzero(at >= state.horizon))  # an older one may have been counted
    if known_at is None and state.clock is not None:
        at = at.clip(state.clock)  # so that it replaces any label that the row had
    history = History.of_entries(state, tables, head, y, at)
    state.expect_labels(history.labelled)
    with numbered(np.arange(len(y))), numbered(history.rows):
        state.observe(history.entries, lenient=True)


def with_ids(state: MemoryState, entries: Array) -> Array:
    """One table's entries, with ids of their content if they have none.

    They are refused if the memory could have counted some of them under another kind of id.
    """
    if not len(entries):
        return entries
    words = entries.view(np.int64)
    unnamed, fed = bool((words[:, layout.ID] == NO_NODE).all()), state.fed(words[0, layout.TABLE])
    doubt = max(fed[layout.UNNAMED], fed[layout.NAMED if unnamed else layout.MADE_UP])
    if overlap := np.count_nonzero(entries[:, layout.TIME] <= doubt):
        raise RkdError(
            f"{overlap:,} rows are no later than the memory's last, which is dated "
            f"{state.written(doubt)}, and it cannot tell whether it has counted them: "
            "they or its own rows have no ids. Leave them out, or refresh on all the rows."
        )
    if unnamed:
        entries = entries.copy()
        entries.view(np.int64)[:, layout.ID] = ids_of_content(state, entries)
    return entries


def _implied_times(state: MemoryState, times: Array, labelled: Array, latest: float) -> Array:
    """Each label came after training's delay; or sooner, if the table shows that its latest did."""
    if not labelled.any():
        return times
    memory = state.memory
    lag = latest - times[labelled].max()
    unit = DAY if memory.dated else memory.lateness
    return np.asarray(times + min(memory.delay, lag // unit * unit))


def ids_of_content(state: MemoryState, entries: Array) -> Array:
    """Made-up ids, from all that the memory reads of each row. Equal rows are numbered."""
    words, hashes = entries.view(np.uint64), np.zeros(len(entries), np.uint64)
    for word in (layout.TIME, *range(layout.FIRST_KEY, words.shape[1] - len(state.memory.outputs))):
        hashes = (hashes ^ words[:, word]) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    ids, order = (hashes >> np.uint64(2)).astype(np.int64), np.argsort(hashes, kind="stable")
    ids[order] += np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
    return NO_NODE - 1 - ids
