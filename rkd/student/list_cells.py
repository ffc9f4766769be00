"""A cell as a list, in the ways that programs store and print one."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rkd.base.limits import LIMITS

from .plain_cells import NUMBER, UnusualCell, is_gap, text

SEPARATOR = "\x1f"
SPARK_VECTOR = frozenset(["type", "size", "indices", "values"])
"""The fields in which Spark stores a vector."""

_DENSE = 1
_CALL = r"(?:np\.|torch\.)?(?:array|tensor|c|list|DenseVector|WrappedArray)"
WRAPPED = rf"(?s)^(?:\[.*\]|\{{[^:]*\}}|{_CALL}\(.*\)|\([^,]*,.*\)|\(\))$"
_WRAPPED = re.compile(WRAPPED)
_UNWRAPPING = [
    re.compile(pattern)
    for pattern in (
        rf"(?s)^{_CALL}\(\s*(\[.*\])[^\]]*\)$",
        rf"(?s)^(?:{_CALL})?[\[({{](.*)[\])}}]$",
        r"(?s)^\[([^\[]*)\]$",
    )
]
_TYPED_ITEM = re.compile(r"(?:np\.\w+|tensor|Decimal)\('?([^()']*)'?\)")
_SPARSE = re.compile(r"\((\d{1,18}), ?\[([\d, ]*)\], ?\[([-+.eE\d, ]*)\]\)", re.ASCII)
"""How Spark prints a sparse vector: its size, its places and their values."""
_PRINTED_NUMBERS = re.compile(r"\[ *-?[0-9][-+.,0-9e ]*\]")
_SHORTENED = re.compile(r"\d[\s,]+\.\.\.[\s,]+[-\d]")
_AMONG_NUMBERS, _DIGIT = re.compile(r"[-+.,;|\s\deE(nan)]*", re.ASCII), re.compile("[0-9]")
_BETWEEN_NUMBERS = str.maketrans(dict.fromkeys(" \t\n\r\v\f,;|", SEPARATOR))
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s,'"][^,]*)""")


def items(cell: object) -> list[Any]:
    """Empty for a gap. Text needs no brackets around numbers, or names joined by `|`."""
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        return list(cell)
    if isinstance(cell, Mapping) and cell.keys() == SPARK_VECTOR:
        if cell["type"] == _DENSE:
            return list(cell["values"])
        return _filled(cell["size"], cell["indices"], cell["values"])
    if hasattr(cell, "tolist") and getattr(cell, "ndim", None):  # a tensor, a series or a matrix
        return items(str(cell.tolist()))
    if hasattr(cell, "to_list"):
        return list(cell.to_list())
    return list(filter(None, map(str.strip, separated(text(cell)).split(SEPARATOR))))


def separated(written: str) -> str:
    """The text's items with `SEPARATOR` between them. Some may be blank, and are no items."""
    if is_gap(written):
        return ""
    if "..." in written and _SHORTENED.search(written):
        raise UnusualCell("has a list that was printed with '...', so most of it is lost")
    if _PRINTED_NUMBERS.fullmatch(written):  # the commonest long list, and quickly told
        return written[1:-1].translate(_BETWEEN_NUMBERS)
    closed = written.endswith((")", "]", "}"))
    if closed and (sparse := _SPARSE.fullmatch(written)):
        places, values = re.findall("[0-9]{1,18}", sparse[2]), re.findall(NUMBER, sparse[3])
        return SEPARATOR.join(map(str, _filled(int(sparse[1]), [*map(int, places)], values)))
    wrapped = closed and _WRAPPED.match(written)
    if wrapped:
        for wrapping in _UNWRAPPING:
            written = inner[1] if (inner := wrapping.match(written)) else written
        written = _TYPED_ITEM.sub(r"\1", written) if "(" in written else written
        if "'" in written or '"' in written:
            return SEPARATOR.join(_unescaped("".join(item)) for item in _QUOTED.findall(written))
    if _AMONG_NUMBERS.fullmatch(written) and _DIGIT.search(written):
        return written.translate(_BETWEEN_NUMBERS)
    return written.replace("," if wrapped else "|", SEPARATOR)


def _unescaped(item: str) -> str:
    """As JSON and Python write other letters and quotes inside quotes."""
    item = re.sub(r"\\u([0-9a-f]{4})|\\(.)", lambda m: m[2] or chr(int(m[1], 16)), item)
    return item.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _filled(size: Any, places: Any, values: Any) -> list[float]:
    """A sparse vector, with its zeros."""
    if size > LIMITS["features"]:
        raise UnusualCell(f"has a vector of {size:,} numbers; the limit is {LIMITS['features']:,}")
    if len(places) != len(values) or not all(0 <= place < size for place in places):
        raise UnusualCell("has a sparse vector whose places do not fit its size or values")
    dense = np.zeros(size)
    dense[places] = values
    return list(dense.tolist())
