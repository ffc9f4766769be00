"""When a run's rows are from, and how the score goes from one week to the next."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.student.encoding import DAY, WEEK
from rkd.student.head import Head

from .periods import is_dated
from .scores import figures_on

_UNITS = {"week": WEEK, "day": DAY, "hour": DAY / 24, "quarter": 13 * WEEK, "year": 365.25 * DAY}
"""The first that gives a fitting number of periods is taken."""
_FEWEST, _MOST, _USUAL = 3, 30, 10
_FEWEST_ROWS = 30


def _written(time: float, dated: bool) -> str:
    if not dated:
        return f"{time:.12g}"
    return str(np.datetime64(int(time), "s")).replace("T", " ").removesuffix(" 00:00:00")


def dates_of(graph: Graph) -> dict[str, list[str]] | None:
    """The first and the last time in each part of the split."""
    if graph.times is None:
        return None
    parts = {name: graph.times[getattr(graph, name)] for name in ("train", "val", "test")}
    return {
        name: [_written(end, is_dated(graph.encoding)) for end in (times.min(), times.max())]
        for name, times in parts.items()
        if len(times)
    }


def timeline(
    graph: Graph, nodes: Array, head: Head, logits: dict[str, Array]
) -> dict[str, Any] | None:
    """Each model's scores in each period that has enough of `nodes`, whose `logits` these are."""
    if graph.times is None or not np.ptp(times := graph.times[nodes]):
        return None
    dated, span = is_dated(graph.encoding), np.ptp(times)
    fitting = (u for u, length in _UNITS.items() if dated and _FEWEST - 1 <= span / length < _MOST)
    unit, first = next(fitting, "period"), times.min()
    if length := _UNITS.get(unit):
        first -= first % min(length, DAY)
    else:
        length = span / _USUAL * (1 + 1e-9)
    numbers, periods = ((times - first) // length).astype(int), []
    for number in np.flatnonzero(np.bincount(numbers) >= _FEWEST_ROWS).tolist():
        own = numbers == number
        scores = {
            model: figures_on(graph, nodes[own], head, its[own]).brief()
            for model, its in logits.items()
        }
        start = first + number * length if unit in _UNITS else times[own].min()
        periods.append({"number": number + 1, "start": _written(start, dated)} | scores)
    return {"unit": unit, "title": f"{unit} by {unit}", "periods": periods} if periods else None
