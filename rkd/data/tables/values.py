"""Carrying a column of numbers or times to the readers of cells, and their values back.

The kernel reads the plain spellings. Each other spelling goes to the reference, once.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array
from rkd.runtime.columns import plain_values
from rkd.student.encoding import Column
from rkd.student.number_cells import DURATION
from rkd.student.time_cells import TICKS

from .cells import (
    distinct_values,
    is_numeric,
    is_text,
    is_time,
    read_each,
    spread,
    to_numpy,
    valueless,
)
from .table import Carried, Cells, Table

_LARGEST = float(np.finfo(np.float32).max)
_MOST_ASKED = 1_000


def values_of(table: Table, column: Column, cells: Carried | None = None) -> Array:
    """float64 numbers or seconds since 1970, with NaN for a gap."""
    values = unbounded_values(table, column, cells)
    infinite = np.isinf(values) if column.span else np.abs(values) > _LARGEST
    if infinite.any():
        problem = f"holds {values[infinite][0]}, which is infinite as a 32-bit float"
        raise table.error(column.name, problem)
    return values


def unbounded_values(table: Table, column: Column, cells: Carried | None = None) -> Array:
    """As `values_of`, with any infinities left in."""
    cells = table.carried(column.name) if cells is None else cells
    if isinstance(cells, list):
        values = np.array(read_each(table, column.name, column.typed, cells), np.float64)
    elif (stored := _stored(cells, column)) is not None:
        values = stored
    else:
        values = by_kernel(cells, column)
        if (left := np.isinf(values)).any():
            distinct, places = distinct_values(cells.filter(left))
            values[left] = np.array(read_each(table, column.name, column.typed, distinct))[places]
    return values


def by_kernel(cells: Cells, column: Column) -> Array:
    """With infinity for each cell that the kernel leaves to the reference."""
    if is_text(cells):
        return plain_values(cells, column)
    if is_numeric(cells) and not pa.types.is_boolean(cells.type):
        return plain_values(_floats(cells), column)
    return np.full(len(cells), np.inf)


def share_of(text: Cells, column: Column, fits: Callable[[str], bool]) -> float:
    """Of the cells that are not missing, the share that the kernel reads or that `fits`.

    Only a sample of the latter is tried.
    """
    text = text.filter(~valueless(text))
    left = text.filter(np.isinf(by_kernel(text, column)))
    if not len(left):
        return 1.0
    sample, places = distinct_values(spread(left, _MOST_ASKED))
    unfit = np.mean(~np.array(list(map(fits, sample)))[places])
    return float(1 - unfit * len(left) / len(text))


def _stored(cells: Cells, column: Column) -> Array | None:
    """The values of a column that has the right type already, and so has no spelling to read."""
    if column.kind == "time":
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        return _seconds(cells) if is_time(cells) else None
    if pa.types.is_duration(cells.type) and column.unit in (None, DURATION):
        return _seconds(cells)
    return _floats(cells) if is_numeric(cells) else None


def _floats(cells: Cells) -> Array:
    return to_numpy(cells.cast(pa.float64(), safe=False))


def _seconds(cells: Cells) -> Array:
    ticks = TICKS[cells.type.unit]
    counts = to_numpy(
        cells.cast(pa.int64()).fill_null(0) if cells.null_count else cells.cast(pa.int64())
    )
    whole = counts // ticks  # which is several times quicker than `divmod`
    seconds = whole + (counts - whole * ticks) / ticks
    return np.where(to_numpy(cells.is_null()), np.nan, seconds) if cells.null_count else seconds
