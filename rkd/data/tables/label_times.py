"""`--label-time`: when each row's label became known."""

import re

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import DAY, WEEK, Column

from .encode import typed_values
from .numbers import as_numbers
from .table import Table
from .times import timed_column

_UNITS = {"": 1.0, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": DAY, "w": WEEK}
_DURATION = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})")
_CAUTIOUS_DELAY, _MOST_OF_THE_SPAN = 30 * DAY, 0.25
"""Chargebacks take about a month. A short table would then have no label to hear."""


def delay_of(told: str, dated: bool) -> float | None:
    """The duration that this is, if it is one. Where times are plain counts, it has no unit."""
    found = _DURATION.fullmatch(told.strip().lower())
    if not found or (float(found[1]) and bool(found[2]) != dated):
        return None
    return float(found[1]) * _UNITS[found[2]]


def assumed_delay(times: Array, dated: bool) -> float:
    """For a table that does not say when its labels became known."""
    delay = _MOST_OF_THE_SPAN * float(np.ptp(times))
    if dated and delay >= DAY:
        return min(_CAUTIOUS_DELAY, DAY * (delay // DAY))
    return delay


def label_time_column(table: Table, told: str, time: Column) -> Column | None:
    """With the conventions that it shows, if `told` is a column of dates."""
    dated = time.kind == "time" and told in table
    return timed_column(table, table.written(told), time.unit or "") if dated else None


def label_times(
    table: Table,
    told: str,
    time: Column,
    times: Array,
    labelled: Array,
    column: Column | None = None,
) -> Array:
    """float64 `[rows]`, for the rows that are `labelled`. `time` is the first time column.

    For a part of a table, `column` is the whole one's `label_time_column`.
    """
    dated = time.kind == "time"
    if told not in table:
        if (delay := delay_of(told, dated)) is not None:
            return times + delay
        if not labelled.any():
            return times
        example = "a delay such as 7d, 12h, 30m or 0s" if dated else "a delay as a plain number"
        raise RkdError(
            f"--label-time is {told!r}, which is neither a column of {table.source} nor {example}."
        )
    if not labelled.any():
        return times
    column = column or label_time_column(table, told, time)
    known = typed_values(table, column) if column else as_numbers(table, told)
    if dated and not (known[labelled] % DAY).any() and (times % DAY).any():
        known = known + DAY  # a date alone may stand for any time of that day
    for wrong, problem in (
        (np.isnan(known), "no time for it"),
        (known < times, "it is dated before the row"),
    ):
        if len(rows := np.flatnonzero(wrong & labelled)):
            raise table.error(
                told, f"row {rows[0] + 1} below the header has a label, but {problem}"
            )
    return np.where(labelled, known, times)
