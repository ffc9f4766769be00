"""Carrying a column of lists to the readers of cells. Those in text are parted by the reference."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.student import list_cells, plain_cells
from rkd.student.encoding import Column
from rkd.student.list_cells import SEPARATOR, SPARK_VECTOR, WRAPPED
from rkd.student.plain_cells import NUMBER

from .cells import as_text, distinct_values, is_text, matches, read_each, to_numpy, valueless
from .table import Cells, Table
from .values import values_of

_BARE_NUMBERS = rf"^{NUMBER}(?:(?:\s*[,;|]\s*|\s+){NUMBER})*$"


def is_list(cells: Cells) -> bool:
    if pa.types.is_struct(cells.type):
        return {part.name for part in cells.type} == SPARK_VECTOR
    return pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type")


def are_wrapped(text: Cells) -> bool:
    """Whether there are cells, and each is in brackets or the like."""
    text = text.filter(~valueless(text))
    return len(text) > 0 and bool(matches(text, WRAPPED).all())


def are_bare_numbers(text: Cells) -> bool:
    """Whether each cell is numbers with separators, as in `0.2, 0.8`, and most have several."""
    text = text.filter(~valueless(text))
    several = len(text) > 0 and matches(text, r"[\s,;|]").mean() > 0.5
    return bool(several and matches(text, _BARE_NUMBERS).all())


def as_lists(table: Table, name: str) -> Cells:
    """As `list_cells.items` parts each cell, with null for a gap."""
    cells = table.carried(name)
    if not isinstance(cells, list) and is_text(cells):
        return _parted(table, name, as_text(table, name, cells))
    if not isinstance(cells, list) and hasattr(cells.type, "value_type"):
        return cells.cast(pa.large_list(cells.type.value_type))
    values, places = distinct_values(cells)
    lists = read_each(table, name, list_cells.items, values)
    items = Table(table.source, {name: [item for one in lists for item in one]}, 0).carried(name)
    items = as_text(table, name, items) if isinstance(items, list) else items
    gaps = pa.array(list(map(plain_cells.is_gap, values)), pa.bool_())
    offsets = np.cumsum([0, *map(len, lists)])
    return pa.LargeListArray.from_arrays(offsets, items, mask=gaps).take(places)


def _parted(table: Table, name: str, text: Cells) -> Cells:
    values, places = distinct_values(text)
    joined = pa.array(read_each(table, name, list_cells.separated, values), pa.large_string())
    parts = pc.split_pattern(joined.take(places), SEPARATOR)
    items = pc.utf8_trim_whitespace(parts.flatten())
    filled = to_numpy(pc.not_equal(items, ""))
    offsets = np.r_[0, filled.cumsum()][to_numpy(parts.offsets)]
    gaps = pa.array(valueless(text))
    return pa.LargeListArray.from_arrays(offsets, items.filter(filled), mask=gaps)


def list_lengths(lists: Cells) -> Array:
    return to_numpy(pc.list_value_length(lists).fill_null(0))


def as_vectors(table: Table, name: str, width: int, lists: Cells | None = None) -> Array:
    """float64 `[rows, width]`, with NaN where a list or a number in it is missing."""
    lists = as_lists(table, name) if lists is None else lists
    lengths, items = list_lengths(lists), lists.flatten()
    if len(odd := lengths[(lengths != width) & (lengths > 0)]):
        raise table.error(name, f"has a list of {odd[0]} numbers where {width} are expected")
    present = values_of(table, Column(name, "number", 1, decimal="."), items).reshape(-1, width)
    if len(present) == len(lists):
        return present
    vectors = np.full((len(lists), width), np.nan)
    vectors[lengths > 0] = present
    return vectors
