"""How cells are spelled: one text for each id, category and linked value, and the words of a text.

Every rule here can be followed on UTF-8 bytes, so that runtimes without Python agree with it.
"""

import datetime
import re
import string
import unicodedata
import uuid
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import numpy as np

from rkd.base.errors import RkdError

SPACES = " \t\n\r\v\f\N{NO-BREAK SPACE}"
"""Dropped from both ends of every cell."""
GAPS = frozenset(
    [
        "",
        "NA",
        "N/A",
        "n/a",
        "#N/A",
        "#NA",
        "<NA>",
        "NaN",
        "nan",
        "NaT",
        "NULL",
        "null",
        "None",
        r"\N",
    ]
)
"""How R, pandas, spreadsheets and databases write a missing value."""
Folding = Literal["full", "cased", "ascii"]
"""Which spellings of a linked value or a word are the same. `full` ignores case and Unicode form in
every script. `cased` does too, but tells `a` from `A`. `ascii` ignores only the case of A to Z."""
UNSPACED_SCRIPTS = (0x0E00, 0x109F), (0x1780, 0x17FF)
"""Thai, Lao, Tibetan and Burmese; and Khmer. Like Chinese, they put no spaces between words."""
MOST_GROWTH = 3
"""How many times longer `unified` may make a text, in bytes."""
LAST_UNIFIED = 0x2FFFF
EXACT_FLOATS = 2.0**53
"""From here on, a float64 does not hold every whole number."""
VERBATIM = -1
"""In place of a number of digits: ids are taken exactly as they are written."""

_FLOAT32_CHARACTERS = 12
_LETTER = "[0-9a-z\u00c0-\u1fff\uac00-\ud7af]"
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED_SCRIPTS)
_WORD = re.compile(f"{_LETTER}+|[\u3040-\u9fff]")
"""A run of digits and letters, or one Chinese or Japanese character."""
UNSPACED = f"[{_UNSPACED}\u3040-\u9fff]"
_WORD_OF_ANY_SCRIPT = re.compile(f"{UNSPACED}|(?:(?!{UNSPACED}){_LETTER})+")
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+[eE]\+?|[.,]?[eE]\+)[0-9]+")
_WITH_ZEROS = re.compile(r"-?([0-9]{16,})[.,]0+")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_NUMERAL = re.compile(r"(-?)0*([0-9]+)(?:(\.[0-9]*[1-9])0*|\.0*)?")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?(?:Z|\+00:00)?", re.ASCII)
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_FULL_WIDTH = {ord(c): ord(c) + 0xFEE0 for c in string.ascii_letters + string.digits}


def ascii_lower(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_LOWER)


def text_of(cell: object) -> str:
    """A value as a CSV file would hold it, without the spaces around it. None and NaN are empty."""
    if isinstance(cell, str):
        return cell.strip(SPACES)
    if cell is None:
        return ""
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return text_of(cell.decode())
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        return _float_text(cell)
    if isinstance(cell, np.datetime64):
        return text_of(cell.astype("datetime64[us]").item())
    if isinstance(cell, np.timedelta64):
        return text_of(cell.astype("timedelta64[us]").item())
    if isinstance(cell, datetime.timedelta):
        return _float_text(cell.total_seconds())
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, int | np.integer | Decimal | datetime.date | datetime.time | uuid.UUID):
        return str(cell)
    raise RkdError(f"{cell!r:.60} is not text or a number.")


def _float_text(number: float | np.floating) -> str:
    if not float(number).is_integer():
        return "" if np.isnan(number) else str(number)
    if abs(np.spacing(number / 2)) > 0.5:
        raise RkdError(
            f"{number} is too large for a float to hold every digit of an id or code. "
            "Read such columns as text or integers."
        )
    return str(int(number))


def canonical_id(text: str, digits: int = 0) -> str:
    """`52.0` is `52`. With `digits`, a whole number is padded with zeros to that many."""
    if digits == VERBATIM:
        return text
    if whole := _WHOLE.fullmatch(text):
        text = whole[1]
    if digits and text.isascii() and text.isdigit():
        return text.lstrip("0").rjust(digits, "0")
    return text


def canonical(text: str) -> str:
    """A category as it is stored: a gap is empty, `10.0` is `10`, and a UTC time has one form."""
    if text in GAPS:
        return ""
    if moment := _MOMENT.fullmatch(text):
        return moment[1] if moment[2] == "00:00:00" else f"{moment[1]} {moment[2]}"
    return canonical_id(text)


def folded(text: str, lower: bool = True) -> str:
    """`canonical`, with A to Z lowered and a numeral's needless zeros dropped: `007.50` is `7.5`.

    A category with no exact match is sought in this form.
    """
    if numeral := _NUMERAL.fullmatch(text):
        return "".join(numeral.groups(""))
    return ascii_lower(canonical(text)) if lower else canonical(text)


def unified_character(character: str) -> str:
    """Without its case, and taken apart into a plain letter and its accents."""
    if character.isascii() or ord(character) > LAST_UNIFIED:
        return character
    apart = unicodedata.normalize("NFKD", character).upper().casefold()
    apart = unicodedata.normalize("NFKD", apart)
    sizes = [len(text.encode(errors="surrogatepass")) for text in (apart, character)]
    return apart if sizes[0] <= MOST_GROWTH * sizes[1] else character


class _Unifier(dict[int, str]):
    def __missing__(self, code: int) -> str:
        return self.setdefault(code, unified_character(chr(code)))


_UNIFIER = _Unifier()


def unified(text: str) -> str:
    """One form for every case and Unicode form of the characters beyond ASCII."""
    return text if text.isascii() else unicodedata.normalize("NFD", text.translate(_UNIFIER))


def linked(text: str, folding: Folding) -> str:
    """A linked value in the form that is hashed. It is empty for a gap."""
    if folding == "ascii":
        return folded(text)
    text = unified(text).strip(SPACES)
    whole = _WITH_ZEROS.fullmatch(text)
    if _SCIENTIFIC.fullmatch(text) or (whole and float(whole[1]) >= EXACT_FLOATS):
        raise RkdError(
            f"{text!r:.60} was written as a float, which does not hold every digit of an id or "
            "code. Save such columns as text or integers."
        )
    value = folded(text, folding == "full")
    return value.removesuffix(".") or value


def places_of(values: Sequence[str]) -> dict[str, int]:
    """Each value's place, under its own text and each folded form that no other value shares."""
    shared = -1
    loose: dict[str, int] = {}
    for place, value in enumerate(values):
        for form in set(map(folded, _forms(value))):
            loose[form] = shared if form in loose else place
    exact = {value: place for place, value in enumerate(values)}
    return {form: place for form, place in loose.items() if place != shared} | exact


def _forms(value: str) -> set[str]:
    """As it may be typed or pasted: in any case and Unicode form, with a full stop or without."""
    forms = {value}
    if not value.isascii():
        cases = value, value.lower(), value.upper(), value.title(), value.casefold()
        forms = {unicodedata.normalize(form, c) for form in ("NFC", "NFD", "NFKC") for c in cases}
    if numeral := _NUMERAL.fullmatch(value):
        # A small frame's 32-bit floats come as Python's own, with more digits.
        short = numeral[3] and len(value) <= _FLOAT32_CHARACTERS
        return {value, str(float(np.float32(value)))} if short else forms
    if not value:
        return forms
    stopped = value[:-1] if value.endswith(".") and value[:-1] not in GAPS else f"{value}."
    return {*forms, stopped, value.replace(" ", SPACES[-1]), value.translate(_FULL_WIDTH)}


def words(text: str, folding: Folding = "full") -> list[str]:
    """In lower case."""
    if folding == "ascii" or text.isascii():
        return _WORD.findall(ascii_lower(text))
    return _WORD_OF_ANY_SCRIPT.findall(ascii_lower(unified(text)))


def terms(text: str, folding: Folding = "full") -> list[str]:
    """The words, and then each two neighbouring words joined by a space."""
    found = words(text, folding)
    return found + [f"{first} {second}" for first, second in pairwise(found)]
