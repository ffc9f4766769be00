"""A table's rows and labels, played through a memory in order of time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Head
from rkd.student.network import Network
from rkd.student.operations import Heard, Recall

from . import memory_layout as layout
from .memory_state import MemoryState

if TYPE_CHECKING:
    from rkd.data.graph import Graph

_CHUNK_ROWS = 8192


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
    def of(
        cls, graph: "Graph", recall: Recall, known_at: Array | None = None, ids: bool = False
    ) -> "History":
        """Every label in `graph.y` is heard, from `known_at` or else `graph.known_at` on."""
        known_at, times = graph.known_at if known_at is None else known_at, graph.times
        assert times is not None and known_at is not None
        state = MemoryState(recall)
        links = np.column_stack([link.row_keys for link in graph.links])
        entries = state.entries(
            graph.x, links, times, graph.keys if ids and graph.has_ids else None
        )
        return cls.of_entries(state, entries, graph.head, graph.y, known_at)

    @classmethod
    def of_entries(
        cls, state: MemoryState, entries: Array, head: Head, y: Array, known_at: Array
    ) -> "History":
        """From entries in any order. A label that is none of the head's classes is left out."""
        nodes = np.argsort(entries[:, layout.TIME], kind="stable")
        known = nodes[(head.known(y) & ~head.strange(y))[nodes]]
        known = known[np.argsort(known_at[known], kind="stable")]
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

    def add_to(self, state: MemoryState) -> MemoryState:
        """Labels that become known after the last row wait for their time."""
        state.expect_labels(self.labelled)
        state.observe(self.entries, lenient=True)
        return state


def remembering(graph: "Graph", recall: Recall) -> MemoryState:
    """A memory of every row and label of a table.

    Where the table does not say when its labels became known, they are known by its end.
    """
    assert graph.encoding and graph.times is not None and graph.known_at is not None
    told = graph.encoding.label_time is not None
    known_at = graph.known_at if told else np.minimum(graph.known_at, graph.times.max())
    return History.of(graph, recall, known_at, ids=True).add_to(MemoryState(recall))


def heard_by(graph: "Graph", network: Network, nodes: Array) -> Heard:
    """What sorted `nodes` hear in a request; for a memory, one that was fed as the rows came."""
    if network.recall:
        return History.of(graph, network.recall).recalled(nodes)
    return graph.neighbors(nodes) if network.pool else None
