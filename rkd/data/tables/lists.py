"""A column's cells as lists, in the ways that programs store and print them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.limits import check_limit
from rkd.student.plain_cells import NUMBER

from .cells import as_text, matches, to_numpy, valueless
from .numbers import as_numbers
from .table import Cells, Conventions, Table

_CALL = r"(?:np\.|torch\.)?(?:array|tensor|c|list|DenseVector|WrappedArray)"
_WRAPPED = rf"(?s)^(?:\[.*\]|\{{[^:]*\}}|{_CALL}\(.*\)|\(.*,.*\)|\(\))$"
_UNWRAPPING = (
    (rf"(?s)^{_CALL}\(\s*(\[.*\])[^\]]*\)$", r"\1"),
    (rf"(?s)^(?:{_CALL})?[\[({{](.*)[\])}}]$", r"\1"),
    (r"(?s)^\[([^\[]*)\]$", r"\1"),
    (r"(?:np\.\w+|tensor|Decimal)\('?([^()']*)'?\)", r"\1"),
)
_BARE_NUMBERS = rf"^{NUMBER}(?:(?:\s*[,;|]\s*|\s+){NUMBER})*$"
_SPARSE = rf"^\((\d+), ?\[((?:\d+,? ?)*)\], ?\[((?:{NUMBER}(?:, ?{NUMBER})*)?)\]\)$"
"""How Spark prints a sparse vector: its size, its places and their values."""
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s,'"][^,]*)""")
_SEPARATOR = "\x1f"


def is_list(cells: Cells) -> bool:
    return _is_spark_vector(cells) or (
        pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type")
    )


def _is_spark_vector(cells: Cells) -> bool:
    parts = {"type", "size", "indices", "values"}
    return pa.types.is_struct(cells.type) and {part.name for part in cells.type} == parts


def are_wrapped(text: Cells) -> bool:
    """Whether there are cells, and each is in brackets or the like."""
    text = text.filter(~valueless(text))
    return len(text) > 0 and bool(matches(text, _WRAPPED).all())


def are_bare_numbers(text: Cells) -> bool:
    """Whether each cell is numbers with separators, as in `0.2, 0.8`, and most have several."""
    text = text.filter(~valueless(text))
    several = len(text) > 0 and matches(text, r"[\s,;|]").mean() > 0.5
    return bool(several and matches(text, _BARE_NUMBERS).all())


def as_lists(table: Table, name: str) -> Cells:
    """Text without brackets is a list too: of numbers, or of names joined by `|`."""
    cells = table[name]
    if _is_spark_vector(cells):
        dense = [cell and _densely(table, name, **cell) for cell in cells.to_pylist()]
        return pa.array(dense, pa.large_list(pa.float64()))
    if is_list(cells):
        return cells.cast(pa.large_list(cells.type.value_type))
    text = as_text(table, name, cells)
    if matches(text, r"\d[\s,]+\.\.\.[\s,]+[-\d]").any():
        raise table.error(name, "has a list that was printed with '...', so most of it is lost")
    gaps, wrapped = valueless(text), matches(text, _WRAPPED)
    separated = _separated(table, name, pc.if_else(gaps, "", text), wrapped)
    parts = pc.split_pattern(separated, _SEPARATOR)
    items = pc.utf8_trim_whitespace(parts.flatten())
    filled = to_numpy(pc.not_equal(items, ""))
    offsets = np.r_[0, filled.cumsum()][to_numpy(parts.offsets)]
    return pa.LargeListArray.from_arrays(offsets, items.filter(filled), mask=pa.array(gaps))


def _separated(table: Table, name: str, text: Cells, wrapped: Array) -> Cells:
    """Each cell's items, with `_SEPARATOR` between them."""
    inner = text
    for pattern, replacement in _UNWRAPPING if wrapped.any() else ():
        inner = pc.if_else(wrapped, pc.replace_substring_regex(inner, pattern, replacement), text)
    numeric = ~matches(inner, r"[^-+.,;|\s\deE(nan)]") & matches(inner, r"\d")
    result = pc.if_else(
        wrapped,
        pc.replace_substring(inner, ",", _SEPARATOR),
        pc.replace_substring(inner, "|", _SEPARATOR),
    )
    if numeric.any():
        result = pc.if_else(
            numeric, pc.replace_substring_regex(inner, r"[\s,;|]+", _SEPARATOR), result
        )
    sparse, quoted = matches(text, _SPARSE), wrapped & matches(inner, "['\"]")
    if sparse.any():
        vectors = (_printed_sparse(cell) for cell in text.filter(sparse).to_pylist())
        joined = [_SEPARATOR.join(map(str, _densely(table, name, 0, *v))) for v in vectors]
        result = pc.replace_with_mask(result, sparse, pa.array(joined, result.type))
    if quoted.any():
        found = (_QUOTED.findall(cell) for cell in inner.filter(quoted).to_pylist())
        joined = [_SEPARATOR.join(_unescaped("".join(item)) for item in items) for items in found]
        result = pc.replace_with_mask(result, quoted, pa.array(joined, result.type))
    return result


def _printed_sparse(cell: str) -> tuple[int, list[int], list[float]]:
    size, places, values = (re.findall(NUMBER, part) for part in cell.split("["))
    return int(size[0]), list(map(int, places)), list(map(float, values))


def _unescaped(item: str) -> str:
    """As JSON and Python write other letters and quotes inside quotes."""
    item = re.sub(r"\\u([0-9a-f]{4})|\\(.)", lambda m: m[2] or chr(int(m[1], 16)), item)
    return item.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _densely(
    table: Table, name: str, type: int, size: int, indices: list[int], values: list[float]
) -> list[float]:
    """A Spark vector, which is dense if its `type` is 1."""
    if type:
        return values
    check_limit("features", size, f"{table.source}, column {name!r},")
    if len(indices) != len(values) or not all(0 <= index < size for index in indices):
        raise table.error(name, "has a sparse vector whose places do not fit its size or values")
    dense = np.zeros(size)
    dense[indices] = values
    return list(dense.tolist())


def list_lengths(lists: Cells) -> Array:
    return to_numpy(pc.list_value_length(lists).fill_null(0))


def as_vectors(table: Table, name: str, width: int, lists: Cells | None = None) -> Array:
    """float64 `[rows, width]`, with NaN where a list or a number in it is missing."""
    lists = as_lists(table, name) if lists is None else lists
    lengths, items = list_lengths(lists), lists.flatten()
    if len(odd := lengths[(lengths != width) & (lengths > 0)]):
        raise table.error(name, f"has a list of {odd[0]} numbers where {width} are expected")
    inside = Table(table.source, {name: items}, len(items), Conventions(decimal="."))
    present = as_numbers(inside, name).reshape(-1, width)
    if len(present) == len(lists):
        return present
    vectors = np.full((len(lists), width), np.nan)
    vectors[lengths > 0] = present
    return vectors
