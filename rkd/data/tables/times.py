"""A column's cells as times: seconds since 1970, in UTC unless they carry an offset."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.student.plain_cells import ISO_TIME, UnusualCell, seconds

from .cells import as_text, matches, to_numpy, valueless
from .table import Cells, Table, plain_name

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_YEAR = r"(\d{4}|\d\d)"
_DATES = {
    "ymd": r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)",
    "either": rf"([0-3]?\d)[-/]([0-3]?\d)[-/]{_YEAR}",
    "dotted": r"(\d\d?)\.(\d\d?)\.(\d{4})",
    "dmy": rf"(\d\d?)\.?[- ]({_MONTH})\.?[-, ]+{_YEAR}",
    "mdy": rf"({_MONTH})\.? (\d\d?),? (\d{{4}})",
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?)?"
)
_FORMS = {order: re.compile(_WEEKDAY + date + _CLOCK) for order, date in _DATES.items()}
_YEAR_AND_MONTH = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
_TIME_OF_DAY = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]m)?"
_FIRST_YEAR_OF_1900S = 69
"""As POSIX reads a year of two digits."""
_OR_CATEGORIES = "If the column holds categories, name it in --categorical when distilling"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_time(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def time_share(text: Cells) -> float:
    """The share of the cells that are not missing which look like dates.

    Months alone, or times of day, count only if every cell is one: seasons and scores look alike.
    """
    text = pc.ascii_lower(text.filter(~valueless(text)))
    pattern = f"^{_WEEKDAY}(?:{'|'.join(_DATES.values())}){_CLOCK}$"
    if not len(text):
        return 0.0
    if any(matches(text, f"^{partial}$").all() for partial in (_YEAR_AND_MONTH, _TIME_OF_DAY)):
        return 1.0
    return float(matches(text, pattern).mean())


def day_first(table: Table, name: str, trained: bool | None = None) -> bool | None:
    """Whether `02/11/2024` is in November: by the user's word, the cells, or the student's."""
    if table.conventions.dates:
        return table.conventions.dates == "day-first"
    key = "day first", plain_name(name)
    if key not in table.settled:
        text, no_month = as_text(table.first or table, name), r"(1[3-9]|[23]\d)"
        first = matches(text, rf"^{no_month}[-/]\d\d?[-/]").any()
        second = matches(text, rf"^\d\d?[-/]{no_month}[-/]").any()
        table.settled[key] = bool(first) if first or second else None
    found: bool | None = table.settled[key]
    return trained if found is None else found


def as_times(table: Table, name: str, trained_day_first: bool | None = None) -> Array:
    """float64, with NaN where missing."""
    cells = table[name]
    if is_time(cells):
        return _of_timestamps(cells)
    text = as_text(table, name, cells)
    text = pc.if_else(valueless(text), None, text)
    iso = pc.and_not(pc.match_substring_regex(text, f"^{ISO_TIME}$"), pc.starts_with(text, "0000"))
    if pc.all(iso, min_count=0).as_py():
        for zone in (None, "UTC"):
            try:
                return _of_timestamps(text.cast(pa.timestamp("us", zone)))
            except pa.ArrowInvalid:
                continue
    order = day_first(table, name, trained_day_first)
    coded = pc.dictionary_encode(text, null_encoding="encode")
    times = []
    for written in coded.dictionary.to_pylist():
        try:
            times.append(seconds(written and _in_iso(written, order)))
        except UnusualCell as error:
            raise table.error(name, f"{str(error).removesuffix('.')}. {_OR_CATEGORIES}") from None
    return np.array(times, np.float64)[to_numpy(coded.indices)]


def _of_timestamps(cells: Cells) -> Array:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = to_numpy(cells.cast(pa.int64()).fill_null(0))
    whole, part = np.divmod(ticks, _PER_SECOND[cells.type.unit])
    return np.where(to_numpy(cells.is_null()), np.nan, whole + part / _PER_SECOND[cells.type.unit])


def _in_iso(written: str, day_first: bool | None) -> str:
    """Unchanged if it is in no known form. A time of day alone is on the first day of 1970."""
    if re.fullmatch(_YEAR_AND_MONTH, written):
        return f"{written}-01"
    if re.fullmatch(_TIME_OF_DAY, written.lower()):
        written = f"1970-01-01 {written}"
    for order, form in _FORMS.items():
        if found := form.fullmatch(written.lower()):
            *date, hour, minute, second, half, offset = found.groups("")
            if order == "either":
                order = _order(written, int(date[0]), int(date[1]), day_first)
            parts = dict(zip("dmy" if order == "dotted" else order, date, strict=True))
            year, month = int(parts["y"]), parts["m"]
            if len(parts["y"]) == 2:
                year += 1900 if year >= _FIRST_YEAR_OF_1900S else 2000
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
            clock = f"{hours:02}:{minute or '00'}:{second.replace(',', '.') or '00'}{offset}"
            return f"{year:04}-{number:02}-{int(parts['d']):02}T{clock}"
    return written


def _order(written: str, first: int, second: int, day_first: bool | None) -> str:
    if day_first is None:
        if first != second:
            raise UnusualCell(
                f"{written!r} could start with the day or the month. Write dates as 2024-03-25, "
                "or pass --dates day-first or --dates month-first"
            )
        return "dmy"
    if (second if day_first else first) > len(_MONTHS):
        raise UnusualCell(f"{written!r} has its day and month in another order than the others")
    return "dmy" if day_first else "mdy"
