"""A request to a model that has a memory: check it, log it, take it, and answer it.

Functions give a kernel's status, or `PROBLEM` with its text in the `CHANGE`.
"""

import math
from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import (
    bytes_at,
    cell_at,
    doubles_at,
    free,
    longs_at,
    part,
    plan_at,
    stack_words,
    try_lock,
    unlock,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.cells import CELL_BYTES, column_at, value_in
from rkd.runtime.kernels.encode import COLUMN_BYTES, encoded_at, encoding_at
from rkd.runtime.kernels.live import (
    ENCODED_WORDS,
    FEED_WORDS,
    answer_recalled,
    drop,
    read_entries,
    reader_of,
)
from rkd.runtime.kernels.memory import feed_at, take
from rkd.runtime.kernels.state import clock_of
from rkd.runtime.memory_layout import ID, KNOWN_AT, TIME
from rkd.student.encoding import DAY
from rkd.student.keys import FIRST_HASHED_KEY, NO_NODE

from .. import memory_tensors as names
from . import c_api as c
from .c_api import c_string
from .entries import entry_at, new_entry, row_of
from .image import memory_of, state_of
from .log import append, catch_up, head_at
from .log_layout import ASKING, ERASURE, EVENTS, LABELS, SKIPPING
from .metrics import show_metrics
from .replaying import advance, code_label, erase, leave_out_known

PROBLEM = -1
_DATE_BYTES, _DASH = len("2024-03-25"), ord("-")
_RECEIPT_BYTES = 8 * len(names.Receipt._fields)
_BEFORE_ITS_ROW = f"Its {names.LABEL_TIME} is not a time, or is before the row's own."
_OTHER_POSITION = "The memory is at another position in the stream. Nothing was changed."


@helper
def _stopped(change: Any, problem: int) -> int:
    change.problem = problem
    return PROBLEM if problem else layout.OK


@helper
def _complete_rows(model: Any, change: Any, feed: Any) -> int:
    """Give each row its label, and if it has no id, the caller's mark against repeats."""
    state, reader = state_of(model), reader_of(plan_at(part(model, model.plan)), 0)
    encoding = encoding_at(part(reader, reader.encoding))
    column = column_at(part(encoding, encoding.columns) + reader.time_cell * COLUMN_BYTES)
    for number in range(feed.count):
        row = row_of(model, feed, number)
        if change.once and longs_at(row)[ID] == NO_NODE:  # real ids are never negative
            longs_at(row)[ID] = NO_NODE - 1 - longs_at(change.once)[number] % FIRST_HASHED_KEY
        if change.kind == LABELS:
            time, clock = doubles_at(row)[TIME], clock_of(state)
            at = clock if time < clock else time
            if change.label_times:
                cell = cell_at(change.label_times + number * CELL_BYTES)
                at = value_in(column, cell)
                if cell.size == _DATE_BYTES and bytes_at(cell.value)[4] == _DASH and time % DAY:
                    at += DAY  # as `label_times_given` has it
                if at < time or not math.isfinite(at):
                    change.row = number + 1
                    return _stopped(change, c_string(_BEFORE_ITS_ROW))
            doubles_at(row)[KNOWN_AT] = at
            code_label(model, row, change.labels + 8 * number * memory_of(model).label_words)
    return layout.OK


@separate
def _taken(model: Any, change: Any, feed: Any, only_checks: bool) -> int:
    feed.only_checks = only_checks
    status = take(state_of(model), feed, KNOWN_AT if change.kind == LABELS else TIME)
    if status and status != layout.NO_MEMORY:
        change.row = feed.failed + 1
    return status


@separate
def _log_and_take(model: Any, change: Any, feed: Any, entry: Any) -> int:
    """Nothing is logged that would be refused, and nothing is taken that was not logged."""
    memory, has_rows = memory_of(model), change.kind == EVENTS or change.kind == LABELS
    entry.writer, given = 0 if change.position else memory.origin, longs_at(change.position)
    if change.position:
        if given[0] != memory.stream_number:
            return _stopped(change, c_string(_OTHER_POSITION))
        entry.stream_time, entry.stream_part, entry.stream_number = given[1], given[2], given[3]
        if has_rows:
            leave_out_known(model, feed, KNOWN_AT if change.kind == LABELS else TIME)
    else:
        entry.stream_time, entry.stream_part = memory.stream_time, memory.stream_part
        entry.stream_number = memory.stream_number
    status = _taken(model, change, feed, True) if has_rows else layout.OK
    status = status or _stopped(change, append(memory, entry))
    if status:
        return status
    advance(memory, entry)
    if change.kind == SKIPPING:
        state_of(model).refused += 1
        return layout.OK
    return _taken(model, change, feed, False) if has_rows else erase(model, entry, feed)


@helper
def _change(model: Any, work: Any, change: Any, feed: Any) -> int:
    status = _complete_rows(model, change, feed)
    if not status:
        entry, status = new_entry(model, change, work.cells, feed), layout.NO_MEMORY
        if entry:
            status = _log_and_take(model, change, feed, entry_at(entry))
        free(entry)
    if status and not change.position:  # a follower tries again, and then skips
        state_of(model).refused += 1
    show_metrics(model)
    return status


@helper
def _write_receipts(model: Any, rows: int, erased: int, receipts: int) -> None:
    memory, state = memory_of(model), state_of(model)
    clock = min(max(clock_of(state), -FIRST_HASHED_KEY), FIRST_HASHED_KEY)
    for row in range(rows if receipts else 0):
        words = longs_at(receipts + row * _RECEIPT_BYTES)
        words[0], words[1], words[2] = erased, math.floor(clock), memory.stream_time
        words[3], words[4] = memory.stream_part, memory.stream_number


@separate
def use_memory(model: Any, work: Any, change: Any, receipts: int) -> int:
    plan, memory = plan_at(part(model, model.plan)), memory_of(model)
    out, feed = encoded_at(stack_words(ENCODED_WORDS)), feed_at(stack_words(FEED_WORDS))
    work.memory = part(state_of(model), 0)
    status = read_entries(plan, work, out, feed) if work.cells else layout.OK
    if not status:
        lock = memory.head or work.memory
        while not try_lock(lock):
            c.sched_yield()
        if memory.head and memory.position != head_at(memory.head).end:  # another version's work
            status = _stopped(change, catch_up(model, 0, head_at(memory.head).end))
            show_metrics(model)
        if not status and change.kind == ASKING:
            status = _taken(model, change, feed, False)
        elif not status:
            status = _change(model, work, change, feed)
        _write_receipts(model, work.rows, feed.erased * (change.kind == ERASURE), receipts)
        unlock(lock)
    status = status or answer_recalled(plan, work, out, feed)
    drop(out, feed)
    return int(status)
