"""Array types and the few array operations that every part shares."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Csr: TypeAlias = Any  # scipy.sparse.csr_array
Matrix: TypeAlias = Any  # a NumPy array or a Csr, one row per node


def is_sparse(x: object) -> bool:
    """Like `scipy.sparse.issparse`, without paying for the import when nobody uses SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def to_dense(x: Matrix) -> Array:
    return np.ascontiguousarray(x.toarray() if is_sparse(x) else x, np.float32)


def as_list(values: Any) -> list[Any]:
    """From any library's array or column. Text or a number by itself is a list of one."""
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method):
            values = getattr(values, method)()
            break
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def softmax(logits: Array) -> Array:
    """`[rows, classes]` to probabilities."""
    # NumPy reduces along a short last axis slowly, so work class by class.
    by_class = np.array(logits.T, order="C")
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


def sigmoid(logits: Array) -> Array:
    probabilities: Array = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def padded(rows: Csr, width: int = 1) -> tuple[Array, Array]:
    """CSR rows as `indices` and `values`, `[rows, K]` with K >= `width`, padded with zeros."""
    stored = slice(rows.indptr[0], rows.indptr[-1])
    return pad_cells(rows.indptr, rows.indices[stored], rows.data[stored], width)


def pad_cells(bounds: Array, columns: Array, cells: Array, width: int) -> tuple[Array, Array]:
    """`padded`, from CSR's three arrays."""
    if len(bounds) == 2 and len(cells) >= width:  # one row, where every microsecond shows
        return columns.astype(np.int32)[None], cells.astype(np.float32)[None]
    lengths = bounds[1:] - bounds[:-1]
    used = np.arange(max(width, lengths.max(initial=0))) < lengths[:, None]
    indices, values = np.zeros(used.shape, np.int32), np.zeros(used.shape, np.float32)
    indices[used], values[used] = columns, cells
    return indices, values


def places_among(keys: Array, known: Array) -> Array:
    """Each key's place among the sorted `known` ones, or -1 for another and for a gap."""
    places = known.searchsorted(keys)
    if not len(known):
        return places - 1
    return np.where((known.take(places, mode="clip") == keys) & (keys >= 0), places, -1)
