"""A raw cell as a typed value: `Column.typed`. A cell that is not plain gives infinity or -1."""

import math
from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.student.spelling import EXACT_FLOATS
from rkd.student.time_cells import FIRST_COUNTED, LAST_COUNTED

from .. import layout
from .addresses import bytes_at, cell_at, doubles_at, record_at
from .build import separate
from .numbers import number_of, seconds_of
from .spelling import POINT, is_digit, is_gap, is_space, trimmed, written

CELL_BYTES = layout.CELL.itemsize
column_at = record_at(layout.COLUMN)
_TRUTH = np.frombuffer(b"falsetrue ", np.uint8)
_BAR = ord("|")


def _byte_set(members: bytes) -> Any:
    return np.isin(np.arange(256), list(members))


_AMONG_NUMBERS, _BETWEEN_NUMBERS, _CLOSING = map(_byte_set, (b"-+.,;|eE(nan)", b",;|", b"])}"))


@separate
def number_in(cell: Any, mark: int) -> float:
    """NaN for a gap."""
    if cell.size == layout.NUMBER:
        return float(cell.number)
    if cell.size >= 0:
        text, size = trimmed(cell.value, cell.size)
        value = number_of(text, size, mark) if size else math.nan
        return math.nan if math.isinf(value) and is_gap(text, size) else value
    whole = cell.size == layout.INTEGER or cell.size == layout.BOOLEAN
    return float(cell.value) if whole else math.inf


@separate
def _seconds_in(cell: Any, ticks: float) -> float:
    if cell.size == layout.SECONDS:
        return float(cell.number)
    if cell.size >= 0:
        text, size = trimmed(cell.value, cell.size)
        seconds = seconds_of(text, size)
        if not math.isinf(seconds):
            return seconds
    count = number_in(cell, POINT)
    if math.isnan(count):
        return count
    if not ticks or cell.size == layout.BOOLEAN:
        return math.inf
    return count / ticks if not count or FIRST_COUNTED <= count / ticks < LAST_COUNTED else math.inf


@helper
def value_in(column: Any, cell: Any) -> float:
    """A number, or a time's seconds; NaN for a gap."""
    if column.kind == layout.TIME:
        return _seconds_in(cell, column.ticks)
    return number_in(cell, column.mark)


@helper
def read_values(column: int, cells: int, count: int, values: int) -> int:
    """`value_in` of each of one column's cells, as float64."""
    for row in range(count):
        doubles_at(values)[row] = value_in(column_at(column), cell_at(cells + row * CELL_BYTES))
    return layout.OK


@separate
def text_in(cell: Any, digits: int) -> tuple[int, int]:
    """`spelling.text_of`. `digits` is a buffer of `WHOLE_BYTES` for what is not text yet."""
    if cell.size >= 0:
        return trimmed(cell.value, cell.size)
    if cell.size == layout.BOOLEAN:
        for place in range(5):
            bytes_at(digits)[place] = _TRUTH[5 * (cell.value != 0) + place]
        return digits, 4 if cell.value else 5
    whole = cell.value
    if cell.size == layout.NUMBER:
        if math.isnan(cell.number):
            return digits, 0
        if not abs(cell.number) < EXACT_FLOATS or np.int64(cell.number) != cell.number:
            return digits, -1
        whole = np.int64(cell.number)
    elif cell.size != layout.INTEGER:
        return digits, -1
    return written(whole, digits)


@helper
def is_bracketed(text: int, size: int) -> bool:
    """Whether this may be a list as a program prints it, which is left to the reference."""
    return bool(size and _CLOSING[bytes_at(text)[size - 1]])


@helper
def lists_numbers(text: int, size: int) -> bool:
    digit, other = False, False
    for place in range(size):
        byte = bytes_at(text)[place]
        digit |= is_digit(byte)
        other |= not (is_digit(byte) or is_space(byte) or _AMONG_NUMBERS[byte])
    return digit and not other


@helper
def item_end(text: int, place: int, size: int, numbers: bool) -> int:
    """Names are joined by `|`, and numbers also by commas, semicolons or spaces."""
    while place < size:
        byte = bytes_at(text)[place]
        if byte == _BAR or (numbers and (is_space(byte) or _BETWEEN_NUMBERS[byte])):
            break
        place += 1
    return place
