"""A table's rows and labels, played through a memory in order of time."""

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
    """`entries` are a graph's rows, and `labelled` those with labels, each in order of its time.

    Entry i is node `nodes[i]`.
    """

    recall: Recall
    nodes: Array
    entries: Array
    labelled: Array

    @classmethod
    def of(cls, graph: "Graph", recall: Recall, known_at: Array | None = None) -> "History":
        """Every label in `graph.y` is heard, from `known_at` or else `graph.known_at` on."""
        known_at, state = graph.known_at if known_at is None else known_at, MemoryState(recall)
        assert known_at is not None
        return cls.of_entries(state, _entries_of(graph, state), graph.head, graph.y, known_at)

    @classmethod
    def of_entries(
        cls, state: MemoryState, entries: Array, head: Head, y: Array, known_at: Array
    ) -> "History":
        """From entries in any order."""
        nodes = np.argsort(entries[:, layout.TIME], kind="stable")
        known = in_order_known(nodes, head, y, known_at)
        labelled = state.labelled(entries[known], head.targets(y[known]), known_at[known])
        return cls(state.recall, nodes, entries[nodes], labelled)

    def recalled(
        self, wanted: Array, feeds: Array | None = None, live_events: bool = False
    ) -> Array:
        """What the sorted nodes `wanted` recall, starting from an empty memory.

        It is fed as each row comes; or only at the ascending times `feeds`, with all that came
        before. With `live_events`, just the labels wait for those times.
        """
        state, times = MemoryState(self.recall), self.entries[:, layout.TIME]
        recalled = np.empty((len(wanted), self.recall.width), np.float32)
        places = wanted.searchsorted(self.nodes).clip(max=max(len(wanted) - 1, 0))
        asked = wanted[places] == self.nodes if len(wanted) else np.zeros(len(times), bool)
        live = feeds is None or live_events
        if feeds is None:
            state.expect_labels(self.labelled)
        ends: Array = np.r_[[] if feeds is None else feeds, np.inf]
        stops, label_stops = (
            times.searchsorted(ends),
            self.labelled[:, layout.KNOWN_AT].searchsorted(ends),
        )
        start = label_start = 0
        for stop, label_stop in zip(stops, label_stops, strict=True):
            for first in range(start, stop, _CHUNK_ROWS):
                rows = slice(first, min(first + _CHUNK_ROWS, stop))
                entries, own = self.entries[rows], asked[rows]
                if not live:
                    recalled[places[rows][own]] = state.recalled(entries[own])
                elif own.any():
                    recalled[places[rows][own]] = state.recalled(entries, observe=True)[own]
                else:
                    state.observe(entries)
            if feeds is not None and stop < len(times):
                state.observe(self.entries[start : start if live else stop])
                state.observe_labels(self.labelled[label_start:label_stop])
            start, label_start = stop, label_stop
        return recalled


def in_order_known(rows: Array, head: Head, y: Array, known_at: Array) -> Array:
    """Those `rows` that have a label, as the labels come. One of no class of the head's is none."""
    rows = rows[(head.known(y) & ~head.strange(y))[rows]]
    return np.asarray(rows[np.argsort(known_at[rows], kind="stable")])


def _entries_of(graph: "Graph", state: MemoryState, ids: Array | None = None) -> Array:
    assert graph.times is not None
    links = np.column_stack([link.row_keys for link in graph.links])
    return state.entries(graph.x, links, graph.times, ids)


def remembering(graph: "Graph", recall: Recall) -> MemoryState:
    """A memory of every row and label of a table."""
    assert graph.encoding is not None
    state = MemoryState(recall)
    entries = _entries_of(graph, state, graph.keys if graph.has_ids else None)
    known_at = None if graph.encoding.label_time is None else graph.known_at
    remember(state, entries, graph.head, graph.y, known_at)
    return state


def remember(
    state: MemoryState, entries: Array, head: Head, y: Array, known_at: Array | None
) -> None:
    """Add a table's rows and labels. Those that it has already count once.

    `known_at` is None if the table does not say when its labels became known. A label that becomes
    known after the last row waits for its time.
    """
    times, events = entries[:, layout.TIME], state.counts["events"]
    by_content = bool((entries.view(np.int64)[:, layout.ID] == NO_NODE).all())
    overlap = np.count_nonzero(times <= state.last_event)
    if overlap and state.known_by_content != (events if by_content else 0):
        raise RkdError(
            f"{overlap:,} rows are no later than the memory's last, which is dated "
            f"{state.written(state.last_event)}, and it cannot tell whether it has counted them: "
            "they or its own rows have no ids. Leave them out, or refresh on all the rows."
        )
    if by_content:
        entries = entries.copy()
        entries.view(np.int64)[:, layout.ID] = ids_of_content(state, entries)
    at = _implied_times(state, times, head.known(y)) if known_at is None else known_at
    y = head.only(y, np.flatnonzero(at >= state.horizon))  # an older one may have been counted
    if known_at is None and state.clock is not None:
        at = at.clip(state.clock)  # so that it replaces any label that the row had
    history = History.of_entries(state, entries, head, y, at)
    state.expect_labels(history.labelled)
    with numbered(history.nodes):
        state.observe(history.entries, lenient=True)
    state.known_by_content += by_content * (state.counts["events"] - events)


def _implied_times(state: MemoryState, times: Array, labelled: Array) -> Array:
    """Each label came after training's delay; or sooner, if the table shows that its latest did."""
    if not labelled.any():
        return times
    memory = state.memory
    lag = max(times.max(), state.last_event) - times[labelled].max()
    unit = DAY if memory.dated else memory.lateness
    return np.asarray(times + min(memory.delay, lag // unit * unit))


def ids_of_content(state: MemoryState, entries: Array) -> Array:
    """Ids from all that the memory reads of each row. Equal rows of one table are numbered."""
    words, hashes = entries.view(np.uint64), np.zeros(len(entries), np.uint64)
    for word in (layout.TIME, *range(layout.FIRST_KEY, words.shape[1] - len(state.memory.outputs))):
        hashes = (hashes ^ words[:, word]) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    ids, order = (hashes >> np.uint64(2)).astype(np.int64), np.argsort(hashes, kind="stable")
    ids[order] += np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
    return ids
