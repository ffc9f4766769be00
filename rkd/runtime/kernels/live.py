"""The whole path for a student with a memory: raw cells, what they recall, and their answers."""

import math
from typing import Any

from rkd.base.jit import helper
from rkd.student.encoding import DAY
from rkd.student.keys import NO_NODE

from .. import layout, memory_layout
from .addresses import (
    cell_at,
    copy,
    doubles_at,
    free,
    ints_at,
    longs_at,
    malloc,
    part,
    plan_at,
    record_at,
    request_at,
    stack_words,
    try_lock,
    unlock,
)
from .build import separate
from .cells import CELL_BYTES, column_at, text_in, value_in
from .encode import COLUMN_BYTES, encode, encoded_at, encoding_at
from .forward import forward
from .keys import node_key
from .memory import feed_at, prepare, take
from .state import rules_at, state_at

_REQUEST_WORDS, ENCODED_WORDS = layout.REQUEST.itemsize // 8, layout.ENCODED.itemsize // 8
FEED_WORDS = memory_layout.FEED.itemsize // 8
_reader_at, _READER_BYTES = record_at(layout.READER), layout.READER.itemsize
_SPARE_BYTES = 64
"""For vectors that reach past the end."""


@helper
def reader_of(plan: Any, table: int) -> Any:
    return _reader_at(part(plan, plan.readers) + table * _READER_BYTES)


@helper
def _value(encoding: Any, cells: int, number: int) -> float:
    column = column_at(part(encoding, encoding.columns) + number * COLUMN_BYTES)
    return value_in(column, cell_at(cells + number * CELL_BYTES))


@separate
def _stamp(plan: Any, request: Any, feed: Any, digits: int) -> int:
    """Give the entries their times and ids. `digits` is a buffer for `text_in`."""
    reader, size = reader_of(plan, request.table), rules_at(part(plan, plan.rules)).entry_bytes
    encoding = encoding_at(part(reader, reader.encoding))
    for row in range(request.rows):
        entry, cells = feed.entries + row * size, request.cells + row * encoding.count * CELL_BYTES
        time, key = _value(encoding, cells, reader.time_cell), NO_NODE
        if reader.clock_cell >= 0:
            clock = _value(encoding, cells, reader.clock_cell)
            time += clock - DAY * math.floor(clock / DAY) if math.isfinite(clock) else math.nan
        if request.ids:
            text, length = text_in(cell_at(request.ids + row * CELL_BYTES), digits)
            if length < 0:
                return layout.UNUSUAL_CELL
            key = node_key(text, length, reader.id_digits)
        doubles_at(entry)[memory_layout.TIME], longs_at(entry)[memory_layout.ID] = time + 0.0, key
    return layout.OK


@separate
def read_entries(plan: Any, request: Any, out: Any, feed: Any) -> int:
    """Fill a zeroed `ENCODED` and `FEED` from a request's cells. `drop` them in any case."""
    rules, rows = rules_at(part(plan, plan.rules)), request.rows
    reader = reader_of(plan, request.table)
    status = encode(part(reader, reader.encoding), request.cells, rows, part(out, 0))
    request.column = out.column
    feed.entries = malloc(rows * (rules.entry_bytes + 4 * rules.kept_count) + _SPARE_BYTES)
    status = status or (
        _stamp(plan, request, feed, out.digits) if feed.entries else layout.NO_MEMORY
    )
    if not status:
        answers = (request.logits | request.outputs | request.labels | request.reasons) != 0
        feed.count, feed.observes, feed.links = rows, request.observes, out.links
        feed.indptr, feed.indices, feed.values = out.indptr, out.indices, out.values
        feed.table = request.table
        feed.recalled = (feed.entries + rows * rules.entry_bytes) * answers
        prepare(state_at(request.memory), feed)
    return int(status)


@helper
def answer_recalled(plan: Any, request: Any, out: Any, feed: Any) -> int:
    """Once the memory has taken the feed. This needs no lock."""
    if not feed.recalled:
        return layout.OK
    block = request_at(stack_words(_REQUEST_WORDS))
    copy(part(block, 0), part(request, 0), 8 * _REQUEST_WORDS)
    block.indptr, block.indices, block.values = out.indptr, out.indices, out.values
    block.stored, block.recalled = ints_at(out.indptr)[request.rows], feed.recalled
    return forward(part(plan, 0), part(block, 0), 0, request.rows)


@helper
def drop(out: Any, feed: Any) -> None:
    free(feed.entries)
    free(out.links)


@helper
def answer_live(plan_address: int, request_address: int, start: int, stop: int) -> int:
    """Like `answer_rows`. A request of cells is taken whole, since its rows hear one another."""
    plan, request = plan_at(plan_address), request_at(request_address)
    if not request.cells:
        return (
            forward(plan_address, request_address, start, stop)
            if request.recalled
            else layout.OTHER_ROWS
        )
    out, feed = encoded_at(stack_words(ENCODED_WORDS)), feed_at(stack_words(FEED_WORDS))
    status = read_entries(plan, request, out, feed)
    if not status:
        status = layout.BUSY  # a caller that holds the GIL must not wait here
        if try_lock(request.memory):
            status = take(state_at(request.memory), feed, memory_layout.TIME)
            unlock(request.memory)
    status = status or answer_recalled(plan, request, out, feed)
    drop(out, feed)
    return status
