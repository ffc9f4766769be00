"""What the reference reader of a cell needs for every kind of column.

A cell's meaning depends on its column's saved conventions and on that cell, and on no other row.
`number_cells`, `time_cells` and `list_cells` read every spelling that rkd knows. The kernels read
the plain spellings themselves, and leave the others to these.
"""

import math

import numpy as np

from rkd.base.errors import RkdError

from .spelling import GAPS, SPACES, text_of

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
VALUELESS = frozenset(
    [
        *map(str.lower, GAPS),
        *("?", "-", "--", ".", "nil", "missing", "unknown", "(null)"),
        *("0000-00-00", "0000-00-00 00:00:00"),
    ]
)
"""In any case, a gap among numbers, dates or lists. Among categories these may mean something."""
LONGEST_VALUE = 100
"""Longer text is no amount or date, and is not worth matching."""
OR_CATEGORIES = "If the column holds categories, name it in --categorical when distilling"


class UnusualCell(RkdError):
    """Not a value of its column's type. The caller adds the column's name."""


def is_null(cell: object) -> bool:
    """None, or a library's own object for a missing value."""
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return bool(np.isnat(cell))
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def is_gap(cell: object) -> bool:
    """Among numbers, dates or lists."""
    return cell.strip(SPACES).lower() in VALUELESS if isinstance(cell, str) else is_null(cell)


def text(cell: object) -> str:
    try:
        return "" if is_null(cell) else text_of(cell)
    except ValueError as error:
        raise UnusualCell(str(error).removesuffix(".")) from None
