"""The log's entries, made from a request and read back by any version of the model."""

import math
from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import (
    cell_at,
    clear,
    copy,
    doubles_at,
    longs_at,
    malloc,
    part,
    record_at,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.cells import CELL_BYTES
from rkd.runtime.kernels.state import clock_of, rules_at
from rkd.runtime.memory_layout import FIRST_KEY, ID, KNOWN_AT, NEVER, TIME
from rkd.student.keys import NO_NODE

from .checksums import crc32
from .image import memory_of, state_of, table_of
from .log_layout import ENTRY, ERASURE, EVENTS, LABELS, LARGEST_ENTRY, LINKED, SLOT_BYTES

entry_at, ENTRY_BYTES = record_at(ENTRY), ENTRY.itemsize


@helper
def row_of(model: Any, feed: Any, row: int) -> int:
    return int(feed.entries + row * rules_at(state_of(model).rules).entry_bytes)


@helper
def _payload(size: int) -> int:
    """The bytes that follow a cell's size."""
    if size >= 0:
        return size + -size % 8
    return 8 * (layout.DOUBLES - size) if size <= layout.DOUBLES else 8


@helper
def _rows_start(entry: Any) -> int:
    return int(ENTRY_BYTES + entry.rows * entry.links * SLOT_BYTES)


@helper
def checksum_of(entry: Any) -> int:
    start = _rows_start(entry)
    return crc32(crc32(0, part(entry, 8), ENTRY_BYTES - 8), part(entry, start), entry.size - start)


@separate
def is_whole(entry: Any, room: int) -> bool:
    """Whether the `room` bytes from here start with an entry as it was written."""
    if room < ENTRY_BYTES or not (0 <= entry.rows < LARGEST_ENTRY > entry.links >= 0):
        return False
    if not 0 < _rows_start(entry) <= entry.size <= room or checksum_of(entry) != entry.checksum:
        return False
    slots, whole = longs_at(part(entry, ENTRY_BYTES)), True
    for slot in range(entry.rows * entry.links):
        key, check = slots[2 * slot], slots[2 * slot + 1]
        whole &= check == ~key or key == NO_NODE or check == 0  # it may be half erased
    return whole


@helper
def key_in(entry: Any, slot: int) -> int:
    words = longs_at(part(entry, ENTRY_BYTES + slot * SLOT_BYTES))
    return int(words[0]) if words[1] else NO_NODE


@helper
def _write_cells(table: Any, cells: int, out: int) -> int:
    """One row's, unless `out` is 0. Gives their size."""
    order, done = longs_at(part(table, table.order)), 0
    for place in range(table.column_count):
        cell = cell_at(cells + order[place] * CELL_BYTES)
        hashing = longs_at(part(table, table.hashings))[order[place]]
        size = LINKED if hashing else cell.size
        if out:
            longs_at(out + done)[0] = size
            if size == LINKED or size == layout.NUMBER:
                longs_at(out + done)[1] = hashing or cell.value
            else:
                copy(out + done + 8, cell.value, size if size >= 0 else _payload(size))
        done += 8 + _payload(size)
    return done


@helper
def _write_slots(model: Any, feed: Any, entry: Any) -> None:
    """In the order of the cells."""
    table, slots, slot = table_of(model, entry.table), longs_at(part(entry, ENTRY_BYTES)), 0
    order = longs_at(part(table, table.order))
    for row in range(entry.rows):
        for place in range(table.column_count):
            link = order[place] - (table.column_count - entry.links)
            if link >= 0:
                key = longs_at(row_of(model, feed, row))[FIRST_KEY + link]
                slots[slot], slots[slot + 1], slot = key, ~key, slot + 2


@separate
def new_entry(model: Any, change: Any, cells: int, feed: Any) -> int:
    """For the caller to finish and to free; or 0."""
    memory, table = memory_of(model), table_of(model, feed.table)
    stride, labels = table.column_count * CELL_BYTES, change.kind == LABELS
    rows = feed.count if labels or change.kind == EVENTS else 0
    size = ENTRY_BYTES + feed.count * table.links * SLOT_BYTES
    for row in range(rows):
        size += 8 + labels * 8 * (1 + memory.label_words)
        size += _write_cells(table, cells + row * stride, 0)
    address = malloc(size) if size < LARGEST_ENTRY else 0
    if not address:
        return 0
    clear(address, size)
    entry = entry_at(address)
    entry.size, entry.kind, entry.rows, entry.links = size, change.kind, feed.count, table.links
    entry.format, entry.table, entry.latest = memory.format, feed.table, NEVER
    if change.kind == ERASURE:  # no table that ends at the clock can have heeded it
        clock = clock_of(state_of(model))
        entry.latest = clock + abs(clock) * 1e-15 + 1e-300
    _write_slots(model, feed, entry)
    out = address + _rows_start(entry)
    for row in range(rows):
        given = row_of(model, feed, row)
        time = doubles_at(given)[KNOWN_AT if labels else TIME]
        longs_at(out)[0], entry.latest, out = longs_at(given)[ID], max(entry.latest, time), out + 8
        if labels:
            doubles_at(out)[0], size = time, 8 * memory.label_words
            copy(out + 8, change.labels + row * size, size)
            out += 8 + size
        out += _write_cells(table, cells + row * stride, out)
    return int(address)


@separate
def read_cells(model: Any, entry: Any, cells: int, starts: int, keys: int) -> bool:
    """Point `cells` into an entry, with gaps for its links, and list where each row `starts`.

    `keys` `[rows, columns]` gets the links' keys. False if this version would hash them otherwise.
    """
    table, at, slot = table_of(model, entry.table), part(entry, _rows_start(entry)), 0
    order, hashings = longs_at(part(table, table.order)), longs_at(part(table, table.hashings))
    for row in range(entry.rows):
        longs_at(starts)[row] = at
        at += 8 + (entry.kind == LABELS) * 8 * (1 + memory_of(model).label_words)
        for place in range(table.column_count):
            own = row * table.column_count + order[place]
            cell, size, word = cell_at(cells + own * CELL_BYTES), longs_at(at)[0], at + 8
            cell.size, cell.value, longs_at(keys)[own] = size, word, NO_NODE
            if size == layout.NUMBER:
                cell.value = longs_at(word)[0]
            elif size == LINKED:
                if longs_at(word)[0] != hashings[order[place]]:
                    return False
                cell.size, cell.number = layout.NUMBER, math.nan
                longs_at(keys)[own], slot = key_in(entry, slot), slot + 1
            at = word + _payload(size)
    return True
