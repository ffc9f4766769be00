"""Applying the log's entries to a version's memory. Functions give the text of a problem, or 0."""

from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import (
    copy,
    doubles_at,
    free,
    longs_at,
    malloc,
    part,
    plan_at,
    request_at,
    stack_words,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.cells import CELL_BYTES
from rkd.runtime.kernels.encode import encoded_at
from rkd.runtime.kernels.forgetting import forget
from rkd.runtime.kernels.live import ENCODED_WORDS, FEED_WORDS, drop, read_entries
from rkd.runtime.kernels.memory import feed_at, take
from rkd.runtime.kernels.records import code_of
from rkd.runtime.kernels.state import rules_at
from rkd.runtime.memory_layout import FIRST_KEY, ID, KNOWN_AT, TIME
from rkd.student.keys import NO_NODE

from .c_api import c_string
from .constants import OUT_OF_MEMORY
from .entries import entry_at, key_in, read_cells, row_of
from .image import memory_of, state_of, table_of
from .log_layout import ERASURE, LABELS, SKIPPING

_REQUEST_WORDS = layout.REQUEST.itemsize // 8
_OTHER_FORMAT = (
    "The state folder's log was written for a model with other tables, columns, links or classes, "
    "or with another secret key, so this student cannot catch up from it. "
    "Give it another --state."
)


@separate
def code_label(model: Any, row: int, values: int) -> None:
    """`Memory.label_code`, from a class's place, a flag for each label, or a number."""
    memory, rules = memory_of(model), rules_at(state_of(model).rules)
    plan, given = plan_at(part(model, model.plan)), doubles_at(values)
    for place in range(rules.outputs):
        output = longs_at(part(memory, memory.outputs))[place]
        if plan.head == layout.REGRESSION:
            target = np.float64(np.float32((given[0] - plan.center) / plan.scale))
        else:
            target = given[output] if plan.head == layout.MULTILABEL else 1.0 * (given[0] == output)
        code = (target - doubles_at(part(memory, memory.centers))[place]) / rules.label_scale
        code_of(rules, row)[place] = np.float32(min(max(code, -memory.largest), memory.largest))


@separate
def leave_out_known(model: Any, feed: Any, word: int) -> None:
    """Drop the rows that this version's own table may have held, unless their ids will tell."""
    table, kept = table_of(model, feed.table), 0
    end = table.end if word == TIME else memory_of(model).labels_end
    for number in range(feed.count):
        row = row_of(model, feed, number)
        if not doubles_at(row)[word] <= end or (table.has_ids and longs_at(row)[ID] > NO_NODE):
            if kept < number:
                copy(row_of(model, feed, kept), row, rules_at(state_of(model).rules).entry_bytes)
            kept += 1
    feed.count = kept


@separate
def erase(model: Any, entry: Any, feed: Any) -> int:
    """Gives a status, and leaves the number of records in the feed."""
    feed.links, feed.count = malloc(8 * entry.rows * entry.links + 8), 0
    if not feed.links:
        return layout.NO_MEMORY
    for slot in range(entry.rows * entry.links):
        longs_at(feed.links)[feed.count] = key_in(entry, slot)
        feed.count += key_in(entry, slot) != NO_NODE
    status = forget(state_of(model), feed)
    free(feed.links)
    return status


@helper
def _restore_rows(model: Any, entry: Any, feed: Any, starts: int, keys: int) -> None:
    columns, links = table_of(model, entry.table).column_count, table_of(model, entry.table).links
    for number in range(entry.rows):
        row, logged = row_of(model, feed, number), longs_at(starts)[number]
        longs_at(row)[ID] = longs_at(logged)[0]
        for link in range(links):
            key = longs_at(keys)[(number + 1) * columns - links + link]
            if key != NO_NODE:
                longs_at(row)[FIRST_KEY + link] = key
        if entry.kind == LABELS:
            doubles_at(row)[KNOWN_AT] = doubles_at(logged)[1]
            code_label(model, row, logged + 16)


@separate
def _take_rows(model: Any, entry: Any, work: Any, starts: int, keys: int) -> int:
    out, feed = encoded_at(stack_words(ENCODED_WORDS)), feed_at(stack_words(FEED_WORDS))
    status = read_entries(plan_at(part(model, model.plan)), work, out, feed)
    if not status:
        _restore_rows(model, entry, feed, starts, keys)
        word, feed.lenient = KNOWN_AT if entry.kind == LABELS else TIME, True
        if entry.writer != memory_of(model).origin:
            leave_out_known(model, feed, word)
        status = take(state_of(model), feed, word)
    drop(out, feed)
    return int(status)


@helper
def advance(memory: Any, entry: Any) -> None:
    memory.stream_time, memory.stream_part = entry.stream_time, entry.stream_part
    memory.stream_number = entry.stream_number


@separate
def replay(model: Any, address: int) -> int:
    """Rows that this version would have refused, had it been serving, are counted as refused."""
    memory, state, entry = memory_of(model), state_of(model), entry_at(address)
    if entry.format != memory.format:
        return int(c_string(_OTHER_FORMAT))
    status = layout.UNUSUAL_CELL
    if entry.kind == ERASURE:
        status = erase(model, entry, feed_at(stack_words(FEED_WORDS)))
    elif entry.kind != SKIPPING:
        work = request_at(stack_words(_REQUEST_WORDS))
        work.table, count = entry.table, entry.rows * table_of(model, entry.table).column_count
        work.rows, work.observes, work.memory = entry.rows, True, part(state, 0)
        work.cells = malloc(count * (CELL_BYTES + 8) + 8 * entry.rows)
        keys, status = work.cells + count * CELL_BYTES, layout.NO_MEMORY
        if work.cells:
            if not read_cells(model, entry, work.cells, keys + 8 * count, keys):
                free(work.cells)
                return int(c_string(_OTHER_FORMAT))
            status = _take_rows(model, entry, work, keys + 8 * count, keys)
        free(work.cells)
    if status == layout.NO_MEMORY:
        return int(c_string(OUT_OF_MEMORY))
    state.refused += status != layout.OK
    advance(memory, entry)
    return 0
