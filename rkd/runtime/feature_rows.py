"""Whatever a caller passes as feature rows, as checked float32 rows."""

from typing import Any

import numpy as np

from rkd.base.arrays import Matrix, is_sparse
from rkd.base.errors import RkdError

NOT_FINITE = "The features hold NaN or infinity, or a number too large for a 32-bit float."
BAD_INDEX = "A sparse index is out of range: this student has {features} features."
_INT32_MAX = 2**31 - 1


def as_rows(x: Any, num_features: int) -> Matrix:
    """A C-ordered array, or CSR with int32 indices, `[rows, num_features]`. One row may be 1-D."""
    sparse = is_sparse(x)
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(np.float32), np.nan)
    x = x if sparse else np.asarray(x)
    if x.ndim == 1:
        x = x.reshape(1, x.shape[0])
    if x.ndim != 2 or x.dtype.kind not in "biuf":
        raise RkdError(
            f"Expected numbers of shape [rows, {num_features}], "
            f"not {x.dtype} of shape {list(x.shape)}."
        )
    if x.shape[1] != num_features:
        raise RkdError(f"Got {x.shape[1]} features; this student expects {num_features}.")
    with np.errstate(over="ignore"):
        if not sparse:
            return np.ascontiguousarray(x, np.float32).view(np.float32)
        x = x.tocsr()
        rows = object.__new__(type(x))  # a shallow copy, without SciPy's slow format checks
        vars(rows).update(vars(x))
        rows.data = np.ascontiguousarray(x.data, np.float32).view(np.float32)
    # Clipping keeps an index that is out of range so, where a bare cast would wrap it.
    rows.indices, rows.indptr = (
        (part if part.itemsize == 4 else part.clip(-1, _INT32_MAX)).astype(np.int32, order="C")
        for part in (x.indices, x.indptr)
    )
    return rows
