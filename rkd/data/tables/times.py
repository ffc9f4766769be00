"""Which columns hold times, how each writes them, and which of its dates are placeholders."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.student.encoding import DAY, YEAR, Column
from rkd.student.plain_cells import UnusualCell
from rkd.student.time_cells import (
    CLOCK,
    ORDERS,
    TICKS,
    TIME_OF_DAY,
    YEAR_AND_MONTH,
    question,
    readings,
)

from .cells import as_text, is_text, matches, spread, valueless
from .table import Cells, Table
from .values import by_kernel, share_of, values_of

_ISO = Column("", "time", 1)
_PARTIAL = re.compile(f"{YEAR_AND_MONTH}|{TIME_OF_DAY}", re.IGNORECASE)
_SAMPLE_ROWS = 2_000
_EPOCHS = 20 * YEAR, 80 * YEAR
"""Numbers count from 1970 if, in one unit, they all lie between 1990 and 2050."""
_NEVER = 1e15
_YEAR_2, _YEAR_9000 = np.array(["0002", "9000"], "datetime64[s]").astype(float).tolist()
_LIMITS_OF_TYPES = "1677-09-21", "1899-12-30", "2038-01-19", "2079-06-06", "2262-04-11"
"""The first or last days that pandas, Excel, 32-bit Unix and SQL Server can hold."""
_APART = 10 * YEAR


def as_times(table: Table, name: str) -> Array:
    """float64, with NaN where missing, of a column that no student has conventions for."""
    return values_of(table, timed_column(table.first or table, name))


def time_share(text: Cells) -> float:
    """The share of the cells that are not missing which look like dates.

    Months alone, or times of day, count only if every cell is one: seasons and scores look alike.
    """
    if valueless(text).all():
        return 0.0
    if _are_all(text, YEAR_AND_MONTH) or _are_all(text, TIME_OF_DAY):
        return 1.0
    return share_of(text, _ISO, _is_date)


def _are_all(text: Cells, pattern: str) -> bool:
    return bool((matches(text, f"(?i)^{pattern}$") | valueless(text)).all())


def _is_date(cell: str) -> bool:
    try:
        return not _PARTIAL.fullmatch(cell) and set(readings(cell).values()) - {None} != set()
    except UnusualCell:  # a date, in a zone that reading it will ask about
        return True


def timed_column(table: Table, name: str, unit: str = "") -> Column:
    """With the conventions that the column shows, and nothing of its features."""
    cells, told = table[name], ORDERS.get(table.conventions.dates or "")
    column = Column(name, "time", 1, dates=told, unit=unit)
    if not is_text(cells) and not pa.types.is_time(cells.type) and not unit:
        return column
    text = as_text(table, name, cells.filter(np.isinf(by_kernel(cells, column))))
    text = text.filter(~valueless(text))
    if len(text) and _are_all(as_text(table, name, spread(cells, _SAMPLE_ROWS)), TIME_OF_DAY):
        return replace(column, unit=CLOCK)
    return column if told else replace(column, dates=_order(table, name, text, unit))


def _order(table: Table, name: str, text: Cells, unit: str) -> str | None:
    """The one order that every date can be read in, or None if their order does not matter."""
    possible, doubt = set(ORDERS.values()), None
    # A table in order of time shows its order only after some days, so a sample goes first.
    sample = spread(text, _SAMPLE_ROWS)
    for cells in sample, text:
        for cell in pc.unique(cells):
            try:
                found = readings(written := cell.as_py(), unit)
            except UnusualCell as error:
                raise table.error(name, str(error)) from None
            valid = {order: moment for order, moment in found.items() if moment is not None}
            if len(found) > 1 and valid:
                possible &= valid.keys()
                if len(possible) <= 1:
                    return next(iter(possible or valid))
                if len({valid[order] for order in possible}) > 1:
                    doubt = doubt or written
    if doubt:
        raise table.error(name, question(doubt, list(possible)))
    return None


def placeholder_days(times: Array) -> list[list[float]]:
    """Ranges of seconds that stand for no date, such as 9999-12-31.

    Those are the ends of the calendar, and any day on which a year or a type of date starts or
    ends, if it lies far from all the column's other days.
    """
    days = np.unique(times[(times >= _YEAR_2) & (times < _YEAR_9000)] // DAY).astype(np.int64)
    dates = days.astype("datetime64[D]")
    at_new_year = (dates - 1).astype("datetime64[Y]") != (dates + 1).astype("datetime64[Y]")
    suspect = at_new_year | np.isin(dates, np.array(_LIMITS_OF_TYPES, "datetime64[D]"))
    starts, usual = DAY * days[suspect], DAY * days[~suspect]
    far = starts[(starts < usual[0] - _APART) | (starts > usual[-1] + _APART)] if len(usual) else ()
    return [[-_NEVER, _YEAR_2], [_YEAR_9000, _NEVER], *map(whole_day, far)]


def whole_day(start: float) -> list[float]:
    return [float(start), float(np.nextafter(start + DAY, start))]


def epoch_unit(values: Array) -> str | None:
    """The unit in which these numbers, which have no gaps, count from 1970; if they all can."""
    low, high = _EPOCHS
    fits = (u for u, n in TICKS.items() if ((low * n <= values) & (values <= high * n)).all())
    return next(fits, None)
