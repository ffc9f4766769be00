"""Sparse rows as they arrive in a request."""

import numpy as np

from rkd.base.arrays import Array
from rkd.base.jit import compiled


@compiled
def unpadded(indices: Array, values: Array) -> tuple[Array, Array, Array]:
    """`[rows, K]` of one shape to CSR's data, indices and indptr, leaving out the zeros."""
    rows, width = values.shape
    data, columns = np.empty(values.size, np.float32), np.empty(values.size, np.int32)
    indptr, found = np.zeros(rows + 1, np.int32), 0
    for row in range(rows):
        for place in range(width):
            data[found], columns[found] = values[row, place], indices[row, place]
            found += values[row, place] != 0
        indptr[row + 1] = found
    return data[:found], columns[:found], indptr
