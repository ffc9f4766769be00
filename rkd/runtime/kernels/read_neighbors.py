"""A request's neighbours, from lists, dicts and arrays of ids, as `parsed_neighbors` reads them.

Nothing here runs Python code, so no other thread can change an object while it is being read.
"""

from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.student.keys import NO_NODE

from .. import layout
from .addresses import bytes_at, copy, floats_at, ints_at, longs_at, request_at, stack_words
from .build import separate
from .cpython import (
    array_at,
    as_double,
    as_integer,
    characters_of,
    clear_error,
    dict_item,
    dict_next,
    error_is_set,
    handle_at,
    list_item,
    list_size,
    take,
    tuple_item,
    tuple_size,
    type_of,
    utf8_of,
)
from .keys import QUEUE_WORDS, flush, queue_node_key
from .spelling import WHOLE_BYTES, written

_WHOLE_WORDS = WHOLE_BYTES // 8
_LEAST_ROOM, _ITEM_WORDS = 48, 8


@separate
def _make_room(state: Any, count: int) -> bool:
    request = request_at(state.request)
    if request.listed + count <= state.room:
        return True
    room = max(2 * state.room, request.listed + count, _LEAST_ROOM)
    keys = take(state, 16 * room)
    if not keys:
        return False
    if request.listed:
        flush(state.queue)
        copy(keys, request.keys, 8 * request.listed)
        copy(keys + 8 * room, request.relations, 4 * request.listed)
        copy(keys + 12 * room, request.weights, 4 * request.listed)
    request.keys, request.relations, request.weights = keys, keys + 8 * room, keys + 12 * room
    state.room = room
    return True


@helper
def _append_key(request: Any, key: int, relation: int, weight: float) -> None:
    place, request.listed = request.listed, request.listed + 1
    longs_at(request.keys)[place] = key
    ints_at(request.relations)[place], floats_at(request.weights)[place] = relation, weight


@helper
def _append(state: Any, text: int, number: int, relation: int, weight: float) -> None:
    """An id that is `number` bytes of `text`, or without text the whole `number`."""
    handle, request = handle_at(state.handle), request_at(state.request)
    target = request.keys + 8 * request.listed
    _append_key(request, number, relation, weight)
    if text or number < handle.least_plain_id:
        text, size = (text, number) if text else written(number, state.digits)
        queue_node_key(state.queue, text, size, handle.id_digits, target)


@separate
def _read_item(state: Any, item: int, relation: int) -> bool:
    handle, weight, text = handle_at(state.handle), 1.0, 0
    if type_of(item) == handle.tuple_type and tuple_size(item) == 2:
        item, given = tuple_item(item, 0), tuple_item(item, 1)
        kind = type_of(given)
        if kind != handle.float_type and kind != handle.int_type and kind != handle.numpy_float:
            return False
        weight = as_double(given)
        if not 0 <= np.float32(weight) < np.inf:
            clear_error()
            return False
    if type_of(item) == handle.text_type:
        text = utf8_of(item, state.digits)
        number = longs_at(state.digits)[0] if text else -1
    elif type_of(item) == handle.int_type or type_of(item) == handle.numpy_int:
        number = as_integer(item)
    else:
        return bool(item == handle.none)
    if number == -1 and error_is_set():
        clear_error()
        return False
    _append(state, text, number, relation, weight)
    return True


@helper
def _read_ascii(state: Any, item: int, size: int, relation: int) -> bool:
    """An item of an array of text, which is padded with zeros."""
    text, characters, bits = stack_words(_ITEM_WORDS), ints_at(item), 0
    if not 0 < size <= 8 * _ITEM_WORDS:
        return False
    while size and not characters[size - 1]:
        size -= 1
    for place in range(size):
        bytes_at(text)[place] = characters[place]
        bits |= characters[place]
    _append(state, text, size, relation, 1.0)
    return 0 <= bits < 0x80


@separate
def _read_array(state: Any, array: Any, start: int, relation: int) -> bool:
    """The ids along an array's last axis, from the address `start`. -1 is padding."""
    handle, last = handle_at(state.handle), array.ndim - 1
    count, step = longs_at(array.shape)[last], longs_at(array.strides)[last]
    if (count and relation < 0) or not _make_room(state, count):
        return False
    for place in range(count):
        here = start + place * step
        if array.dtype == handle.object:
            if not longs_at(here)[0] or not _read_item(state, longs_at(here)[0], relation):
                return False
        elif array.dtype == handle.int64 or array.dtype == handle.int32:
            number = longs_at(here)[0] if array.dtype == handle.int64 else ints_at(here)[0]
            if number != NO_NODE:
                _append(state, 0, number, relation, 1.0)
        elif not _read_ascii(state, here, characters_of(array), relation):
            return False
    return True


@separate
def _read_items(state: Any, items: int, relation: int) -> bool:
    handle = handle_at(state.handle)
    if type_of(items) == handle.array_type and array_at(items).ndim == 1:
        return _read_array(state, array_at(items), array_at(items).data, relation)
    if type_of(items) != handle.list_type:
        return False
    count = list_size(items)
    if (count and relation < 0) or not _make_room(state, count):
        return False
    request, int_type, least = request_at(state.request), handle.int_type, handle.least_plain_id
    for place in range(count):
        item = list_item(items, place)
        number = as_integer(item) if type_of(item) == int_type else -1
        if number >= least:  # the commonest item, without a call
            _append_key(request, number, relation, 1.0)
        elif error_is_set() or not _read_item(state, item, relation):
            clear_error()
            return False
    return True


@helper
def _read_row(state: Any, row: int) -> bool:
    handle, cursor = handle_at(state.handle), stack_words(3)
    if type_of(row) != handle.dict_type:
        return _read_items(state, row, handle.only_relation)
    while dict_next(row, cursor, cursor + 8, cursor + 16) & 1:
        name, items = longs_at(cursor)[1], longs_at(cursor)[2]
        place = dict_item(handle.relations, name) if type_of(name) == handle.text_type else 0
        if not place or not _read_items(state, items, as_integer(place)):
            return False
    return True


@helper
def _is_one_row(handle: Any, given: int) -> bool:
    """Whether it is a row's own list, dict or array, not wrapped in another list."""
    if type_of(given) == handle.array_type:
        return bool(array_at(given).ndim == 1 and array_at(given).dtype != handle.object)
    if type_of(given) != handle.list_type:
        return bool(type_of(given) == handle.dict_type)
    kind = type_of(list_item(given, 0)) if list_size(given) else handle.int_type
    return bool(kind == handle.int_type or kind == handle.text_type)


@separate
def read_neighbors(state: Any, given: int) -> int:
    """Give a status."""
    handle, request, array = handle_at(state.handle), request_at(state.request), array_at(given)
    rows, matrix = request.rows, type_of(given) == handle.array_type and array.ndim == 2
    single = rows == 1 and _is_one_row(handle, given)
    listed = type_of(given) == handle.list_type and list_size(given) == rows
    if not handle.table_count or not (single or listed or matrix):
        return layout.OTHER_NEIGHBORS
    if matrix and longs_at(array.shape)[0] != rows:
        return layout.OTHER_NEIGHBORS
    state.queue, state.digits = stack_words(QUEUE_WORDS), stack_words(_WHOLE_WORDS)
    request.offsets = take(state, 8 * (rows + 1))
    if not request.offsets:
        return layout.NO_MEMORY
    longs_at(request.offsets)[0] = 0
    for row in range(rows):
        if matrix:
            start = array.data + row * longs_at(array.strides)[0]
            read = _read_array(state, array, start, handle.only_relation)
        else:
            read = _read_row(state, given if single else list_item(given, row))
        if not read:
            return layout.OTHER_NEIGHBORS
        longs_at(request.offsets)[row + 1] = request.listed
    flush(state.queue)
    return layout.OK
