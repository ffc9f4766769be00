"""A column's cells as text and as ids."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student import plain_cells
from rkd.student.keys import node_keys
from rkd.student.spelling import SPACES, VERBATIM

from .table import Carried, Cells, Table

_Value = TypeVar("_Value")


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(cells: Cells) -> bool:
    kinds = "is_integer", "is_floating", "is_decimal", "is_boolean", "is_null"
    return any(getattr(pa.types, kind)(cells.type) for kind in kinds)


def is_time(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def spread(cells: Cells, most: int) -> Cells:
    """At most so many cells, from all over the column."""
    return cells if len(cells) <= most else cells[:: 1 + len(cells) // most]


def to_numpy(cells: Cells) -> Array:
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values


def read_each(
    table: Table, name: str, read: Callable[[Any], _Value], cells: Iterable[Any]
) -> list[_Value]:
    """`read` is the reference, and what it refuses is refused under the column's name."""
    try:
        return list(map(read, cells))
    except RkdError as error:
        raise table.error(name, str(error).removesuffix(".")) from None


def distinct_values(cells: Carried) -> tuple[list[Any], Array]:
    """A column's values as Python has them, and each cell's place among them."""
    if isinstance(cells, list):
        return cells, np.arange(len(cells))
    kind = cells.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return cells.to_pylist(), np.arange(len(cells))
    coded = pc.dictionary_encode(cells, null_encoding="encode")
    # NumPy has 32-bit floats and nanoseconds, which Python has not, and is quicker with text.
    finer = pa.types.is_floating(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind)
    values = coded.dictionary
    return list(to_numpy(values)) if finer or is_text(values) else values.to_pylist(), to_numpy(
        coded.indices
    )


def _is_written(cells: Carried) -> bool:
    """Text and whole numbers have but one way to be written."""
    return not isinstance(cells, list) and (is_text(cells) or pa.types.is_integer(cells.type))


def as_text(table: Table, name: str, cells: Carried | None = None) -> Cells:
    """As `plain_cells.text` writes each cell."""
    cells = table.carried(name) if cells is None else cells
    if not isinstance(cells, list) and _is_written(cells):
        return pc.utf8_trim(cells.cast(pa.large_string()).fill_null(""), SPACES)
    values, places = distinct_values(cells)
    texts = read_each(table, name, plain_cells.text, values)
    return pa.array(texts, pa.large_string()).take(places)


def distinct_cells(table: Table, name: str, cells: Carried | None = None) -> tuple[Cells, Array]:
    """The texts that a column holds, and each cell's place among them."""
    cells = table.carried(name) if cells is None else cells
    cells = cells if _is_written(cells) else as_text(table, name, cells)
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
    return among(pc.ascii_lower(text), plain_cells.VALUELESS)


def positions_in(text: Cells, values: Cells) -> Array:
    """Where each cell is among `values`, or -1."""
    return to_numpy(pc.index_in(text, values.cast(text.type)).fill_null(-1))


def whole_numbers(text: Cells) -> Array:
    """Cells that are plainly written whole numbers as themselves, and the others as -1."""
    plain = pc.match_substring_regex(text, r"^(0|[1-9][0-9]{0,17})$")
    return to_numpy(pc.if_else(plain, text, "-1").cast(pa.int64()))
