"""Encoded rows of the questions and of the tables of events, in the form that a `Spool` takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix
from rkd.student.encoding import Encoding
from rkd.student.keys import NO_NODE

from .others import EventRows
from .spool import Spool

_CELL = np.dtype([("index", "i4"), ("value", "f4")])


def timed_spool() -> Spool:
    return Spool("time", "source", "row")


def packed(encoding: Encoding, table: int, first: int, rows: EventRows, **more: Any) -> Any:
    """Some `rows` of the table with this number, from its row `first` on.

    Their times have their delay added. `more` are further columns, as Arrow or NumPy arrays.
    """
    count, x = len(rows.times), sp.csr_array(rows.x)
    links = np.full((count, max(len(own.links) for own in encoding.timed)), NO_NODE)
    links[:, : rows.links.shape[1]] = rows.links
    cells = np.empty(x.nnz, _CELL)
    cells["index"], cells["value"] = x.indices, x.data
    buffers = None, pa.py_buffer(_CELL.itemsize * x.indptr.astype(np.int64)), pa.py_buffer(cells)
    columns = {
        "time": rows.times + rows.delay,
        "source": np.full(count, table, np.int8),
        "row": first + np.arange(count),
        "key": np.full(count, NO_NODE) if rows.ids is None else rows.ids,
        "links": links,
        "x": pa.Array.from_buffers(pa.large_binary(), count, buffers),
    }
    return pa.table({name: _as_cells(own) for name, own in (columns | more).items()})


def _as_cells(own: Any) -> Any:
    """A matrix becomes the bytes of each row."""
    if not isinstance(own, np.ndarray) or own.ndim == 1:
        return own
    kind = pa.binary(own.itemsize * own.shape[1])
    return pa.Array.from_buffers(kind, len(own), [None, pa.py_buffer(np.ascontiguousarray(own))])


@dataclass(frozen=True)
class TimedBatch:
    """What `packed` gave, in any order. `cells` is an Arrow table of one chunk."""

    cells: Any
    encoding: Encoding

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.cells[name].to_numpy())

    def matrix(self, name: str, dtype: Any) -> Array:
        own = self.cells[name].combine_chunks()
        width = own.type.byte_width // np.dtype(dtype).itemsize
        flat = np.frombuffer(
            own.buffers()[1] or b"", dtype, len(own) * width, own.offset * own.type.byte_width
        )
        return flat.reshape(len(own), width)

    @cached_property
    def x(self) -> Csr:
        """As wide as the widest table."""
        own, width = self.cells["x"].combine_chunks(), max(one.width for one in self.encoding.timed)
        if not len(own):
            return sp.csr_array((0, width), dtype=np.float32)
        bounds = np.frombuffer(own.buffers()[1], np.int64, len(own) + 1, 8 * own.offset)
        indptr = ((bounds - bounds[0]) // _CELL.itemsize).astype(np.int32)
        cells = np.frombuffer(own.buffers()[2] or b"", _CELL, indptr[-1], bounds[0])
        return sp.csr_array(
            (cells["value"].copy(), cells["index"].copy(), indptr), (len(own), width)
        )

    @cached_property
    def questions(self) -> Array:
        """Their places in the batch."""
        return np.flatnonzero(self["source"] == 0)

    def features(self, places: Array, table: int = 0) -> Matrix:
        x = self.x if len(places) == len(self.cells) else self.x[places]
        return sp.csr_array(
            (x.data, x.indices, x.indptr), (len(places), self.encoding.timed[table].width)
        )

    def by_table(self) -> Iterator[tuple[int, Array, EventRows]]:
        """Each table's number, its places in the batch, and its rows."""
        sources, links = self["source"], self.matrix("links", np.int64)
        for table, own in enumerate(self.encoding.timed):
            if len(places := np.flatnonzero(sources == table)):
                keys = links[places, : len(own.links)]
                yield (
                    table,
                    places,
                    EventRows(
                        self.features(places, table),
                        keys,
                        self["time"][places],
                        self["key"][places],
                    ),
                )
