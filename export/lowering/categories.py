"""`Column.place` as ONNX nodes.

ONNX cannot trim or fold text, but it can match regular expressions. So each category has an
expression for all its spellings, and bit b of a cell's number is whether it matches any category
whose number has that bit.
"""

import re
import string
from collections.abc import Iterable, Mapping

import numpy as np

from rkd.base.errors import RkdError
from rkd.student.encoding import Column
from rkd.student.spelling import GAPS, SPACES, ascii_lower, folded

from .builder import Value

_MOST_CHARACTERS = 2_000_000
"""Of all of one column's spellings."""
_LONGEST_EXPRESSION = 10_000
"""ONNX Runtime matches longer ones slowly, and logs an error each time."""
_EITHER_CASE = {letter: f"[{letter}{letter.upper()}]" for letter in string.ascii_lowercase}
# RE2 may widen [kK] to the Kelvin sign and [sS] to the long s. A third member, which no UTF-8 text
# holds, keeps it from doing so.
_EITHER_CASE |= {"k": r"[kK\x{d800}]", "s": r"[sS\x{d800}]"}
_NUMERAL = re.compile(r"(-?)([0-9]+)(\.[0-9]+)?")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d:\d\d))?", re.ASCII)


def literal(text: str) -> str:
    plain = string.ascii_letters + string.digits
    return "".join(char if char in plain else f"\\x{{{ord(char):x}}}" for char in text)


def matches(cells: Value, expressions: Iterable[str]) -> Value:
    """Whether each cell, trimmed, matches any of the expressions."""
    spaces = f"[{literal(SPACES)}]*"
    return cells.op("RegexFullMatch", pattern=f"{spaces}(?:{'|'.join(expressions)}){spaces}")


def _spellings(form: str) -> str:
    """The expression of every text that `folded` turns into `form`."""
    if not form:
        return "|".join(map(literal, sorted(GAPS)))
    if numeral := _NUMERAL.fullmatch(form):
        sign, whole, fraction = numeral.groups("")
        return f"{sign}0*{whole}" + (f"{literal(fraction)}0*" if fraction else r"(?:\.0*)?")
    if moment := _MOMENT.fullmatch(form):
        return rf"{form}|{moment[1]}[T ]{moment[2] or '00:00:00'}(?:\.0+)?(?:Z|\+00:00)?"
    return "".join(_EITHER_CASE.get(char) or literal(char) for char in form)


def _numbers(cells: Value, numbered: Mapping[str, int]) -> Value:
    """float32: the number of the one expression that each cell matches, or 0."""
    found, bits = [], []
    for bit in (1 << n for n in range(max(numbered.values()).bit_length())):
        group = [expression for expression, number in numbered.items() if number & bit]
        parts = min(len(group), 1 + sum(map(len, group)) // _LONGEST_EXPRESSION)
        found += [matches(cells, group[part::parts]) for part in range(parts)]
        bits += [[bit]] * parts
    return cells.graph.concat(found).cast(np.float32) @ np.array(bits, np.float32)


def one_hot(column: Column, cells: Value) -> Value:
    """`[batch, width]` from text `[batch, 1]`."""
    places = {text: place for text, place in column.places.items() if text == text.strip(SPACES)}
    if sum(map(len, places)) > _MOST_CHARACTERS:
        raise RkdError("its categories are too many to match in every spelling")
    forms = [
        text for text in places if text == (ascii_lower(text) if text in GAPS else folded(text))
    ]
    for form in forms:
        if form.isascii() and form not in GAPS and folded(form.upper()) not in (form, ""):
            raise RkdError(f"its category {form!r} is a date only in capitals")
    # Number 1 is an unseen category. These texts are matched exactly, as folding would mislead.
    exact = [text for text, place in places.items() if places.get(folded(text)) != place]
    exact += [gap for gap in sorted(GAPS) if gap and ascii_lower(gap) in places]
    number = None
    for numbered in (
        {_spellings(form): places[form] + 2 for form in forms},
        {literal(text): column.place(text) + 2 for text in exact},
    ):
        if numbered:
            found = _numbers(cells, numbered)
            number = found if number is None else (found > 0.0).where(found, number)
    assert number is not None
    return number.equals(np.arange(2, column.width + 2, dtype=np.float32)).cast(np.float32)
