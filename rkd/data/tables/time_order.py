"""`--time-column`: the rows' order in time, which must be beyond doubt."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.student.encoding import DAY, Column, Encoding, time_of
from rkd.student.time_cells import CLOCK, DIGIT_DATES, ORDERS, TICKS, readings

from .cells import as_text, is_text, is_time, spread
from .encode import typed_values
from .numbers import as_numbers, number_column
from .table import Table, plain_name
from .times import epoch_unit, placeholder_days, time_share, timed_column

_CLOCK_DAYS = np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"], "datetime64[D]")
"""The days on which programs put a time of day that has no date."""
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class TimeOrder:
    """`times` is float64 `[rows]`. `columns` have the conventions of a time or of a plain count;
    or of a date and then a time of day.
    """

    columns: list[Column]
    times: Array

    @property
    def name(self) -> str:
        return ",".join(column.name for column in self.columns)

    def times_in(self, table: Table) -> Array:
        """Those of other rows of the same table."""
        return time_of(*(_values(table, column) for column in self.columns))

    @property
    def described(self) -> str:
        """What the rows are in order of."""
        return "time" if self.columns[0].kind == "time" else f"the numbers in {self.name!r}"


def time_names(table: Table, told: str) -> list[str]:
    """One column's name, or with a comma those of a date and a time of day."""
    return list(map(table.written, [told] if told in table else told.split(",", 1)))


def time_order(table: Table, options: DataOptions, trained: Encoding | None) -> TimeOrder | None:
    if options.time_column is None:
        return None
    known = {plain_name(c.name): c for c in trained.columns} if trained else {}
    columns = []
    for name in time_names(table, options.time_column):
        column = known.get(plain_name(name))
        if column is None or column.kind not in ("time", "number"):
            column = _fitted(table, name, options.time_unit, ask=trained is None)
        columns.append(column)
    parts = [_values(table, column) for column in columns]
    clocks = [c.kind == "time" and _is_clock(part) for c, part in zip(columns, parts, strict=True)]
    if len(columns) == 1 and clocks[0] and trained is None:
        raise table.error(
            columns[0].name,
            "holds times of day, which do not put rows of different days in order. If another "
            f"column has the dates, name both, as in --time-column DATE,{columns[0].name}",
        )
    if len(columns) == 2 and (
        clocks != [False, True] or columns[0].kind != "time" or (parts[0] % DAY).any()
    ):
        raise table.error(
            options.time_column, "must name a column of days, and then one of times of day"
        )
    return TimeOrder(columns, time_of(*parts))


def with_time_columns(encoding: Encoding, order: TimeOrder) -> Encoding:
    """A memory reads each row's time, so a time that is no feature stays, as a constant one."""
    columns = {column.name: column for column in encoding.columns}
    first = float(order.times.min()) if len(order.times) else 0.0
    for column in order.columns:
        if column.name in columns and columns[column.name].kind != column.kind:
            raise RkdError(
                f"{column.name!r} is the time, so it cannot be text, a category or a link."
            )
        span = float(column.kind == "number")  # which is not held if its span is 0
        constant = replace(column, width=1, fill=[span], origin=first - 1, span=span)
        columns.setdefault(column.name, constant)
    return replace(encoding, columns=sorted(columns.values(), key=lambda c: c.kind == "link"))


def _values(table: Table, column: Column) -> Array:
    values = typed_values(table, column)
    if column.kind == "time" and not _is_clock(values):
        values = replace(column, placeholders=placeholder_days(values)).without_placeholders(values)
    if len(gaps := np.flatnonzero(np.isnan(values))):
        raise table.error(column.name, f"row {gaps[0] + 1} below the header has no time")
    return values


def _is_clock(times: Array) -> bool:
    first = np.nanmin(times, initial=np.inf) // DAY if not np.isnan(times).all() else np.nan
    return first in _CLOCK_DAYS.astype(float) and np.nanmax(times) < (first + 1) * DAY


def _fitted(table: Table, name: str, unit: str | None, ask: bool) -> Column:
    cells = table[name]
    text = as_text(table, name, spread(cells, _SAMPLE_ROWS)) if is_text(cells) else None
    if (
        is_time(cells)
        or pa.types.is_time(cells.type)
        or (text is not None and time_share(text) > 0.5)
    ):
        column = timed_column(table, name)
        return replace(column, unit=unit) if unit in TICKS and column.unit != CLOCK else column
    values = as_numbers(table, name)
    values = values[~np.isnan(values)]
    if unit in TICKS or (not unit and (unit := _unit(values[values != 0]))):
        return timed_column(table, name, unit)
    steps = np.diff(values)
    if ask and not unit and (steps < 0).any() and (steps > 0).any():
        raise table.error(
            name,
            "holds numbers that are no dates, and the rows are not in their order. Pass "
            "--time-unit count if a larger number is always later, or --time-unit s, ms, us or ns "
            "if they count from 1970",
        )
    return number_column(table, name)


def _unit(values: Array) -> str | None:
    """That of dates such as 25032024, or of a count from 1970, if every number can be one."""
    if not len(values):
        return None
    if not (values % 1).any() and values.min() > 0 and values.max() < 1e14:
        digits = pc.unique(pa.array(values.astype(np.int64)).cast(pa.string()))
        for unit in DIGIT_DATES:
            orders, cells = set(ORDERS.values()), iter(spread(digits, _SAMPLE_ROWS))
            while orders and (cell := next(cells, None)) is not None:
                found = readings(cell.as_py(), unit)
                orders = {order for order in orders if found.get(order) is not None}
            if orders:
                return unit
    return epoch_unit(values)
