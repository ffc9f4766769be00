"""One column of a table, handed to the kernels without a copy of its text."""

from functools import cache
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Csr
from rkd.student.encoding import Column, Encoding
from rkd.student.spelling import MOST_GROWTH

from . import layout, native
from .block import Block
from .cells import text_spans
from .encoder import CompiledEncoding
from .encoding_plan import pack_column

FEWEST_ENCODED = 2_000
"""The reference encodes fewer cells sooner than the kernel and SciPy are loaded."""
_CHUNK_ROWS = 16_384
"""Few enough that their cells stay in the cache."""


def plain_values(given: Any, column: Column) -> Array:
    """From Arrow text or NumPy floats: float64 numbers or seconds, NaN for a gap, and infinity for
    each cell that is left to the reference.
    """
    values = np.empty(len(given))
    pack_column((block := Block()).record(layout.COLUMN), column)
    packed = block.joined()
    for start in range(0, len(given), _CHUNK_ROWS):
        cells, _kept = _cells(given[start : start + _CHUNK_ROWS])
        _kernel("cells.read_values")(
            packed.ctypes.data, cells.ctypes.data, len(cells), values[start:].ctypes.data
        )
    return values


def plain_encoded(text: Any, column: Column) -> tuple[Csr, Array] | None:
    """The features and link keys of Arrow text, or None to leave them to the reference."""
    cells, _kept = _cells(text)
    return CompiledEncoding(Encoding("id", [column])).of_cells(cells)


def spaced_words(text: Any) -> Any:
    """Arrow text as its words, with a space after each, or None to leave it to the reference."""
    import pyarrow as pa

    cells, _kept = _cells(text)
    scratch = np.empty(MOST_GROWTH * cells["size"].max(initial=0), np.uint8)
    out = np.empty(2 * MOST_GROWTH * cells["size"].sum() + 1, np.uint8)
    if _kernel("words.write_words")(
        cells.ctypes.data, len(cells), out.ctypes.data, scratch.ctypes.data
    ):
        return None
    offsets = pa.py_buffer(np.r_[0, cells["size"]])
    return pa.LargeStringArray.from_buffers(len(cells), offsets, pa.py_buffer(out))


def _cells(given: Any) -> tuple[Array, Any]:
    """`layout.CELL` `[rows]`, and the array that they point into."""
    cells = np.empty(len(given), layout.CELL)
    if isinstance(given, np.ndarray):
        cells["size"], cells["number"] = layout.NUMBER, given
    else:
        cells["size"], cells["value"], given = text_spans(given)
    return cells, given


@cache
def _kernel(name: str) -> Any:
    return native.FOUR_WORDS(native.address_of(name))
