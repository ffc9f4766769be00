"""Whatever a caller passes as feature rows, as checked float32 rows."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array, Csr, Matrix, is_sparse
from rkd.base.errors import RkdError

from . import layout

NOT_FINITE, BAD_INDEX = layout.FAILURES[layout.NOT_FINITE], layout.FAILURES[layout.BAD_INDEX]
_INT32_MAX = 2**31 - 1


def as_rows(x: Any, num_features: int) -> Matrix:
    """A C-ordered float32 array, or CSR, `[rows, num_features]`. One row may be 1-D."""
    sparse = is_sparse(x)
    if hasattr(x, "filled"):  # a masked array
        x = x.astype(np.float32).filled(np.nan)
    try:
        x = x if sparse else np.asarray(x)
    except ValueError:
        raise RkdError(f"Expected rows that each have {num_features} numbers.") from None
    if x.ndim == 1:
        x = x.reshape(1, x.shape[0])
    if x.ndim != 2 or x.dtype.kind not in "biuf":
        raise RkdError(
            f"Expected numbers of shape [rows, {num_features}], "
            f"not {x.dtype} of shape {list(x.shape)}."
        )
    if x.shape[1] != num_features:
        raise RkdError(f"Got {x.shape[1]} features; this student expects {num_features}.")
    if not sparse:
        return _floats(x)
    x = x.tocsr()
    if len(x.indptr) != x.shape[0] + 1:
        raise RkdError(layout.FAILURES[layout.BAD_OFFSETS])
    return x if x.dtype == np.float32 else type(x)((_floats(x.data), x.indices, x.indptr), x.shape)


def csr_parts(x: Csr) -> tuple[Array, Array, Array]:
    """float32 values, and int32 indices and indptr."""
    # Clipping keeps an index that is out of range so, where a bare cast would wrap it.
    indices, indptr = (
        np.ascontiguousarray(a if a.itemsize == 4 else a.clip(-1, _INT32_MAX), np.int32).view("i4")
        for a in (x.indices, x.indptr)
    )
    return _floats(x.data), indices, indptr


def _floats(x: Array) -> Array:
    if x.dtype != np.float32:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, order="C")
    return np.ascontiguousarray(x).view(np.float32)
