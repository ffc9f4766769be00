"""Per-column scaling of numeric features, fitted once and kept inside the student."""

import tempfile
from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse

_SAMPLE_ROWS = 100_000
_CHUNK_ROWS = 65_536
_HEAVY_TAIL = 30.0


@dataclass(frozen=True)
class Scaling:
    """z = (g(x) - center) * scale, where g(x) = sign(x) log(1 + gain |x|), or x if gain is 0.

    Each array is float32 `[features]`. Mostly-zero columns are never centred, so they stay sparse.
    """

    gain: Array
    center: Array
    scale: Array

    def of_values(self, values: Array, columns: Array | slice) -> Array:
        gain = self.gain[columns]
        if gain.any():
            squashed = np.sign(values) * np.log1p(np.abs(values, dtype=np.float64) * gain)
            values = np.where(gain > 0, squashed.astype(values.dtype), values)
        scaled: Array = (values - self.center[columns]) * self.scale[columns]
        return scaled

    def of_columns(self, columns: Array) -> "Scaling":
        return Scaling(self.gain[columns], self.center[columns], self.scale[columns])

    def apply(self, x: Matrix) -> Matrix:
        """Scale `[rows, features]`. Sparse stays sparse, and memory-mapped stays on disk."""
        if is_sparse(x):
            import scipy.sparse as sp

            centred = np.flatnonzero(self.center)
            rest = x.copy()
            rest.data = self.of_values(x.data, x.indices) * (self.center[x.indices] == 0)
            filled = sp.csr_array(self.of_values(x[:, centred].toarray(), centred))
            columns = centred.astype(filled.indices.dtype)[filled.indices]
            return rest + sp.csr_array((filled.data, columns, filled.indptr), x.shape)
        scaled = np.empty(x.shape, x.dtype)
        if isinstance(x, np.memmap):
            with tempfile.TemporaryFile() as file:
                scaled = np.memmap(file, x.dtype, "w+", shape=x.shape)
        for start in range(0, len(x), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            scaled[rows] = self.of_values(np.asarray(x[rows]), slice(None))
        return scaled


def fit_scaling(x: Matrix) -> Scaling | None:
    """Bring columns to one scale, taking logarithms of heavy tails. None if all are 0 or 1."""
    import scipy.sparse as sp

    if is_sparse(x) and (x.data == 1).all():
        return None
    sample = sp.csc_array(x[:: -(-x.shape[0] // _SAMPLE_ROWS)], dtype=np.float64)
    sample.eliminate_zeros()
    rows, width = sample.shape
    gain, center, scale = np.zeros(width), np.zeros(width), np.ones(width)
    owners = np.repeat(np.arange(width), np.diff(sample.indptr))
    for column in np.unique(owners[sample.data != 1]):
        values = sample.data[sample.indptr[column] : sample.indptr[column + 1]]
        sizes = np.sort(np.abs(values))
        if sizes[-1] > _HEAVY_TAIL * sizes[len(sizes) // 2]:
            gain[column] = 1 / max(sizes[len(sizes) // 10], 1e-30)
            values = np.sign(values) * np.log1p(np.abs(values) * gain[column])
        spread = np.abs(values).mean()
        if 2 * len(values) > rows:
            whole = np.pad(values, (0, rows - len(values)))
            center[column] = whole.mean()
            spread = whole.std() if np.ptp(whole) else spread
        scale[column] = 1 / max(spread, 1e-30)
    if not gain.any() and not center.any() and (scale == 1).all():
        return None
    return Scaling(*(array.astype(np.float32) for array in (gain, center, scale)))
