"""A column's cells as text, numbers or lists."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array

from .table import Cells, Table

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_TRUE, _FALSE = pa.array(["true", "yes"]), pa.array(["false", "no"])
_INFINITE = r"^[+-]?inf(inity)?$"
_WITH_POINT = r"^[+-]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?$"


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(cells: Cells) -> bool:
    kinds = "is_integer", "is_floating", "is_decimal", "is_boolean", "is_null"
    return any(getattr(pa.types, kind)(cells.type) for kind in kinds)


def as_text(table: Table, name: str, cells: Cells | None = None) -> Cells:
    """Without the spaces around it; a missing cell is empty."""
    cells = table[name] if cells is None else cells
    if pa.types.is_floating(cells.type):  # ids and labels that pandas widened to hold NaN
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        if pc.all(
            pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        ).as_py():
            cells = cells.cast(pa.int64(), safe=False)
    try:
        return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
    except pa.ArrowException:
        raise table.error(name, f"holds {cells.type}, which cannot be read as text") from None


def _matches(text: Cells, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
    return found


def _among(text: Cells, words: Cells) -> Array:
    found: Array = pc.is_in(text, words.cast(text.type)).to_numpy(zero_copy_only=False)
    return found


def _tidy(text: Cells) -> Cells:
    text = pc.replace_substring(pc.utf8_lower(text), "\N{MINUS SIGN}", "-")
    grouping = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    return pc.replace_substring_regex(text, grouping + r"(\d{3})\b", r"\1")


def decimal_mark(columns: Iterable[Cells]) -> str | None:
    """The mark that some cells can only be read with, if they all agree."""
    marks = set()
    for text in columns:
        point, comma = _matches(text, _WITH_POINT), _matches(text, _WITH_COMMA)
        marks |= {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}
    return marks.pop() if len(marks) == 1 else None


def numeric_share(text: Cells) -> float:
    """The share of the cells that are not missing which read as numbers or truth values."""
    text = _tidy(text)
    text = text.filter(~_among(text, _MISSING))
    numeric = _matches(text, f"{_WITH_POINT}|{_WITH_COMMA}|{_INFINITE}")
    truth = _among(text, _TRUE) | _among(text, _FALSE)
    if not len(text) or (numeric | truth).all():
        return 1.0
    return float(numeric.mean())


def _parse(table: Table, name: str, original: Cells) -> Array:
    text = _tidy(original)
    point, comma = _matches(text, _WITH_POINT), _matches(text, _WITH_COMMA)
    truth, falsehood, infinite = (
        _among(text, _TRUE),
        _among(text, _FALSE),
        _matches(text, _INFINITE),
    )
    if len(
        bad := original.filter(
            ~(point | comma | truth | falsehood | infinite | _among(text, _MISSING))
        )
    ):
        raise table.error(
            name,
            f"{bad[0].as_py()!r} is not a number. Correct it, or if the column holds categories, "
            "name it in --categorical when distilling",
        )
    mark = decimal_mark([text]) or table.decimal
    if not mark and (point > comma).any():
        examples = (original.filter(only)[0].as_py() for only in (point > comma, comma > point))
        raise table.error(name, "mixes decimal marks, as in {!r} and {!r}".format(*examples))
    unexpected = r"\." if table.semicolons else ","
    if not mark and len(unclear := original.filter(point & comma & _matches(text, unexpected))):
        raise table.error(
            name,
            f"{unclear[0].as_py()!r} could have a decimal mark or a thousands separator. "
            "Pass --decimal . or --decimal , to say which",
        )
    mark = mark or ("," if table.semicolons else ".")
    plain = pc.replace_substring(text.filter(point | comma), "," if mark == "." else ".", "")
    values = np.select([truth, falsehood, infinite], [1, 0, np.inf], np.nan)
    values[infinite & _matches(text, "^-")] *= -1
    values[point | comma] = pc.replace_substring(plain, ",", ".").cast(pa.float64())
    return values


def as_numbers(table: Table, name: str, cells: Cells | None = None) -> Array:
    """float32, with NaN where missing."""
    cells = table[name] if cells is None else cells
    if not is_numeric(cells):
        text = cells if is_text(cells) else as_text(table, name, cells)
        plain = table.decimal == "." or (table.decimal is None and not table.semicolons)
        try:
            cells = text.cast(pa.float64()) if plain else text
        except pa.ArrowInvalid:
            cells = text
        if is_text(cells):
            cells = pa.array(_parse(table, name, as_text(table, name, cells)))
    values: Array = cells.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    if np.isinf(values).any():
        example = cells[int(np.isinf(values).argmax())]
        raise table.error(name, f"holds {example}, which is infinite as a 32-bit float")
    return values


def as_lists(table: Table, name: str) -> Cells | None:
    """A list column, or text such as `[0.5, 1.5]`; None if the column is neither."""
    cells = table[name]
    if hasattr(cells, "flatten") and hasattr(cells.type, "value_type"):
        return cells.cast(pa.large_list(cells.type.value_type))
    if not is_text(cells) and cells.null_count < len(cells):
        return None
    text = as_text(table, name)
    bracketed = _matches(text, r"(?s)^\[.*\]$")
    if not (bracketed | _among(pc.utf8_lower(text), _MISSING)).all():
        return None
    inner = pc.utf8_trim(text, "[] \r\n")
    spaced = pc.replace_substring_regex(inner, r"\s+", ",")  # as NumPy prints them
    parts = pc.split_pattern(pc.if_else(_matches(inner, "[,'\"]"), inner, spaced), ",")
    items = pc.utf8_trim(parts.flatten(), "'\" \r\n")
    filled = pc.not_equal(items, "").to_numpy(zero_copy_only=False)
    offsets = np.r_[0, filled.cumsum()][parts.offsets.to_numpy()]
    return pa.LargeListArray.from_arrays(offsets, items.filter(filled), mask=pa.array(~bracketed))


def list_lengths(lists: Cells) -> Array:
    lengths: Array = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths


def positions_in(text: Cells, values: Cells) -> Array:
    """Where each cell is among `values`, or -1."""
    found: Array = pc.index_in(text, values.cast(text.type)).fill_null(-1).to_numpy()
    return found


def whole_numbers(text: Cells) -> Array:
    """Cells that are plainly written whole numbers as themselves, and the others as -1."""
    plain = pc.match_substring_regex(text, r"^(0|[1-9][0-9]{0,17})$")
    numbers: Array = pc.if_else(plain, text, "-1").cast(pa.int64()).to_numpy()
    return numbers
