"""Whether the test rows came after the training rows, as the rows of tomorrow will."""

import re
from collections.abc import Iterator

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.data.tables.cells import as_text, is_text, is_time
from rkd.data.tables.numbers import as_numbers
from rkd.data.tables.table import Table
from rkd.data.tables.times import as_times, epoch_unit, time_share
from rkd.student.encoding import DAY

from .profile import some_of

_ROWS = 1000
_OVERLAP = 5
"""The percentage of test rows, and of training rows, that may be on the wrong side of the other."""
_NAMED_AS_A_TIME = re.compile(r"time|date|epoch|stamp|(\b|_)(at|ts)$", re.IGNORECASE)


def mixed_dates(graph: Graph) -> list[str]:
    """The columns of dates, features or not, unless the split is in the order of one of them."""
    if graph.raw is None or not len(graph.test):
        return []
    train, test = (some_of(nodes, _ROWS) for nodes in (graph.train, graph.test))
    nodes, table = np.r_[train, test], graph.raw.table
    if graph.encoding and graph.encoding.time_column and graph.times is not None:
        dates = {graph.encoding.time_column: graph.times[nodes]}
    else:
        names = list(map(table.written, table.names))
        dates = dict(_dates(table.take(graph.raw.places[nodes], names), names))
    in_order = any(_in_order(*np.split(times, [len(train)])) for times in dates.values())
    return [] if in_order else list(dates)


def _dates(table: Table, names: list[str]) -> Iterator[tuple[str, Array]]:
    """Times of day alone, and a single date, put no row before another."""
    for name in names:
        cells = table[name]
        if is_time(cells) or (is_text(cells) and time_share(as_text(table, name)) > 0.5):
            try:
                times = as_times(table, name)
            except RkdError:  # an ignored column need not be readable; its order is then unknown
                yield name, np.full(table.rows, np.nan)
                continue
        elif _NAMED_AS_A_TIME.search(name):
            times = _epochs(table, name)
        else:
            continue
        distinct = np.unique(times[~np.isnan(times)])
        if len(distinct) > 1 and np.abs(distinct).max() > DAY:
            yield name, times


def _epochs(table: Table, name: str) -> Array:
    """The column, if it holds seconds since 1970 or a smaller unit; else nothing."""
    try:
        values = as_numbers(table, name)
    except RkdError:
        return np.empty(0)
    return values if epoch_unit(values[~np.isnan(values)]) else np.empty(0)


def _in_order(train: Array, test: Array) -> bool:
    train, test = train[~np.isnan(train)], test[~np.isnan(test)]
    if not len(train) or not len(test):
        return False
    # A column that is nearly all one date would pass the first test in any order.
    later = np.percentile(train, 100 - _OVERLAP) <= np.percentile(test, _OVERLAP)
    return bool(later and np.percentile(train, _OVERLAP) < np.median(test))
