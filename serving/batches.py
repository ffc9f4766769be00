"""A client's rows as requests, each within Triton's limits and with little padding.

A request's rows are all padded to its widest, and a graph's memory grows with the padded cells. So
rows of like width travel together, and a very wide one travels nearly alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse, to_dense
from rkd.base.errors import RkdError
from rkd.runtime.feature_rows import csr_parts
from rkd.runtime.schema import NamedTensors
from rkd.student.keys import NO_NODE

MOST_BYTES = 16 << 20
"""Of the tensors of fixed width: a quarter of Triton's limit over HTTP."""
MOST_CELLS = 1 << 16
"""Of the padded ones."""
_PADDING = {"neighbors": NO_NODE, "neighbor_ids": ""}


@dataclass(frozen=True)
class Lists:
    """Tensors of one varying width: row i has `offsets[i]` to `offsets[i + 1]` of each."""

    offsets: Array
    cells: NamedTensors

    @property
    def name(self) -> str:
        return next(iter(self.cells))

    def padded(self, rows: Array, least: int) -> NamedTensors:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        steps = np.arange(lengths.max(initial=least))
        used, tensors = steps < lengths[:, None], {}
        places = (starts[:, None] + steps)[used]
        for name, cells in self.cells.items():
            tensors[name] = np.full(used.shape, _PADDING.get(name, 0), cells.dtype)
            tensors[name][used] = cells[places]
        return tensors


@dataclass(frozen=True)
class RowsToSend:
    """`fixed` tensors are `[count, width]`; features may be CSR, and are sent dense."""

    count: int
    fixed: dict[str, Matrix] = field(default_factory=dict)
    lists: list[Lists] = field(default_factory=list)

    def alone(self, pad_to: Mapping[str, int]) -> NamedTensors | None:
        """The one request of a single row that needs no padding, where each microsecond shows."""
        if self.count != 1 or pad_to:
            return None
        tensors = {n: t if type(t) is np.ndarray else to_dense(t) for n, t in self.fixed.items()}
        for lists in self.lists:
            start, stop = lists.offsets.tolist()
            if start == stop:
                return None
            for name, cells in lists.cells.items():
                tensors[name] = cells[None, start:stop]
        return tensors

    def requests(
        self, max_batch: int, pad_to: Mapping[str, int], most: Mapping[str, int]
    ) -> Iterator[tuple[Array, NamedTensors]]:
        """Each request's row numbers and tensors."""
        least = [pad_to.get(lists.name, 1) for lists in self.lists]
        widths = np.zeros((self.count, len(least)), np.int64)
        for column, lists, fewest in zip(widths.T, self.lists, least, strict=True):
            column[:] = np.maximum(np.diff(lists.offsets), fewest)
            _check_width(lists.name, column, most)
        sizes, order = self._fixed_bytes(), np.argsort(widths.sum(axis=1), kind="stable")
        while len(order):
            rows = order[:max_batch]
            cells = np.maximum.accumulate(widths[rows]).sum(axis=1) * np.arange(1, len(rows) + 1)
            fitting = (cells <= MOST_CELLS) & (sizes[rows].cumsum() <= MOST_BYTES)
            rows, order = np.split(order, [max(1, fitting.sum())])
            tensors = {
                name: to_dense(tensor[rows]) if is_sparse(tensor) else tensor[rows]
                for name, tensor in self.fixed.items()
            }
            for lists, fewest in zip(self.lists, least, strict=True):
                tensors |= lists.padded(rows, fewest)
            yield rows, tensors

    def _fixed_bytes(self) -> Array:
        sizes = np.zeros(self.count, np.int64)
        for tensor in self.fixed.values():
            sizes += tensor.shape[1] * tensor.dtype.itemsize
            if tensor.dtype == object:
                sizes += np.fromiter((len(text.encode()) for text in tensor[:, 0]), np.int64)
        return sizes


def _check_width(name: str, widths: Array, most: Mapping[str, int]) -> None:
    if name in most and widths.max(initial=0) > most[name]:
        what = "non-zero features" if name == "indices" else "neighbours"
        raise RkdError(
            f"Row {widths.argmax()} has {widths.max():,} {what}, and this model's TensorRT plan "
            f"takes {most[name]:,}. Nothing was sent. The other backends have no such limit."
        )


def nonzeros(x: Matrix) -> Lists:
    """Of float32 rows, dense or CSR."""
    if is_sparse(x):
        values, indices, offsets = csr_parts(x)
        return Lists(offsets, {"indices": indices, "values": values})
    (cells,) = (x != 0).ravel().nonzero()
    offsets = cells.searchsorted(np.arange(0, x.size + 1, x.shape[1]))
    indices = (cells % x.shape[1]).astype(np.int32)
    return Lists(offsets, {"indices": indices, "values": x.take(cells)})
