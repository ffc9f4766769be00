"""ISO 8601 text, or a count from 1970, as seconds since 1970, in ONNX nodes."""

import numpy as np

from rkd.student.encoding import DAY
from rkd.student.spelling import GAPS
from rkd.student.time_cells import FIRST_COUNTED, LAST_COUNTED

from .builder import Value
from .categories import literal, matches

_HOUR, _SIXTY = "(?:[01][0-9]|2[0-3])", "[0-5][0-9]"
_ISO_TIME = (
    "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
    rf"(?:[T ]{_HOUR}:{_SIXTY}(?::{_SIXTY}(?:\.[0-9]{{1,99}})?)?(?:Z|[+-]{_HOUR}(?::?{_SIXTY})?)?)?"
)
_COUNT = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_CYCLE_MONTHS, _CYCLE_DAYS = 400 * 12, 146_097
"""The calendar repeats every 400 years."""
_MONTH_STARTS = (np.datetime64("0000-01") + np.arange(_CYCLE_MONTHS + 1)).astype("datetime64[D]")


def cut(cells: Value, mark: str) -> tuple[Value, Value]:
    """The text before the first `mark` and the text after it, which is empty if there is none."""
    graph = cells.graph
    # The split is only as wide as its longest row, so a cell that has the mark joins the others.
    joined = graph.concat([cells.op("Reshape", [-1]), np.array([f"0{mark}0"], object)], axis=0)
    parts = graph.ops("StringSplit", 2, joined, delimiter=mark, maxsplit=1)[0].slice(0, -1, axis=0)
    before, after = (
        parts.slice(n, n + 1).op("Reshape", cells.op("Shape"), allowzero=1) for n in (0, 1)
    )
    return before, after


def seconds(cells: Value, ticks: int | None) -> Value:
    """float64, NaN for a gap. Any other text makes its row bad.

    With `ticks`, a number counts from 1970, and so many of it make a second.
    """
    is_iso = cells.op("RegexFullMatch", pattern=_ISO_TIME)
    moment, known = _of_iso(cells, is_iso), is_iso | matches(cells, map(literal, sorted(GAPS)))
    if ticks:
        is_count = cells.op("RegexFullMatch", pattern=_COUNT)
        counted = is_count.where(cells, "0").cast(np.float64) / np.float64(ticks)
        early = (counted > np.float64(0)) & (counted < np.float64(FIRST_COUNTED))
        known = known | (is_count & ~early & (counted < np.float64(LAST_COUNTED)))
        moment = is_count.where(counted, moment)
    cells.graph.refuse(~known)
    return moment


def _of_iso(cells: Value, valid: Value) -> Value:
    """NaN where not `valid`."""
    graph = cells.graph
    text = valid.where(cells, "1970-01-01")  # a failed Cast would fail the whole batch

    def number(digits: Value, dtype: type = np.float64) -> Value:
        return graph.op("StringConcat", "0", digits).cast(dtype)

    year, rest = cut(text, "-")
    month, rest = cut(rest, "-")
    rest, east = cut(cut(rest, "Z")[0], "+")
    rest, west = cut(rest, "-")
    rest, after_t = cut(rest, "T")
    day, after_space = cut(rest, " ")
    hour, rest = cut(after_t.op("StringConcat", after_space), ":")
    minute, second = cut(rest, ":")

    months = number(year, np.int64) * 12 + number(month, np.int64) - 1
    cycles, starts = months / _CYCLE_MONTHS, _MONTH_STARTS.astype(np.int64)
    place, day = months - cycles * _CYCLE_MONTHS, number(day, np.int64)
    graph.refuse(day > graph.gather(np.diff(starts), place))
    days = cycles * _CYCLE_DAYS + graph.gather(starts, place) + day - 1

    hours, minutes = cut(east.op("StringConcat", west), ":")
    zone = hours.op("StringConcat", minutes)
    zone = zone.op("RegexFullMatch", pattern="..").where(zone.op("StringConcat", "00"), zone)
    zone = number(zone, np.int64)  # as hhmm
    ahead = (zone / 100 * 60 + zone - zone / 100 * 100) * east.op(
        "RegexFullMatch", pattern=".+"
    ).where(1, -1)
    clock = (number(hour, np.int64) * 60 + number(minute, np.int64) - ahead) * 60
    whole = (days * int(DAY) + clock).cast(np.float64)
    return valid.where(whole + number(second), np.float64("nan"))
