"""The compiled encoding by itself, for callers who need a large table's features."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array, Csr
from rkd.student.encoding import Encoding

from . import layout, native
from .block import Block
from .cells import cells_of_table
from .encoding_plan import pack_encoding

if TYPE_CHECKING:
    from rkd.data.tables.table import Table


class CompiledEncoding:
    def __init__(self, encoding: Encoding) -> None:
        pack_encoding(block := Block(), encoding)
        self._encoding, self._packed = encoding, block.joined()

    def encode(self, table: Table) -> tuple[Csr, Array] | None:
        """Features and link keys `[rows, links]`, or None to leave the table to the reference."""
        cells = cells_of_table(table, self._encoding)
        return self.of_cells(cells[0]) if cells else None

    def of_cells(self, cells: Array) -> tuple[Csr, Array] | None:
        """From `layout.CELL` `[rows, columns]`."""
        import scipy.sparse as sp

        out, rows, links = np.zeros((), layout.ENCODED), len(cells), len(self._encoding.links)
        addresses = self._packed.ctypes.data, cells.ctypes.data, rows, out.ctypes.data
        status = _kernel()(*addresses)
        try:
            if status:
                return None
            indptr = _copied(out["indptr"], np.int32, rows + 1)
            indices = _copied(out["indices"], np.int32, indptr[-1])
            values = _copied(out["values"], np.float32, indptr[-1])
            keys = _copied(out["links"], np.int64, rows * links).reshape(rows, links)
        finally:
            native.free(int(out["links"]))
        return sp.csr_array((values, indices, indptr), (rows, self._encoding.width)), keys


@cache
def _kernel() -> Any:
    return native.FOUR_WORDS(native.address_of("answer.encode_only"))


def _copied(address: Any, dtype: type[np.generic], count: int) -> Array:
    array = np.empty(count, dtype)
    ctypes.memmove(array.ctypes.data, int(address), array.nbytes)
    return array
