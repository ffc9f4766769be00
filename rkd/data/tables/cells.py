"""A column's cells as text and as ids."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.keys import node_keys
from rkd.student.spelling import GAPS, SPACES, VERBATIM, text_of

from .table import Cells, Table

_VALUELESS = {
    *map(str.lower, GAPS),
    *("?", "-", "--", ".", "nil", "missing", "unknown", "(null)"),
    *("0000-00-00", "0000-00-00 00:00:00"),
}
"""In any case, a gap among numbers, dates or lists. Among categories these may mean something."""


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(cells: Cells) -> bool:
    kinds = "is_integer", "is_floating", "is_decimal", "is_boolean", "is_null"
    return any(getattr(pa.types, kind)(cells.type) for kind in kinds)


def to_numpy(cells: Cells) -> Array:
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values


def as_text(table: Table, name: str, cells: Cells | None = None) -> Cells:
    """As `spelling.text_of` writes each cell."""
    cells = table[name] if cells is None else cells
    if pa.types.is_floating(cells.type):
        distinct, places = np.unique(to_numpy(cells), return_inverse=True)
        try:
            return pa.array(map(text_of, distinct), pa.large_string()).take(places)
        except RkdError as error:
            raise table.error(name, str(error).removesuffix(".")) from None
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp(cells.type.unit))
    try:
        return pc.utf8_trim(cells.cast(pa.large_string()).fill_null(""), SPACES)
    except pa.ArrowException:
        raise table.error(name, f"holds {cells.type}, which cannot be read as text") from None


def distinct_cells(table: Table, name: str, cells: Cells | None = None) -> tuple[Cells, Array]:
    """The texts that a column holds, and each cell's place among them."""
    cells = table[name] if cells is None else cells
    if not is_text(cells) and not pa.types.is_integer(cells.type):
        cells = as_text(table, name, cells)
    coded = pc.dictionary_encode(cells, null_encoding="encode")
    return as_text(table, name, coded.dictionary), to_numpy(coded.indices)


def distinct_text(table: Table, name: str, cells: Cells | None = None) -> tuple[list[str], Array]:
    texts, places = distinct_cells(table, name, cells)
    return texts.to_pylist(), places


def as_ids(table: Table, name: str, digits: int = 0) -> Cells:
    """As `spelling.canonical_id` writes each cell."""
    return canonical_ids(as_text(table, name), digits)


def canonical_ids(text: Cells, digits: int) -> Cells:
    if digits == VERBATIM:
        return text
    if pc.any(pc.ends_with(text, "0")).as_py() and pc.any(pc.match_substring(text, ".")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0+$", r"\1")
    if digits:
        padded = pc.ascii_lpad(pc.ascii_ltrim(text, "0"), digits, "0")
        text = pc.if_else(pc.ascii_is_decimal(text), padded, text)
    return text


def id_digits(ids: Cells) -> int:
    """What `Encoding.id_digits` is for these ids."""
    if not pc.all(pc.ascii_is_decimal(ids)).as_py():
        return 0
    padded = ids.filter(pc.match_substring_regex(ids, "^0."))
    digits = len(padded[0].as_py()) if len(padded) else 1
    return digits if canonical_ids(ids, digits).equals(ids) else 0


def keys_of(ids: Cells) -> Array:
    """`keys.node_keys` of canonical ids, with the plain whole numbers taken in bulk."""
    coded = pc.dictionary_encode(ids)
    keys = whole_numbers(coded.dictionary).copy()
    keys[keys < 0] = node_keys(coded.dictionary.filter(keys < 0), VERBATIM)
    return np.take(keys, to_numpy(coded.indices))


def matches(text: Cells, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(text, pattern))


def among(text: Cells, words: Iterable[str]) -> Array:
    return to_numpy(pc.is_in(text, pa.array(list(words), text.type)))


def valueless(text: Cells) -> Array:
    return among(pc.ascii_lower(text), _VALUELESS)


def positions_in(text: Cells, values: Cells) -> Array:
    """Where each cell is among `values`, or -1."""
    return to_numpy(pc.index_in(text, values.cast(text.type)).fill_null(-1))


def whole_numbers(text: Cells) -> Array:
    """Cells that are plainly written whole numbers as themselves, and the others as -1."""
    plain = pc.match_substring_regex(text, r"^(0|[1-9][0-9]{0,17})$")
    return to_numpy(pc.if_else(plain, text, "-1").cast(pa.int64()))
