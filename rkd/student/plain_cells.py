"""Plain Python values as typed values, without Arrow.

Only spellings that leave no doubt are read here. For the others, such as `$1,200` or `25/03/2024`,
`UnusualCell` tells the caller to ask the table readers, which read them or say what is wrong.
"""

import datetime
import math
import re
from decimal import Decimal

import numpy as np

from rkd.base.errors import RkdError

from .spelling import GAPS, SPACES, text_of

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
ISO_TIME = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_NUMBER, _ISO_TIME = re.compile(NUMBER), re.compile(ISO_TIME)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class UnusualCell(RkdError):
    """Not a plain value of its column's type."""


def number(cell: object, decimal: str | None = None) -> float:
    """NaN for a gap. Text is read only if the student's decimal mark is not a comma."""
    if isinstance(cell, int | float | np.integer | np.floating | np.bool_ | Decimal):
        return float(cell)
    if _is_gap(cell):
        return math.nan
    if isinstance(cell, str) and decimal != "," and _NUMBER.fullmatch(cell.strip(SPACES)):
        return float(cell)
    raise UnusualCell(f"{cell!r:.60} is not a plain number.")


def seconds(cell: object) -> float:
    """Since 1970, or NaN for a gap. A time without an offset is taken to be in UTC."""
    if _is_gap(cell):
        return math.nan
    if isinstance(cell, str | datetime.date) and _ISO_TIME.fullmatch(written := text_of(cell)):
        try:
            moment = datetime.datetime.fromisoformat(written)
        except ValueError as error:
            raise UnusualCell(f"{written!r} is not a date: {error}.") from None
        return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
    raise UnusualCell(f"{cell!r:.60} is not a date such as 2024-03-25 or 2024-03-25T14:30:00Z.")


def text(cell: object) -> str:
    try:
        return text_of(cell)
    except ValueError as error:
        raise UnusualCell(str(error)) from None


def items(cell: object) -> list[object]:
    """Empty for a gap."""
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        return list(cell)
    if _is_gap(cell):
        return []
    raise UnusualCell(f"{cell!r:.60} is not a list.")


def _is_gap(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip(SPACES) in GAPS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))
