"""A cell as a time: seconds since 1970, in UTC unless it names a zone or has an offset.

An *order* says how a date such as `02/11/24` is written: `dmy`, `mdy` or `ymd`.
"""

import datetime
import math
import re
import zoneinfo
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter

import numpy as np

from .plain_cells import LONGEST_VALUE, NUMBER, OR_CATEGORIES, UnusualCell, is_gap, text
from .spelling import SPACES

ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""The units in which a number may count from 1970, and how many of each make a second."""
FIRST_COUNTED, LAST_COUNTED = 1e8, 1e10
"""1973 and 2286. They are less than a thousandfold apart, so no count fits two units."""
DIGIT_DATES = {"yyyy": 4, "yy": 2}
"""The units of dates without separators, such as `25032024`, and the digits of their years."""
CLOCK = "clock"
"""The unit of times of day, which are read as if on the first day of 1970."""
YEAR_AND_MONTH = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
TIME_OF_DAY = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]m)?"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ZONE = r"z|utc|gmt|(?-i:[A-Z]{2,5})|[a-z]+(?:/[\w+-]+)+|(?:[a-z]+ ){1,3}time"
_CLOCK = (
    r"(?:(?:[t:]|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)?"
    rf"(?: ?(?:z|utc|gmt)?([+-]\d\d(?::?\d\d)?)(?: ?[\[(]?(?:{_ZONE})[\])]?)?| ?\[?({_ZONE})\]?)?)?"
)
_FLAGS = re.ASCII | re.IGNORECASE
_FORMS = [
    (orders.split(), re.compile(_WEEKDAY + date + _CLOCK, _FLAGS))
    for orders, date in (
        ("ymd", r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"),
        ("dmy mdy", r"(\d\d?)[-/](\d\d?)[-/](\d{4})"),
        ("dmy mdy ymd", r"(\d\d?)[-/](\d\d?)[-/](\d\d)"),
        ("dmy", r"(\d\d?)\.(\d\d?)\.(\d{4})"),
        ("dmy ymd", r"(\d\d)\.(\d\d)\.(\d\d)"),
        ("dmy", rf"(\d\d?)\.?[-/ ]({_MONTH})\.?[-/, ]+(\d{{4}}|\d\d)"),
        ("dmy", rf"(\d\d)({_MONTH})(\d{{4}})"),
        ("mdy", rf"({_MONTH})\.? (\d\d?),? (\d{{4}})"),
    )
]
_REWRITTEN = [
    (re.compile(pattern, _FLAGS), usual)
    for pattern, usual in (
        (f"({YEAR_AND_MONTH})", r"\1-01"),
        (f"({TIME_OF_DAY})", r"1970-01-01 \1"),
        (r"(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d.*)", r"\1-\2-\3 \4:\5:\6"),
        (rf"{_WEEKDAY}({_MONTH}) +(\d\d?) (\d\d:.*) (\d{{4}})", r"\1 \2 \4 \3"),  # as `date` prints
    )
]
_NUMBER, _TIME_OF_DAY = re.compile(NUMBER), re.compile(TIME_OF_DAY, _FLAGS)
_ZONE_HOURS = {
    name: hours
    for hours, names in (
        *((-10, "HST"), (-9, "AKST"), (-8, "PST AKDT"), (-7, "MST PDT"), (-6, "MDT")),
        *((-5, "EST CDT"), (-4, "EDT"), (0, "Z UTC GMT WET"), (1, "CET WEST"), (2, "EET CEST")),
        *((3, "EEST MSK"), (8, "HKT SGT AWST"), (9, "JST KST"), (10, "AEST"), (11, "AEDT")),
        *((12, "NZST"), (13, "NZDT")),
    )
    for name in names.split()
}
"""`CST`, `IST` and `BST` each name several zones in wide use, and so are not here."""
_FIRST_YEAR_OF_1900S = 69
"""As POSIX reads a year of two digits."""
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_AS_YMD = {order: itemgetter(*map(order.index, "ymd")) for order in ORDERS.values()}
_Readings = dict[str, float | None]


def seconds(cell: object, order: str | None = None, unit: str | None = None) -> float:
    """NaN for a gap. `order` and `unit` are the fields `dates` and `unit` of `Column`."""
    if is_gap(cell):
        return math.nan
    if isinstance(cell, str):
        return _of_text(cell.strip(SPACES), order, unit)
    if isinstance(cell, datetime.datetime):
        return (cell.replace(tzinfo=cell.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
    if isinstance(cell, np.datetime64):
        return float(cell.astype("datetime64[us]").astype(np.int64)) / TICKS["us"]
    if unit in TICKS and isinstance(cell, float | np.floating | Decimal):
        return _counted(float(cell), unit)
    return _of_text(text(cell), order, unit)


def _of_text(written: str, order: str | None, unit: str | None) -> float:
    if unit in TICKS and _NUMBER.fullmatch(written):
        return _counted(float(written), unit)
    if unit in DIGIT_DATES and not written.strip("0."):
        return math.nan
    if unit not in (None, CLOCK) and _TIME_OF_DAY.fullmatch(written):
        raise UnusualCell(f"{written!r} is a time of day, and training had dates")
    if order and (moment := readings(written, unit, order).get(order)) is not None:
        return moment
    return _chosen(written, readings(written, unit), order)


def _counted(count: float, unit: str) -> float:
    """0 is let through in every unit, since it is a common placeholder."""
    if count and not FIRST_COUNTED <= count / TICKS[unit] < LAST_COUNTED:
        raise UnusualCell(
            f"{count:.0f} is not a time in the unit that training had ({unit} since 1970). "
            "Give it in that unit, or as a date such as 2024-03-25T14:30:00Z"
        )
    return count / TICKS[unit]


def _chosen(written: str, found: _Readings, order: str | None) -> float:
    """For a text that cannot be read in the column's order."""
    valid = {moment for moment in found.values() if moment is not None}
    if not valid:
        raise UnusualCell(
            f"{written!r:.60} is not a date such as 2024-03-25 or 2024-03-25T14:30:00Z. "
            + OR_CATEGORIES
        )
    if order in found:
        raise UnusualCell(
            f"{written!r} is a date in another order than the column's others in training. "
            "Write dates as 2024-03-25, or give a whole table's order with --dates"
        )
    if len(valid) > 1:
        raise UnusualCell(question(written, [o for o in found if found[o] is not None]))
    return valid.pop()


def question(written: str, orders: list[str]) -> str:
    flags = " or ".join(f"--dates {flag}" for flag, order in ORDERS.items() if order in orders)
    return f"{written!r} could be more than one date. Write dates as 2024-03-25, or pass {flags}"


def readings(written: str, unit: str | None = None, only: str | None = None) -> _Readings:
    """The time under each order that the text's form allows, or under `only` that one; None where
    there is no such date.
    """
    if len(written) > LONGEST_VALUE:
        return {}
    if unit in DIGIT_DATES and (digits := re.fullmatch(r"([0-9]+)(?:\.0+)?", written)):
        return _of_digits(digits[1], DIGIT_DATES[unit])
    if (found := _matched(written)) is None:
        usual = (m.expand(form) for old, form in _REWRITTEN if (m := old.fullmatch(written)))
        found = _matched(next(usual, ""))
    if found is None:
        return {}
    orders, (*date, hour, minute, second, fraction, half, offset, name) = found
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    clock = (
        hours,
        int(minute or 0),
        int(second or 0),
        int(fraction[:6].ljust(6, "0")) if fraction else 0,
    )
    zone = _zone(written, offset, name) if offset or name else datetime.UTC
    return {o: _moment(_AS_YMD[o](date), clock, zone) for o in orders if not only or o == only}


def _matched(written: str) -> tuple[list[str], tuple[str, ...]] | None:
    for orders, form in _FORMS:
        if found := form.fullmatch(written):
            return orders, found.groups("")
    return None


def _of_digits(digits: str, year_digits: int) -> _Readings:
    """A date, and then perhaps hours, minutes and seconds. A leading zero may have been lost."""
    digits, found = "0" * (len(digits) % 2) + digits, _Readings()
    for order in ORDERS.values() if 4 <= len(digits) - year_digits <= 10 else ():
        date, rest = {}, digits
        for part in order:
            size = year_digits if part == "y" else 2
            date[part], rest = rest[:size], rest[size:]
        clock = [*(int(rest[place : place + 2] or 0) for place in (0, 2, 4)), 0]
        usual = year_digits == 2 or date["y"].startswith(("19", "20", "9999"))
        found[order] = (
            _moment([date[part] for part in "ymd"], clock, datetime.UTC) if usual else None
        )
    return found


def _zone(written: str, offset: str, name: str) -> datetime.tzinfo:
    try:
        if offset:
            return datetime.time.fromisoformat(f"00:00{offset}").tzinfo or datetime.UTC
        if "/" in name:
            return zoneinfo.ZoneInfo(name)
        return datetime.timezone(datetime.timedelta(hours=_ZONE_HOURS[name.upper()]))
    except (KeyError, ValueError, OSError):
        raise UnusualCell(
            f"{written!r} is a date, but {offset or name!r} does not name one time zone. "
            "Write it with an offset such as -06:00, or a zone such as America/Chicago"
        ) from None


def _moment(date: Sequence[str], clock: Sequence[int], zone: datetime.tzinfo) -> float | None:
    """`date` is the year, the month and the day."""
    digits, month, day = date
    year = int(digits)
    if len(digits) == 2:
        year += 1900 if year >= _FIRST_YEAR_OF_1900S else 2000
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    hour, minute, second, micro = clock
    try:
        moment = datetime.datetime(year, number, int(day), hour, minute, second, micro, zone)
    except ValueError:
        return None
    return (moment - _EPOCH).total_seconds() if len(digits) > 1 else None
