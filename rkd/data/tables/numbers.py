"""A column's cells as numbers: with either decimal mark, grouped digits, currencies and gaps."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array

from .cells import among, as_text, is_numeric, is_text, matches, to_numpy, valueless
from .table import Cells, Table, plain_name

_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_INFINITE = r"^[+-]?inf(inity)?$"
_WRITTEN_WITH = {
    ".": r"^[+-]?(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?%?$",
    ",": r"^[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?%?$",
}
_OTHER_MARK = {".": ",", ",": "."}
_SPACE = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_CURRENCY = r"(?:(?:us|ca|au|nz|hk|r)?\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|kr|zł)"
_TIDYING = (
    ("\N{MINUS SIGN}", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (rf"^([+-]?){_CURRENCY}{_SPACE}?([+-]?[\d.])", r"\1\2"),
    (rf"(\d){_SPACE}?(?:{_CURRENCY}|(%))$", r"\1\2"),
    (f"(?:{_SPACE}|['\N{RIGHT SINGLE QUOTATION MARK}])" + r"(\d{3})\b", r"\1"),
)
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2_000, 200


@dataclass(frozen=True)
class _Mark:
    """A column's decimal mark. A cell such as `1,234` is refused if it has one of `doubtful`."""

    mark: str
    doubtful: str = ""


def _tidy(text: Cells) -> Cells:
    text = pc.utf8_lower(text)
    if matches(text, r"[^0-9a-z.,+\\/-]|[a-z]\d|\d[a-df-z]").any():
        for pattern, replacement in _TIDYING:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _plain(text: Cells) -> Cells | None:
    """The quick way, for the numbers that programs write."""
    try:
        return pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def numeric_share(text: Cells, decimal: str | None = None) -> float:
    """The share of the cells that are not missing which read as numbers or truth values."""
    text = _tidy(text.filter(~valueless(text)))
    patterns = [_WRITTEN_WITH[decimal]] if decimal else list(_WRITTEN_WITH.values())
    numeric = matches(text, "|".join([*patterns, _INFINITE]))
    return 1.0 if (numeric | among(text, _TRUE + _FALSE)).all() else float(numeric.mean())


def marks_shown(text: Cells) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    text = _tidy(text)
    point, comma = (matches(text, _WRITTEN_WITH[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}


def table_marks(table: Table) -> set[str]:
    """The marks that the columns of numbers show in their first rows."""
    if ("marks", "") not in table.settled:
        columns = (table[name] for name in list(table.names)[:_SAMPLE_COLUMNS])
        texts = (as_text(table, "", cells[:_SAMPLE_ROWS]) for cells in columns if is_text(cells))
        shown = [marks_shown(text) for text in texts if numeric_share(text) == 1]
        table.settled["marks", ""] = set().union(*shown)
    return set(table.settled["marks", ""])


def _mark_of(table: Table, name: str) -> _Mark:
    """By the user's word, or else the column's cells, or else the other columns and the student."""
    known = table.conventions
    if known.decimal:
        return _Mark(known.decimal)
    first, key = table.first or table, ("mark", plain_name(name))
    if key not in table.settled:
        table.settled[key] = _found_mark(first, as_text(first, name))
    found: _Mark = table.settled[key]
    return found


def _found_mark(first: Table, text: Cells) -> _Mark:
    known = first.conventions
    if len(own := marks_shown(text)) == 1:
        return _Mark(own.pop())
    usual = "," if known.semicolons else "."
    others, trained = table_marks(first), known.trained_decimal
    votes = others or ({","} if trained and known.semicolons else set())
    votes |= {trained} if trained else set()
    if len(votes) == 1:
        return _Mark(votes.pop())
    return _Mark(usual, ".," if votes and trained else _OTHER_MARK[usual])


def _expects_points(table: Table, name: str) -> bool:
    """Whether the quick way may be tried, without the cost of `_mark_of`."""
    known = table.conventions
    if known.decimal or known.semicolons or known.trained_decimal == ",":
        return _mark_of(table, name) == _Mark(".")
    first, key = table.first, ("points", plain_name(name))
    if first and key not in table.settled:
        cells = first[name]
        plain = not is_text(cells) or _plain(cells) is not None
        table.settled[key] = plain or _mark_of(table, name).mark == "."
    return bool(table.settled.get(key, True))


def _parsed(table: Table, name: str, original: Cells) -> Array:
    text, found = _tidy(original), _mark_of(table, name)
    mark, other = found.mark, _OTHER_MARK[found.mark]
    fits, fits_other = matches(text, _WRITTEN_WITH[mark]), matches(text, _WRITTEN_WITH[other])
    truth, falsehood, infinite = among(text, _TRUE), among(text, _FALSE), matches(text, _INFINITE)
    readable = fits | fits_other | truth | falsehood | infinite | valueless(original)
    if len(bad := original.filter(~readable)):
        raise table.error(
            name,
            f"{bad[0].as_py()!r:.60} is not a number. Correct it, or if the column holds "
            "categories, name it in --categorical when distilling",
        )
    if len(against := original.filter(fits_other > fits)):
        told = f"--decimal is {mark!r}" if table.conventions.decimal else f"others have {mark!r}"
        raise table.error(name, f"mixes decimal marks: it has {against[0].as_py()!r}, but {told}")
    if found.doubtful:
        unclear = original.filter(fits & fits_other & matches(text, f"[{found.doubtful}]"))
        if len(unclear):
            raise table.error(
                name,
                f"{unclear[0].as_py()!r} could have a decimal mark or a thousands separator. "
                "Pass --decimal . or --decimal , to say which",
            )
    values = np.select([truth, falsehood, infinite], [1, 0, np.inf], np.nan)
    values[infinite & matches(text, "^-")] *= -1
    digits = pc.replace_substring(pc.ascii_rtrim(text.filter(fits), "%"), other, "")
    values[fits] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    values[to_numpy(pc.ends_with(text, "%"))] /= 100
    return values


def as_numbers(table: Table, name: str) -> Array:
    """float64, with NaN where missing."""
    cells = table[name]
    if not is_numeric(cells):
        text = cells if cells.type == pa.string() else as_text(table, name, cells)
        cells = _plain(text) if _expects_points(table, name) else None
        if cells is None:
            cells = pa.array(_parsed(table, name, as_text(table, name, text)))
    values = to_numpy(cells.cast(pa.float64(), safe=False))
    if (infinite := np.abs(values) > np.finfo(np.float32).max).any():
        raise table.error(name, f"holds {values[infinite][0]}, which is infinite as a 32-bit float")
    return values
