"""A request's cells, from a dict of Python values or a list of such dicts."""

import math
from typing import Any

from rkd.base.jit import helper

from .. import layout
from .addresses import bytes_at, cell_at, longs_at, part, record_at, request_at, stack_words
from .build import separate
from .cpython import (
    array_at,
    as_integer,
    call_with,
    clear_error,
    contiguous,
    dict_item,
    dict_next,
    dict_size,
    error_is_set,
    float_in,
    handle_at,
    keep,
    list_item,
    list_size,
    release,
    take,
    type_of,
    utf8_of,
)

_source_at, _SOURCE_BYTES = record_at(layout.SOURCE), layout.SOURCE.itemsize
_CELL_BYTES = layout.CELL.itemsize
_BRACKET = ord("[")
_FEWEST_FLOATS, _UNREAD = 8, -(1 << 62)


@helper
def _read_scalar(state: Any, value: int, cell: Any) -> bool:
    handle, kind = handle_at(state.handle), type_of(value)
    if kind == handle.float_type or kind == handle.numpy_float:
        cell.size, cell.number = layout.NUMBER, float_in(value)
    elif kind == handle.text_type:
        cell.value = utf8_of(value, part(cell, 0))
        if not cell.value:
            clear_error()
        return cell.value != 0 and keep(state, value)
    elif kind == handle.int_type or kind == handle.numpy_int or kind == handle.bool_type:
        cell.size = layout.BOOLEAN if kind == handle.bool_type else layout.INTEGER
        cell.value = as_integer(value)
        if cell.value == -1 and error_is_set():
            clear_error()
            return False
    elif value == handle.none:
        cell.size, cell.number = layout.NUMBER, math.nan
    else:
        return False
    return True


@separate
def _read_list(state: Any, value: int, cell: Any) -> bool:
    handle = handle_at(state.handle)
    count = contiguous(handle, value, handle.float64, 8, 1)
    if count > 0:
        cell.size, cell.value = layout.DOUBLES - count, array_at(value).data
        return keep(state, value)
    if type_of(value) != handle.list_type:
        return False
    count = list_size(value)
    cell.size, cell.value = layout.ITEMS, take(state, (count + 1) * _CELL_BYTES)
    if not cell.value:
        return False
    cell_at(cell.value).size = count
    for place in range(count):
        item = cell_at(cell.value + (place + 1) * _CELL_BYTES)
        if not _read_scalar(state, list_item(value, place), item):
            return False
        if item.size > 0 and bytes_at(item.value)[0] == _BRACKET:  # a column of printed lists
            return False
    return True


@helper
def _read_cell(state: Any, source: Any, value: int, cell: Any) -> bool:
    """A value of another type, such as a `datetime`, is first made plain by Python."""
    for converted in (False, True):
        if source.listed and _read_list(state, value, cell):
            return True
        if _read_scalar(state, value, cell):
            if converted and source.timed and cell.size == layout.NUMBER:
                cell.size = layout.SECONDS
            return not source.listed or (cell.size == layout.NUMBER and math.isnan(cell.number))
        if converted or not keep(state, value):
            break
        value = call_with(source.convert, value)
        kept = value != 0 and keep(state, value)
        release(value)
        if not kept:
            break
    return False


@separate
def _float_places(state: Any, row: int) -> int:
    """The address of a key and a column for each of a dict's items, with -1 for all but its floats.

    Rows that are made alike share their keys and their order, and a walk through a dict is several
    times quicker than looking each key up. It is 0 where that would not pay.
    """
    handle, cursor, size, floats = handle_at(state.handle), stack_words(3), dict_size(row), 0
    address = take(state, 16 * size + 8)
    if not address:
        return 0
    places = longs_at(address)
    for item in range(size):
        dict_next(row, cursor, cursor + 8, cursor + 16)
        key, value = longs_at(cursor)[1], longs_at(cursor)[2]
        plain = type_of(key) == handle.text_type and type_of(value) == handle.float_type
        column = dict_item(handle.unlisted, key) if plain else 0
        if not keep(state, key):
            return 0
        places[2 * item], places[2 * item + 1] = key, as_integer(column) if column else -1
        floats += column != 0
    places[2 * size] = 0
    return int(address) if floats >= max(_FEWEST_FLOATS, size // 4) else 0


@helper
def _read_floats(handle: Any, row: int, places: int, cells: int) -> None:
    """As far as the dict's keys are the very ones in `places`. Other cells are `_UNREAD`."""
    for column in range(handle.source_count):
        cell_at(cells + column * _CELL_BYTES).size = _UNREAD
    cursor = stack_words(3)
    while dict_next(row, cursor, cursor + 8, cursor + 16) & 1:
        if longs_at(cursor)[1] != longs_at(places)[0]:
            return
        column, value, places = longs_at(places)[1], longs_at(cursor)[2], places + 16
        if column >= 0 and type_of(value) == handle.float_type:
            cell = cell_at(cells + column * _CELL_BYTES)
            cell.size, cell.number = layout.NUMBER, float_in(value)


@separate
def read_dicts(state: Any, x: int) -> int:
    """Give a status. The cells stay valid without the GIL, whatever happens to the dicts."""
    handle, request = handle_at(state.handle), request_at(state.request)
    single, columns = type_of(x) == handle.dict_type, handle.source_count
    # Where every cell is a list, only other keys can show that this is a dict of columns.
    if not columns or (single and handle.only_lists and dict_size(x) != columns):
        return layout.OTHER_ROWS
    request.rows = 1 if single else list_size(x)
    if not single and request.rows and type_of(list_item(x, 0)) != handle.dict_type:
        return layout.OTHER_ROWS
    request.cells = take(state, request.rows * (columns + 1) * _CELL_BYTES)
    if not request.cells:
        return layout.NO_MEMORY
    if request.observes and handle.id_source:
        request.ids = request.cells + request.rows * columns * _CELL_BYTES
    places = _float_places(state, list_item(x, 0)) if request.rows > 2 else 0
    for number in range(request.rows):
        row = x if single else list_item(x, number) if number < list_size(x) else handle.none
        if type_of(row) != handle.dict_type or not keep(state, row):
            return layout.OTHER_ROWS
        cells = request.cells + number * columns * _CELL_BYTES
        if places:
            _read_floats(handle, row, places, cells)
        for column in range(columns):
            source = _source_at(handle.sources + column * _SOURCE_BYTES)
            cell = cell_at(cells + column * _CELL_BYTES)
            if places and cell.size != _UNREAD:
                continue
            value = dict_item(row, source.name)
            if not value or not _read_cell(state, source, value, cell):
                return layout.OTHER_ROWS
        if request.ids:
            source, cell = _source_at(handle.id_source), cell_at(request.ids + number * _CELL_BYTES)
            if not _read_cell(state, source, dict_item(row, source.name) or handle.none, cell):
                return layout.OTHER_ROWS
    return layout.OK


@helper
def read_cells(state: Any, x: int) -> int:
    """From an array of `layout.CELL`, whose text the caller keeps alive."""
    handle, request = handle_at(state.handle), request_at(state.request)
    count = contiguous(handle, x, handle.cell, _CELL_BYTES, 2)
    if count < 0 or not 0 < handle.source_count == longs_at(array_at(x).shape)[1]:
        return layout.OTHER_ROWS
    request.rows, request.cells = longs_at(array_at(x).shape)[0], array_at(x).data
    return layout.OK
