"""`rkd.connect`: a served student with the methods of a local one."""

from typing import Any, Self

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse, pad_cells, padded, to_dense
from rkd.base.errors import RkdError
from rkd.runtime.feature_rows import BAD_INDEX, NOT_FINITE, as_rows
from rkd.runtime.predictor import Predictor
from rkd.student.head import Classes
from rkd.student.keys import neighbor_lists, padded_keys

from .contract import Contract
from .transports import open_transport

_MOST_REQUEST_BYTES = 32 << 20
"""Half of Triton's limit over HTTP."""
_SPARSE_BELOW = 0.1


class RemoteStudent(Predictor):
    """Safe to call from many threads."""

    def __init__(
        self, url: str, name: str, *, protocol: str | None = None, timeout: float = 30.0
    ) -> None:
        self.name, self._transport = name, open_transport(url, name, protocol, timeout)
        try:
            self._model = self._transport.describe()
            contract = Contract.of(self._model.parameters, name)
        except BaseException:
            self.close()
            raise
        super().__init__(
            Classes(contract.classes), contract.num_features, contract.encoding(1 << 62)
        )
        self._pad_to, self._version = contract.pad_to, 0

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        encoding, encoded = self.encoding, self._encoded(x)
        rows = as_rows(encoded, self.num_features)
        count = rows.shape[0]
        if neighbors is not None and "neighbors" not in self._model.inputs:
            raise self._takes_no_neighbors()
        lists = None if neighbors is None else neighbor_lists(neighbors, count)
        logits, version = np.empty((count, len(self.classes)), np.float32), self._version
        size = self._rows_per_request(rows)
        for start in range(0, count, size):
            part = slice(start, start + size)
            tensors = self._tensors(
                rows if count <= size else rows[part], None if lists is None else lists[part]
            )
            logits[part], version = self._transport.infer(tensors)
        if encoded is not x and version != self._version:  # a new version may fill gaps differently
            contract = Contract.of(self._transport.describe().parameters, self.name)
            self.encoding, self._version = contract.encoding(version), version
            if self.encoding != encoding:
                return self.logits(x, neighbors)
        if not np.isfinite(logits).all():  # how an ONNX graph refuses a row
            raise RkdError(f"Triton refused a row. {NOT_FINITE} Or a sparse index is out of range.")
        return logits

    def _rows_per_request(self, rows: Matrix) -> int:
        most, width = self._model.max_batch, 2 * self.num_features
        if (
            4 * width * most > _MOST_REQUEST_BYTES
            and is_sparse(rows)
            and "indices" in self._model.inputs
        ):
            width = 2 * int(np.diff(rows.indptr).max(initial=1))
        return max(1, min(most, _MOST_REQUEST_BYTES // (4 * width)))

    def _tensors(self, rows: Matrix, lists: list[list[Any]] | None) -> dict[str, Array]:
        inputs, width = self._model.inputs, self._pad_to.get("indices", 1)
        sparse = None
        if is_sparse(rows):
            if rows.indices.view(np.uint32).max(initial=0) >= self.num_features:
                raise RkdError(BAD_INDEX.format(features=self.num_features))
            sparse = padded(rows, width) if "indices" in inputs else None
        elif "indices" in inputs:
            (cells,) = (rows != 0).ravel().nonzero()
            if "features" not in inputs or len(cells) < _SPARSE_BELOW * rows.size:
                bounds = cells.searchsorted(np.arange(0, rows.size + 1, self.num_features))
                sparse = pad_cells(bounds, cells % self.num_features, rows.take(cells), width)
        tensors = (
            {"indices": sparse[0], "values": sparse[1]} if sparse else {"features": to_dense(rows)}
        )
        if "neighbors" in inputs:
            tensors["neighbors"] = padded_keys(
                lists or [[]] * rows.shape[0], self._pad_to.get("neighbors", 1)
            )
        return tensors

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
