"""The features of a column of numbers or of times, from its training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array
from rkd.student.encoding import DAY, WEEK, YEAR, Column
from rkd.student.time_cells import CLOCK

from .cells import read_each
from .table import Table
from .times import placeholder_days, whole_day
from .values import values_of

_LARGE = 1e4
"""From this size on, float32 keeps fewer than three decimals."""
_LONG = 1e5
"""Whole numbers of six digits or more may be those of cards, accounts or telephones."""
_SMALLEST_STEP, _STEPS, _STEPS_FROM_ZERO = 10, 1000, 10**6
"""A step is no larger than it takes to leave so many in the middle half of a column's values, and
so many below them, which keeps about the digits that float32 would."""


class LeftOut(Exception):
    """The column is no feature; the argument says why."""


def fit_number(table: Table, column: Column, gaps: Sequence[str], held: bool) -> Column:
    """If `held`, a later value counts as the largest in training, as a later date does."""
    told = read_each(table, column.name, column.typed, gaps)
    column = replace(column, placeholders=[[gap, gap] for gap in told if not np.isnan(gap)])
    present = _present(column.without_placeholders(values_of(table, column)))
    median, spread = float(np.median(present)), float(present.std())
    origin, step, span = 0.0, 0.0, 0.0
    if held:
        origin, span = float(present.min()), float(np.ptp(present))
    else:
        if abs(median) > (4 if abs(median) > _LARGE else 1000) * spread > 0:
            origin = _round_number_near(median, spread, present)
        if _may_identify(present):
            step = _step(np.unique(present))
            median = (median // (step or 1) + 0.5) * (step or 1)
    fill, width = [float(np.float32(median - origin))], 1 + (len(present) < table.rows)
    return replace(column, width=width, fill=fill, origin=origin, step=step, span=span)


def _round_number_near(median: float, spread: float, values: Array) -> float:
    """One that no row has."""
    unit = max(10.0 ** np.ceil(np.log10(spread)), 2 * np.spacing(abs(median)))
    near = np.round(median / unit) * unit - unit * np.arange(_STEPS)
    return float(near[np.argmin(np.isin(near, values))])


def _may_identify(values: Array) -> bool:
    """A few short values, such as 0 for a guest, do not make the others safe to keep."""
    return not (values % 1).any() and np.quantile(np.abs(np.unique(values)), 0.25) >= _LONG


def _step(distinct: Array) -> float:
    """What long numbers are rounded to, so that no knot, bound or median of theirs is a row's own.

    It is 0 for numbers that run on with few gaps, where knowing the range is knowing them all.
    """
    low, high = np.quantile(distinct, [0.25, 0.75])
    if high - low < max(len(distinct), _SMALLEST_STEP**2):
        return 0.0
    finest = min((high - low) / _STEPS, np.quantile(np.abs(distinct), 0.25) / _STEPS_FROM_ZERO)
    return float(max(10.0 ** np.floor(np.log10(finest)), _SMALLEST_STEP))


def fit_time(table: Table, column: Column, gaps: Sequence[str]) -> tuple[Column, list[str]]:
    """With the days that were found to be placeholders.

    A cycle is kept if the times go round it, and do not all fall at one place in it.
    """
    values = values_of(table, column)
    told = [gap for gap in read_each(table, column.name, column.typed, gaps) if not np.isnan(gap)]
    ranges = [[gap, gap] if gap % DAY or column.unit == CLOCK else whole_day(gap) for gap in told]
    column = replace(column, placeholders=placeholder_days(values) + ranges)
    kept = column.without_placeholders(values)
    days = np.unique(values[np.isnan(kept) > np.isnan(values)] // DAY).astype("datetime64[D]")
    present = _present(kept)
    origin, span = float(present.min()), float(np.ptp(present))
    periods = [p for p in (DAY, WEEK, YEAR) if span >= 0.9 * p and np.ptp(present % p) > 0]
    fill = [(float(np.median(present)) - origin) / DAY, *[0.0] * (2 * len(periods))]
    column = replace(column, width=len(fill) + (len(present) < len(values)), fill=fill)
    return replace(column, origin=origin, span=span / DAY, periods=periods), list(map(str, days))


def _present(values: Array) -> Array:
    present: Array = values[~np.isnan(values)]
    if not len(present):
        raise LeftOut("it is empty")
    return present
