"""What a graph's rows recall of a memory that is fed live, and of memories that are not."""

import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from rkd.base.arrays import Array, places_among
from rkd.base.progress import Progress
from rkd.base.threads import in_order
from rkd.data.graph import Graph
from rkd.data.timed_batches import TimedBatch
from rkd.runtime import memory_layout as layout
from rkd.runtime.history import (
    LIVE,
    Stale,
    Turn,
    add_labels,
    implied_delay,
    remember,
    replayed,
    times_to_remember,
    turn_of,
    with_ids,
)
from rkd.runtime.memory_state import MemoryState
from rkd.student.encoding import DAY
from rkd.student.memory import Memory
from rkd.student.operations import Recall

NIGHTLY, AGED, AGED_AGAIN = range(3)
"""The versions of a memory that is not fed live. For a test row, `AGED` is never fed."""
_MOST_NIGHTS, _FEWEST_NIGHTS, _FEEDS_WITHOUT_NIGHTS = 300, 2, 10
_LONGEST_AGE = 1.5
"""Of the age beyond which a memory is read as if no more time passed."""


def night_of_tests(graph: Graph, memory: Memory) -> float:
    """A day; or where the test rows do not span days, a tenth of their time."""
    assert graph.times is not None
    span = float(np.ptp(graph.times[graph.test]))
    if memory.dated and not 0 < span < _FEWEST_NIGHTS * DAY:
        return DAY
    return span / _FEEDS_WITHOUT_NIGHTS or 1.0


def feedings(graph: Graph, memory: Memory) -> Array:
    """`[versions, nodes]`: when each row's memory was last fed.

    Other rows hear memories of all ages. Test rows hear all that came before the first of them.
    """
    times = graph.times
    assert times is not None
    night = max(float(np.ptp(times)) / _MOST_NIGHTS, DAY * memory.dated, 1e-9)
    ages = np.random.default_rng(0).uniform(0, _LONGEST_AGE * memory.oldest, (len(times), 3)).T
    ages[NIGHTLY] = 0
    fed_at = (times - ages) // night * night
    if len(graph.test):
        own, night = times[graph.test], night_of_tests(graph, memory)
        fed_at[NIGHTLY, graph.test] = (own // night * night).clip(own.min())
        fed_at[AGED, graph.test], fed_at[AGED_AGAIN, graph.test] = own.min(), np.nan
    return np.asarray(fed_at)


def recalled(
    graph: Graph, recall: Recall, nodes: Array, version: int = LIVE, known_at: Array | None = None
) -> Array:
    """For sorted `nodes`. Every label is heard, from `known_at` or else `graph.known_at` on."""
    if isinstance(graph.recording, Recording):
        assert graph.raw is not None and known_at is None
        return graph.recording.readings(recall, graph.raw.places[nodes], version)
    assert graph.times is not None
    state = _empty(graph, _at_any_time(recall))
    found = np.empty((len(nodes), recall.width), np.float32)
    own, stale = _entries(graph, state, graph.known_at if known_at is None else known_at), None
    last = graph.times[nodes].max(initial=-np.inf)
    if version != LIVE:
        stale = Stale(own[0][nodes], feedings(graph, recall.memory)[[version]][:, nodes])
    for _, places, readings in replayed(
        state, _turns(own, last), nodes[: None if stale is None else 0], stale
    ):
        found[places] = readings
    return found


def remembering(graph: Graph, recall: Recall) -> MemoryState:
    """A memory of every row and label of a table, and of the other tables."""
    assert graph.encoding is not None and graph.times is not None
    if isinstance(graph.recording, Recording):
        (state := graph.recording.state).serve(recall)
        if graph.encoding.label_time is None:  # they wait only by assumption
            late = state.taken_waiting()
            delay = implied_delay(state, late[:, layout.TIME], graph.end)
            late[:, layout.KNOWN_AT] = late[:, layout.TIME] + delay
            state.expect_labels(late)
            state.observe(state.no_entries)
    else:
        state, told = _empty(graph, recall), graph.known_at if graph.encoding.label_time else None
        known_at = times_to_remember(state, graph.times, graph.head.known(graph.y), told, graph.end)
        remember(state, _turns(_entries(graph, state, known_at, ids=True), np.inf))
    if link := graph.encoding.forecast_link:
        state.roster.add(link, graph.roster)
    return state


def shelf_bytes(graph: Graph, memory: Memory) -> Array:
    """What each shelf of a memory holds once it has heard the graph."""
    state = _empty(graph, _at_any_time(Recall.of_everything(memory)))
    deque(
        replayed(state, _turns(_entries(graph, state, graph.known_at), np.inf), graph.test[:0]), 0
    )
    return state.shelf_bytes


def _at_any_time(recall: Recall) -> Recall:
    """No row of the table is too far ahead, even of a memory that is never fed."""
    return replace(recall, memory=replace(recall.memory, ahead=np.inf))


def _empty(graph: Graph, recall: Recall) -> MemoryState:
    state = MemoryState(recall)
    for number, rows in enumerate(graph.lookups[: len(recall.memory.lookups)]):
        state.set_lookup(number, rows.keys, rows.x[:-1])
    return state


def _entries(
    graph: Graph, state: MemoryState, known_at: Array | None, ids: bool = False
) -> list[Array]:
    """Of the questions, and of each table of events that the memory hears."""
    assert graph.times is not None and known_at is not None
    keys = graph.keys if ids and graph.has_ids else None
    own = state.entries(graph.x, graph.link_keys[0], graph.times, keys)
    add_labels(state, own, np.arange(len(own)), graph.head, graph.y, known_at)
    others = enumerate(graph.events[: len(state.memory.tables)], 1)
    return [
        own,
        *(state.entries(t.x, t.links, t.times, t.ids if ids else None, n) for n, t in others),
    ]


def _turns(tables: list[Array], last: float) -> list[Turn]:
    """Until the time `last`."""
    entries = np.concatenate(tables)
    order = np.argsort(entries[:, layout.TIME], kind="stable")
    order = order[: np.count_nonzero(entries[:, layout.TIME] <= last)]
    return [Turn(entries.take(order, axis=0), np.where(order < len(tables[0]), order, -1))]


@dataclass(frozen=True)
class Recording:
    """The one replay of tables that are too large to hold, for the sample that is learned from.

    The `file` has every reading of every version, in `parts`: a version and some of the sample's
    rows. `state` is what the `memory` holds at the end.
    """

    memory: Memory
    state: MemoryState
    file: IO[bytes]
    parts: list[tuple[int, Array]]

    @classmethod
    def of(cls, graph: Graph, memory: Memory, show: Progress) -> "Recording":
        """`show` is told the share of the rows that are done."""
        large, encoding, head = graph.large, graph.encoding, graph.head
        assert large is not None and encoding is not None
        state = _empty(graph, _at_any_time(Recall.of_everything(memory)))
        stale = Stale(_entries(graph, state, graph.known_at)[0], feedings(graph, memory))

        def turn(cells: object) -> Turn:
            own = turn_of(state, batch := TimedBatch(cells, encoding))
            y = batch.matrix("y", graph.y.dtype).reshape(-1, *graph.y.shape[1:])[batch.questions]
            add_labels(
                state, own.entries, batch.questions, head, y, batch["known_at"][batch.questions]
            )
            return own

        def turns() -> Iterator[Turn]:
            done = 0
            for entries, rows in in_order(turn, large.spool):
                yield Turn(with_ids(state, entries), rows)
                show((done := done + len(rows)) / large.spool.rows)

        recording = cls(memory, state, tempfile.TemporaryFile(), [])  # noqa: SIM115
        for version, places, readings in replayed(state, turns(), large.sampled, stale):
            if len(places):
                recording.file.write(readings.data)
                recording.parts.append((version, places))
        return recording

    def readings(self, recall: Recall, rows: Array, version: int) -> Array:
        """For some of the sample's `rows`, which are sorted."""
        found = np.empty((len(rows), recall.width), np.float32)
        width = len(self.memory.readings)
        offset = 0
        for own, part in self.parts:
            places = places_among(part, rows) if own == version else part[:0]
            size = 4 * len(part) * width
            if (places >= 0).any():
                self.file.seek(offset)
                held = np.frombuffer(self.file.read(size), np.float32).reshape(-1, width)
                found[places[places >= 0]] = held[places >= 0][:, recall.kept]
            offset += size
        return found.clip(recall.low, recall.high, out=found)
