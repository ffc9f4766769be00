"""A cell as a number: with either decimal mark, grouped digits, a sign, a currency or a unit."""

import datetime
import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from .plain_cells import LONGEST_VALUE, NUMBER, OR_CATEGORIES, UnusualCell, is_gap
from .spelling import text_of

DISPUTED = "?"
"""In place of a decimal mark: neither `1,234` nor `1.234` can be read."""
DURATION = "duration"
"""The unit of a length of time, which is read in seconds."""
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_NUMBER = re.compile(NUMBER)
_INFINITE = re.compile("[+-]?inf(inity)?")
_WRITTEN_WITH = {
    ".": re.compile(r"(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII),
    ",": re.compile(r"(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?", re.ASCII),
}
_AS_PYTHON = {".": str.maketrans("", "", ","), ",": str.maketrans(",", ".", ".")}
_ONE_FORM = str.maketrans(
    "\N{MINUS SIGN}\N{EN DASH}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\u2019", "--  '"
)
_SYMBOL = (
    "[$\xa2-\xa5\u058f\u060b\u07fe\u07ff\u09f2\u09f3\u09fb\u0af1\u0bf9\u0e3f\u17db\u20a0-\u20cf"
    "\ufdfc\ufe69\uff04\uffe0\uffe1\uffe5\uffe6]"
)
_UNIT = rf"(?:us|ca|au|nz|hk|r)?{_SYMBOL}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|kr|zł"
_SAME_UNIT = {"us$": "$", "usd": "$", "eur": "€", "gbp": "£", "jpy": "¥", "\uffe5": "¥", "inr": "₹"}
_AFFIX = re.compile(rf"{_UNIT}|[-+()%]|cr|dr")
_AMOUNT = re.compile(
    rf"((?:(?:{_UNIT}|[-+(]) *)*)([0-9.,]+(?:[ '][0-9]{{3}}(?![0-9])[0-9.,]*)*(?:e[+-]?[0-9]+)?)"
    rf"((?: *(?:{_UNIT}|[-)%]|(?<=[.,][0-9][0-9])\+|[cd]r\.?))*)"
)
_PRICE = re.compile(r"([$£€]?)((?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9}|[0-9]{1,30})\.[0-9][0-9])")
"""The commonest amount that is no plain number. Any decimal mark reads it so, and this quickly."""
_SIGNS = "-", "+", "(", "cr", "dr"
_DAYS_AND_CLOCK = re.compile(
    r"(?=.)(?:(-?\d+) days?,? ?)?(?:([+-]?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?))?", re.ASCII
)
_ISO_DURATION = re.compile(
    r"(-?)p(?=t?-?\d)(?:(-?\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?", re.ASCII
)


class Amount(NamedTuple):
    """`values` has what the text means under each decimal mark that it can be read with.

    `side` is `cr` or `dr`, as a ledger marks credits and debits, or empty.
    """

    values: dict[str, float]
    unit: str = ""
    side: str = ""


def number(
    cell: object, decimal: str | None = None, unit: str | None = None, negative: str | None = None
) -> float:
    """NaN for a gap. The other arguments are the fields of `Column` of the same names."""
    if isinstance(cell, str) and (price := _PRICE.fullmatch(cell)) and unit in (None, price[1]):
        return float(price[2].replace(",", ""))
    if is_gap(cell):
        return math.nan
    if isinstance(cell, datetime.timedelta | np.timedelta64):  # NumPy's is an integer too
        check_unit(cell, DURATION, unit)
        return _seconds_of(cell)
    if isinstance(cell, int | float | np.integer | np.floating | np.bool_ | Decimal):
        try:
            return float(cell)
        except OverflowError:
            return math.inf
    text = text_of(cell) if isinstance(cell, str | bytes) else ""
    if decimal in (None, ".") and _NUMBER.fullmatch(text):
        return float(text)
    if (amount := amount_of(text)) is None:
        raise UnusualCell(f"{cell!r:.60} is not a number. {OR_CATEGORIES}")
    check_unit(cell, amount.unit, unit)
    if amount.side and not negative:
        raise UnusualCell(
            f"{text!r} is a credit or a debit, and training did not show which is negative. "
            "Write it with a sign"
        )
    values, sign = amount.values, -1 if amount.side == negative else 1
    if len(set(values.values())) == 1:
        return sign * next(iter(values.values()))
    if mark := decimal if decimal in values else "." * (not decimal and "," not in text):
        return sign * values[mark]
    raise UnusualCell(
        f"{text!r} could have a decimal mark or a thousands separator. "
        "Pass --decimal . or --decimal , to say which"
    )


def check_unit(cell: object, found: str, trained: str | None) -> None:
    if found and trained is not None and found != trained:
        had = f"amounts in {trained!r}" if trained else "plain numbers"
        raise UnusualCell(
            f"{cell!r:.60} has the unit {found!r}, but training had {had}. "
            "Give it as a plain number in the training table's unit"
        )


def amount_of(text: str) -> Amount | None:
    """None if the text is not a number, a truth value or a duration."""
    if len(text) > LONGEST_VALUE:
        return None
    text = text.lower().translate(_ONE_FORM)
    if text in TRUTHS or _INFINITE.fullmatch(text):
        return Amount(dict.fromkeys(".,", TRUTHS[text] if text in TRUTHS else float(text)))
    if not (found := _AMOUNT.fullmatch(text)):
        seconds = _duration(text)
        return None if seconds is None else Amount(dict.fromkeys(".,", seconds), DURATION)
    affixes = _AFFIX.findall(f"{found[1]} {found[3]}")
    signs = [affix for affix in affixes if affix in _SIGNS]
    units = {_SAME_UNIT.get(affix, affix) for affix in affixes if affix not in (*_SIGNS, ")")}
    if len(signs) > 1 or len(units) > 1 or affixes.count("(") != affixes.count(")"):
        return None
    sign, unit = "".join(signs), "".join(units)
    digits = found[2].replace(" ", "").replace("'", "")
    divisor = (-1 if sign in ("-", "(") else 1) * (100 if unit == "%" else 1)
    values = {
        mark: float(digits.translate(_AS_PYTHON[mark])) / divisor
        for mark, written in _WRITTEN_WITH.items()
        if written.fullmatch(digits)
    }
    return Amount(values, unit, sign if sign.isalpha() else "") if values else None


def _duration(text: str) -> float | None:
    """In seconds, from the text of Python, pandas or ISO 8601."""
    if found := _DAYS_AND_CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds = found.groups("0")
        whole_sign, clock_sign = 1, -1 if sign == "-" else 1
    elif found := _ISO_DURATION.fullmatch(text):
        sign, days, hours, minutes, seconds = found.groups("0")
        whole_sign, clock_sign = -1 if sign == "-" else 1, 1
    else:
        return None
    clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    return whole_sign * (86_400 * int(days) + clock_sign * clock)


def _seconds_of(length: datetime.timedelta | np.timedelta64) -> float:
    if isinstance(length, datetime.timedelta):
        return length.total_seconds()
    if np.datetime_data(length.dtype)[0] in ("Y", "M", "generic"):
        raise UnusualCell(f"{length!r} is no fixed number of seconds")
    return float(length / np.timedelta64(1, "s"))
