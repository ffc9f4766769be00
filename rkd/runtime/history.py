"""Rows and labels, played through a memory in order of time.

They come in *turns*: entries in order of time, of which those of one time are in one turn. An entry
that has a label holds its code and when it became known, and any other has NaN there.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rkd.base.arrays import Array, places_among
from rkd.base.errors import RkdError
from rkd.student.encoding import DAY
from rkd.student.head import Head
from rkd.student.keys import NO_NODE

from . import memory_layout as layout
from .memory_state import MemoryState, numbered

if TYPE_CHECKING:
    from rkd.data.timed_batches import TimedBatch

_MIXER = np.uint64(0x9E3779B97F4A7C15)
LIVE = -1


class Turn(NamedTuple):
    """`rows` number the questions among the `entries`, and are -1 for other tables' events."""

    entries: Array
    rows: Array


def turn_of(state: MemoryState, batch: "TimedBatch") -> Turn:
    """Without labels."""
    entries = np.empty((len(batch.cells), state.no_entries.shape[1]))
    for table, places, own in batch.by_table():
        entries[places] = state.entries(own.x, own.links, own.times, own.ids, table)
    entries[:, layout.TIME] = batch["time"] + 0.0  # which has any table's delay already
    return Turn(entries, np.where(batch["source"] == 0, batch["row"], -1))


def add_labels(
    state: MemoryState, entries: Array, places: Array, head: Head, y: Array, known_at: Array
) -> None:
    """To the entries at these `places`. One of no class of the head's is none."""
    known = head.known(y) & ~head.strange(y) & ~np.isnan(known_at)
    own = places[known]
    entries[own] = state.labelled(entries[own], head.targets(y[known]), known_at[known])


class Waiting:
    """The labels of rows that have come, until they become known."""

    def __init__(self, state: MemoryState) -> None:
        self._none, self._parts, self._firsts = state.no_entries, list[Array](), np.empty(0)

    def add(self, entries: Array) -> None:
        known_at = entries[:, layout.KNOWN_AT]
        order = np.argsort(known_at, kind="stable")[: np.count_nonzero(~np.isnan(known_at))]
        if len(order):
            self._parts.append(entries.take(order, axis=0))
            self._firsts = np.append(self._firsts, known_at[order[0]])

    def until(self, time: float) -> Array:
        """Take those that are known by then, in order."""
        due = [self._none]
        for number in np.flatnonzero(self._firsts <= time)[::-1]:
            part = self._parts[number]
            stop = part[:, layout.KNOWN_AT].searchsorted(time, "right")
            due.insert(1, part[:stop])
            if stop < len(part):
                self._parts[number], self._firsts[number] = part[stop:], part[stop, layout.KNOWN_AT]
            else:
                del self._parts[number]
                self._firsts = np.delete(self._firsts, number)
        labels = np.concatenate(due)
        return labels.take(np.argsort(labels[:, layout.KNOWN_AT], kind="stable"), axis=0)


class Stale(NamedTuple):
    """Questions that hear only what came before a time: `fed_at` is `[versions, questions]`."""

    entries: Array
    fed_at: Array


def replayed(
    state: MemoryState, turns: Iterable[Turn], wanted: Array, stale: Stale | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """Feed a memory, and give what is recalled on the way: a version, its places and its readings.

    Version `LIVE` is for the sorted rows `wanted`, each as it comes. The others are `stale`'s.
    """
    waiting, fed_at = Waiting(state), stale.fed_at if stale else np.empty((0, 0))
    order = np.argsort(fed_at, axis=None, kind="stable")[: np.count_nonzero(~np.isnan(fed_at))]
    feeds, firsts = np.unique(fed_at.ravel()[order], return_index=True)
    asked = list(zip(feeds, np.split(order, firsts[1:]), strict=False))[::-1]

    def observed(entries: Array, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        if len(entries):
            state.expect_labels(waiting.until(entries[-1, layout.TIME]))
            own = np.flatnonzero((places := places_among(rows, wanted)) >= 0)
            yield LIVE, places[own], state.recalled(entries, True, own)

    def unfed() -> Iterator[tuple[int, Array, Array]]:
        assert stale is not None
        feed, own = asked.pop()
        state.observe_labels(waiting.until(np.nextafter(feed, -np.inf)))
        versions, places = np.divmod(own, fed_at.shape[1])
        readings = state.recalled(stale.entries[places])
        for version in np.unique(versions).tolist():
            yield version, places[versions == version], readings[versions == version]

    for entries, rows in turns:
        waiting.add(entries)
        start, times = 0, entries[:, layout.TIME].copy()
        while asked and len(times) and asked[-1][0] <= times[-1]:
            stop = times.searchsorted(asked[-1][0])
            yield from observed(entries[start:stop], rows[start:stop])
            yield from unfed()
            start = stop
        yield from observed(entries[start:], rows[start:])
    while asked:
        yield from unfed()
    state.expect_labels(waiting.until(np.inf))


def remember(state: MemoryState, turns: Iterable[Turn]) -> None:
    """Add rows and labels, however late. Those that it has already count once.

    A label that becomes known after the last row waits for its time.
    """
    waiting = Waiting(state)
    for entries, rows in turns:
        if len(entries):
            waiting.add(with_ids(state, entries))
            state.expect_labels(waiting.until(entries[-1, layout.TIME]))
            with numbered(rows):
                state.observe(entries, lenient=True)
    state.expect_labels(waiting.until(np.inf))
    state.observe(state.no_entries)  # which takes those that are known by its clock


def implied_delay(state: MemoryState, labelled: Array, latest: float) -> float:
    """Training's; or less, if the rows of the times `labelled` had their labels by `latest`."""
    if not len(labelled):
        return 0.0
    memory, lag = state.memory, max(latest, state.last_event) - labelled.max()
    unit = DAY if memory.dated else memory.lateness
    return float(min(memory.delay, lag // unit * unit))


def times_to_remember(
    state: MemoryState, times: Array, labelled: Array, known_at: Array | None, latest: float
) -> Array:
    """When it is to hear each row's label, or NaN for one so old that it may have been counted.

    Where `known_at` is None, each came after the `implied_delay`.
    """
    at = times + implied_delay(state, times[labelled], latest) if known_at is None else known_at
    at = np.where(at >= state.horizon, at, np.nan)
    if known_at is None and state.clock is not None:
        return at.clip(state.clock)  # so that it replaces any label that the row had
    return at


def with_ids(state: MemoryState, entries: Array) -> Array:
    """Give ids of their content to a table's entries that have none.

    They are refused if the memory could have counted some of them under another kind of id.
    """
    words = entries.view(np.int64)
    for table in np.unique(words[:, layout.TABLE]):
        own, fed = np.flatnonzero(words[:, layout.TABLE] == table), state.fed(table)
        unnamed, times = own[words[own, layout.ID] == NO_NODE], entries[own, layout.TIME]
        named_until = fed[layout.NAMED if len(unnamed) == len(own) else layout.MADE_UP]
        if times[0] <= (doubt := max(fed[layout.UNNAMED], named_until)):
            raise RkdError(
                f"Some rows are no later than the memory's last, which is dated "
                f"{state.written(doubt)}, and it cannot tell whether it has counted them: "
                "they or its own rows have no ids. Leave them out, or refresh on all the rows."
            )
        if len(unnamed) == len(own):
            words[own, layout.ID] = ids_of_content(state, entries[own])
    return entries


def ids_of_content(state: MemoryState, entries: Array) -> Array:
    """Made-up ids, from all that the memory reads of each row. Equal rows are numbered."""
    words, hashes = entries.view(np.uint64), np.zeros(len(entries), np.uint64)
    for word in (layout.TIME, *range(layout.FIRST_KEY, words.shape[1] - len(state.memory.outputs))):
        hashes = (hashes ^ words[:, word]) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    ids, order = (hashes >> np.uint64(2)).astype(np.int64), np.argsort(hashes, kind="stable")
    ids[order] += np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
    return NO_NODE - 1 - ids
