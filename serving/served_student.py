"""One student of a served model, as a client sees it: how a caller's rows become its tensors."""

import math
import struct
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.runtime import layout
from rkd.runtime.feature_rows import BAD_INDEX, NOT_FINITE
from rkd.runtime.predictor import Predictor, is_table
from rkd.runtime.schema import GAPS_ABOVE
from rkd.student.neighbors import Neighbors

from .batches import Lists, RowsToSend, nonzeros
from .contract import Contract, Interface
from .memory_tensors import OBSERVE
from .protocol import Request, ServedModel, raw_texts, request_of
from .reason_tensors import TOP
from .request_rules import needs_relations

_SMALL_BYTES, _SPARSE_BELOW = 1 << 14, 0.1
"""Dense rows are sent as their non-zeros if they are larger than this, and less dense than this."""
_DOUBLE, _LENGTH = struct.Struct("<d").pack, struct.Struct("<I").pack


class ServedStudent(Predictor):
    def __init__(self, interface: Interface, contract: Contract, model: ServedModel) -> None:
        encoding = interface.encoding
        super().__init__(interface.head, interface.num_features, encoding, interface.relations)
        self.tag, self.layout = interface.tag, interface.layout
        self.max_batch, self.pad_to, self.most = model.max_batch, contract.pad_to, contract.most
        self.is_graph = contract.is_graph
        self._forms, self._inputs = contract.forms, set(model.inputs)
        self.remembers, self.explains = OBSERVE in self._inputs, TOP in self._inputs
        columns = encoding.columns if encoding and "columns" in self._forms else []
        plain = not self.is_graph and not any(c.kind in {"vector", "tokens"} for c in columns)
        self._plain_columns = [(c.name, c.kind) for c in columns if plain]
        self._plain_inputs = tuple(
            (name, "FP64" if kind == "number" else "BYTES", (1, 1))
            for name, kind in self._plain_columns
        )
        small = (
            not self.is_graph and "dense" in self._forms and 4 * self.num_features <= _SMALL_BYTES
        )
        self._plain_array = ((1, self.num_features), np.dtype(np.float32)) if small else None
        self._plain_ids = "neighbor_ids" in self._inputs and not needs_relations(self.relations)

    def plain_row(self, x: Any, neighbors: Any) -> Request | None:
        """The short way for one row, where each microsecond shows; or None, and see `rows`."""
        if type(x) is dict:
            row = self._plain_cells(x)
        elif type(x) is np.ndarray and (x.shape, x.dtype) == self._plain_array:
            row = Request((("features", "FP32", x.shape),), [x.tobytes()])
        else:
            return None
        if row is None or neighbors is None:
            return row
        if self._plain_ids and _is_one_list_of_ids(neighbors):
            ids = neighbors[0] or [""]
            listed = Request(
                (("neighbor_ids", "BYTES", (1, len(ids))),), [raw_texts(map(str, ids))]
            )
        else:
            lists = self._neighbors(self._parsed_neighbors(neighbors, 1, None), 1)
            listed = request_of(RowsToSend(1, {}, lists).alone({}) or {})
        return Request(row.inputs + listed.inputs, row.data + listed.data)

    def _plain_cells(self, row: dict[str, Any]) -> Request | None:
        """Python's own numbers and texts are sooner sent as raw columns than encoded here."""
        data = []
        try:
            for name, kind in self._plain_columns:
                cell = row[name]
                if kind == "number" and isinstance(cell, (float, int)) and not cell > GAPS_ABOVE:
                    data.append(_DOUBLE(cell))
                elif kind != "number" and type(cell) is str:
                    data.append(_LENGTH(len(text := cell.encode())) + text)
                elif kind in {"category", "link"} and type(cell) is int:
                    data.append(raw_texts([str(cell)]))
                elif cell is None:
                    data.append(_DOUBLE(math.nan) if kind == "number" else _LENGTH(0))
                else:
                    return None
        except (KeyError, ValueError, struct.error):  # `rows` says what is wrong
            return None
        return Request(self._plain_inputs, data) if data else None

    def rows(self, x: Any, neighbors: Any) -> RowsToSend:
        if self._forms == ["columns"]:
            return self._raw_rows(x, neighbors)
        x, listed = self.parsed(x, neighbors)
        lists = [] if listed is None and not self.is_graph else self._neighbors(listed, x.shape[0])
        if type(x) is not np.ndarray:
            x = self._checked_sparse(x)
        if "dense" in self._forms and not ("sparse" in self._forms and _mostly_zero(x)):
            return RowsToSend(x.shape[0], {"features": x}, lists)
        return RowsToSend(x.shape[0], {}, [nonzeros(x), *lists])

    def _checked_sparse(self, x: Matrix) -> Matrix:
        offsets, indices = x.indptr, x.indices
        stored = min(len(indices), len(x.data))
        if offsets[0] or offsets[-1] > stored or (len(offsets) > 2 and np.diff(offsets).min() < 0):
            raise RkdError(layout.FAILURES[layout.BAD_OFFSETS])
        if indices.view(f"u{indices.itemsize}").max(initial=0) >= self.num_features:
            raise RkdError(BAD_INDEX.format(features=self.num_features))
        if self.is_graph and not x.has_canonical_format:  # a graph would scale each repeat alone
            x = x.copy()
            x.sum_duplicates()
        return x

    def _neighbors(self, listed: Neighbors | None, count: int) -> list[Lists]:
        if listed is None:
            listed = Neighbors.listed(count, np.empty(0, np.int64), np.empty(0, np.int64))
        cells = {"neighbors": listed.keys}
        if self._forms == ["columns"]:  # a graph can hash no text, so it knows only whole numbers
            from rkd.student.keys import FIRST_HASHED_KEY

            ids = [str(key) if 0 <= key < FIRST_HASHED_KEY else "" for key in listed.keys.tolist()]
            cells = {"neighbor_ids": np.array(ids, object)}
        cells |= {"neighbor_relations": listed.relations, "neighbor_weights": listed.weights}
        cells = {name: part for name, part in cells.items() if name in self._inputs}
        return [Lists(listed.offsets, cells)] if cells else []

    def _raw_rows(self, x: Any, neighbors: Any) -> RowsToSend:
        from .raw_columns import column_tensors

        if not is_table(x) or self.encoding is None:
            raise RkdError("This model takes raw columns: pass a dict, dicts or a data frame.")
        columns = column_tensors(x, self.encoding)
        count = len(next(iter(columns.values())))
        listed = self._parsed_neighbors(neighbors, count, None)
        return RowsToSend(count, columns, self._neighbors(listed, count))


def _is_one_list_of_ids(neighbors: Any) -> bool:
    one = type(neighbors) is list and len(neighbors) == 1 and type(neighbors[0]) is list
    return one and set(map(type, neighbors[0])) <= {str, int}


def _mostly_zero(x: Matrix) -> bool:
    if type(x) is not np.ndarray:
        return True
    return bool(x.nbytes > _SMALL_BYTES and np.count_nonzero(x) < _SPARSE_BELOW * x.size)


def check_finite(rows: RowsToSend) -> None:
    """Too slow to do before every request, so it explains a refusal afterwards."""
    features = rows.fixed.get("features", np.empty(0))
    parts: list[Array] = [features.data if is_sparse(features) else features]
    parts += [lists.cells["values"] for lists in rows.lists if "values" in lists.cells]
    if not all(np.isfinite(part).all() for part in parts if part.dtype == np.float32):
        raise RkdError(NOT_FINITE)
