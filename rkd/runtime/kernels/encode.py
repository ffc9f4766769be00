"""The encoding: raw cells become sparse feature rows and link keys, as in `Encoding.encode`."""

import math
from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.student.encoding import DAY
from rkd.student.keys import NO_NODE
from rkd.student.spelling import MOST_GROWTH

from .. import layout
from .addresses import (
    bytes_at,
    cell_at,
    copy,
    doubles_at,
    floats_at,
    ints_at,
    longs_at,
    malloc,
    part,
    record_at,
    stack_words,
)
from .build import separate
from .cells import (
    CELL_BYTES,
    column_at,
    is_bracketed,
    item_end,
    lists_numbers,
    number_in,
    text_in,
    value_in,
)
from .keys import QUEUE_WORDS, flush, queue_hash
from .numbers import has_lost_digits
from .spelling import POINT, WHOLE_BYTES, folded, is_gap, trimmed
from .unicode import unified
from .words import count_repeats, find, list_terms, place_of, weigh_terms

encoding_at, encoded_at = record_at(layout.ENCODING), record_at(layout.ENCODED)
COLUMN_BYTES = layout.COLUMN.itemsize
_MOST_STORED = 2**31 - 1
_UNUSUAL = -1
"""In place of a count of features."""


@helper
def _allocate(out: Any, encoding: Any, cells: int, rows: int) -> bool:
    """Room for the most features that these cells can give, and for folding the longest."""
    most, longest = rows * encoding.row_entries + 1, WHOLE_BYTES
    for number in range(encoding.first_spelled, encoding.count):
        kind = column_at(part(encoding, encoding.columns) + number * COLUMN_BYTES).kind
        for row in range(rows if kind >= layout.CATEGORY else 0):
            cell = cell_at(cells + (row * encoding.count + number) * CELL_BYTES)
            longest, items = max(longest, cell.size), 0
            if cell.size == layout.ITEMS:
                items = cell_at(cell.value).size
                for item in range(1, items + 1):
                    longest = max(longest, cell_at(cell.value + item * CELL_BYTES).size)
            if kind == layout.TOKENS or kind == layout.TEXT:
                most += max(MOST_GROWTH * cell.size, items, WHOLE_BYTES)
    longest *= MOST_GROWTH
    links, buffer = 8 * rows * encoding.link_count, 2 * longest + encoding.longest_name + 8
    size = links + 4 * (rows + 1) + 8 * most + 4 * encoding.widest + WHOLE_BYTES
    size += longest + buffer
    out.links = malloc(size) if most <= _MOST_STORED else 0
    out.indptr = out.links + links
    out.indices = out.indptr + 4 * (rows + 1)
    out.values = out.indices + 4 * most
    out.places = out.values + 4 * most
    out.digits = out.places + 4 * encoding.widest
    out.unified = out.digits + WHOLE_BYTES
    out.buffer = out.unified + longest
    return bool(out.links)


@helper
def _time(column: Any, seconds: float, out: Any) -> None:
    out[0] = min(max((seconds - column.origin) / DAY, 0.0), column.span)
    for number in range(column.filled // 2):
        turns = seconds / doubles_at(part(column, column.periods))[number]
        angle = 2 * math.pi * (turns - np.floor(turns))
        out[2 * number + 1], out[2 * number + 2] = math.sin(angle), math.cos(angle)


@helper
def _number(column: Any, value: float) -> float:
    value = (np.floor(value / column.step) * column.step if column.step else value) - column.origin
    return min(max(value, 0.0), column.span) if column.span else value


@helper
def _is_placeholder(column: Any, value: float) -> bool:
    ranges, found = doubles_at(part(column, column.placeholders)), False
    for number in range(column.placeholder_count):
        found |= ranges[2 * number] <= value <= ranges[2 * number + 1]
    return found


@separate
def _numbers(column: Any, cell: Any, values: int) -> int:
    """A number, a time or a vector: all its features."""
    out, count, vector = floats_at(values), column.filled, column.kind == layout.VECTOR
    if vector and cell.size == layout.DOUBLES - count:
        for place in range(count):
            out[place] = doubles_at(cell.value)[place] - column.origin
    elif vector and cell.size == layout.ITEMS and cell_at(cell.value).size == count:
        for place in range(count):
            item = cell_at(cell.value + (place + 1) * CELL_BYTES)
            out[place] = number_in(item, POINT) - column.origin
    else:
        empty = vector and cell.size == layout.ITEMS and not cell_at(cell.value).size
        value = math.nan if empty else value_in(column, cell)
        if math.isnan(value) or _is_placeholder(column, value):
            for place in range(count):
                out[place] = math.nan
        elif vector or math.isinf(value):
            return _UNUSUAL
        elif column.kind == layout.TIME:
            _time(column, value, out)
        else:
            out[0] = _number(column, value)
    if column.width > count:
        out[count] = math.isnan(out[0])
    for place in range(count):
        if math.isinf(out[place]):
            return _UNUSUAL
        if math.isnan(out[place]):
            out[place] = floats_at(part(column, column.fill))[place]
    return int(column.width)


@separate
def _list_tokens(out: Any, column: Any, cell: Any, indices: int) -> int:
    """From a list of cells, or from text that joins the items."""
    listed, found, place, numbers = ints_at(indices), 0, 0, False
    items, whole = cell.size == layout.ITEMS, 0
    if items:
        size = cell_at(cell.value).size
    else:
        whole, size = text_in(cell, out.digits)
        if size < 0 or is_bracketed(whole, size):
            return _UNUSUAL
        numbers, size = lists_numbers(whole, size), 0 if is_gap(whole, size) else size
    while place < size:
        end = place if items else item_end(whole, place, size, numbers)
        if items:
            text, length = text_in(cell_at(cell.value + (place + 1) * CELL_BYTES), out.digits)
        else:
            text, length = trimmed(whole + place, end - place)
        if length < 0:
            return _UNUSUAL
        listed[found] = place_of(column, text, length, out.buffer) if items or length else -1
        found, place = found + (listed[found] >= 0), end + 1
    return found


@separate
def _spelled(out: Any, column: Any, cell: Any, indices: int, values: int) -> int:
    """A category, tokens or a text: its features that are not 0."""
    if column.kind == layout.TOKENS:
        count = _list_tokens(out, column, cell, indices)
    else:
        text, size = text_in(cell, out.digits)
        if size < 0:
            return _UNUSUAL
        if column.kind == layout.CATEGORY:
            place = place_of(column, text, size, out.buffer)
            ints_at(indices)[0], floats_at(values)[0] = place, 1
            return int(place >= 0)
        size = 0 if is_gap(text, size) else size
        if column.folding != layout.ASCII:
            text, size = unified(text, size, out.unified)
        count = list_terms(column, text, size, out.buffer, indices) if size >= 0 else _UNUSUAL
    if count < 0:
        return _UNUSUAL
    count = count_repeats(indices, values, count, out.places)
    if column.kind == layout.TEXT:
        weigh_terms(column, indices, values, count)
    else:
        for position in range(count):
            floats_at(values)[position] = 1
    return count


@separate
def _link(out: Any, column: Any, cell: Any, queue: int, target: int) -> int:
    """`Column.key`."""
    text, size = text_in(cell, out.digits)
    if size > 0 and column.folding != layout.ASCII:
        text, size = unified(text, size, out.unified)
        if size >= 0:
            text, size = trimmed(text, size)
            size = _UNUSUAL if has_lost_digits(text, size) else size
    if size < 0:
        return _UNUSUAL
    value = out.buffer + column.name_size
    longs_at(target)[0], size = NO_NODE, folded(text, size, value, column.folding != layout.CASED)
    if column.folding != layout.ASCII and size > 1 and bytes_at(value)[size - 1] == POINT:
        size -= 1
    if size and not (column.buckets and find(column, value, size) >= 0):
        copy(out.buffer, part(column, column.name), column.name_size)
        queue_hash(queue, 0, out.buffer, column.name_size + size, target)
    return 0


@separate
def encode(encoding_address: int, cells: int, rows: int, encoded: int) -> int:
    """Fill a `layout.ENCODED`, and give a status. The caller frees its `links` in any case."""
    encoding, out = encoding_at(encoding_address), encoded_at(encoded)
    if not _allocate(out, encoding, cells, rows):
        return layout.NO_MEMORY
    queue, used, link = stack_words(QUEUE_WORDS), 0, out.links
    ints_at(out.indptr)[0] = 0
    for row in range(rows):
        for number in range(encoding.count):
            column = column_at(part(encoding, encoding.columns) + number * COLUMN_BYTES)
            cell = cell_at(cells + (row * encoding.count + number) * CELL_BYTES)
            indices, values = out.indices + 4 * used, out.values + 4 * used
            number_given = column.as_given and cell.size == layout.NUMBER
            if number_given and abs(cell.number - column.origin) <= layout.LARGEST_FLOAT:
                ints_at(indices)[0], count = column.start, 1  # the commonest cell, without a call
                floats_at(values)[0] = cell.number - column.origin
            elif column.kind < layout.CATEGORY:
                count = _numbers(column, cell, values)
                for place in range(count):
                    ints_at(indices)[place] = column.start + place
            elif column.kind == layout.LINK:
                count, link = _link(out, column, cell, queue, link), link + 8
            else:
                count = _spelled(out, column, cell, indices, values)
                for place in range(count):
                    ints_at(indices)[place] += column.start
            if count < 0:
                out.column = number
                return layout.UNUSUAL_CELL
            used += count
        ints_at(out.indptr)[row + 1] = used
    flush(queue)
    return layout.OK
