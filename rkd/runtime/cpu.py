"""The Python side of the runtime: check and convert the input, call a kernel, explain failures."""

from time import perf_counter
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Csr, is_sparse
from rkd.base.errors import RkdError
from rkd.base.threads import in_parts, usable_cores
from rkd.student.network import Network

from . import forward
from .feature_rows import BAD_INDEX, NOT_FINITE, as_rows
from .plan import Plan
from .wire import unpadded

FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_THREAD_SECONDS = 150e-6
"""The least work that pays for waking a thread."""
_FAILURES = {
    forward.NOT_FINITE: NOT_FINITE,
    forward.OVERFLOW: "The features are so large that the logits overflow 32-bit floats.",
    forward.BAD_INDEX: BAD_INDEX,
    forward.BAD_OFFSETS: "The sparse rows' indptr does not fit their indices and values.",
}


class Native:
    """Safe to call from many threads; the kernels release the GIL."""

    def __init__(self, network: Network, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise RkdError(f"threads must be at least 1, not {threads}.")
        self._packed = Plan(network)
        self._plan = self._packed.address
        self._features, self._classes = network.num_features, network.head.width
        self._threads = threads or usable_cores()
        self._serial_rows = 64 if self._threads > 1 else 1 << 62
        self._row_seconds = 1e-7

    def logits(self, x: Any, links: Array) -> Array:
        """`x` is anything that `as_rows` takes; float32 rows, dense or CSR, are used in place."""
        if type(x) is np.ndarray:
            if x.dtype is FLOAT32 and x.ndim == 2:
                rows = len(x)
                out = np.empty((rows, self._classes), FLOAT32)
                if rows <= self._serial_rows:
                    status = forward.dense_entry()(self._plan, x, links, 0, out)
                else:
                    status = self._in_parallel(x, links, out)
                return self._recover(status, x, links) if status else out
        elif getattr(x, "format", None) == "csr":
            shape, indptr, indices, values = x.shape, x.indptr, x.indices, x.data
            plain = values.dtype is FLOAT32 and indices.dtype is indptr.dtype is _INT32
            if plain and len(shape) == 2 and shape[1] == self._features:
                out = np.empty((shape[0], self._classes), FLOAT32)
                if shape[0] <= self._serial_rows:
                    status = forward.sparse_entry()(
                        self._plan, indptr, indices, values, links, 0, out
                    )
                else:
                    status = self._in_parallel(x, links, out)
                return self._recover(status, x, links) if status else out
        return self.logits(as_rows(x, self._features), links)

    def padded_logits(self, indices: Array, values: Array, links: Array) -> Array:
        """Sparse rows in the wire form: int32 `indices` and float32 `values`, both `[rows, K]`."""
        out = np.empty((len(values), self._classes), FLOAT32)
        csr = unpadded(indices, values)
        status = forward.sparse_entry()(self._plan, csr[2], csr[1], csr[0], links, 0, out)
        if status == forward.UNSORTED:
            import scipy.sparse as sp

            return self.logits(sp.csr_array(csr, (len(out), self._features)), links)
        if status:
            raise self._failure(status)
        return out

    def _failure(self, status: int) -> RkdError:
        return RkdError(_FAILURES[status].format(features=self._features))

    def _recover(self, status: int, x: Array | Csr, links: Array) -> Array:
        if status in _FAILURES:
            raise self._failure(status)
        x = as_rows(x, self._features)
        if status == forward.UNSORTED:
            x = x.copy()
            x.sum_duplicates()
        return self.logits(x, links)

    def _in_parallel(self, x: Array | Csr, links: Array, out: Array) -> int:
        """Use as many threads as the time that earlier rows took says are worth waking."""
        rows, sparse = len(out), is_sparse(x)
        entry = forward.sparse_entry() if sparse else forward.dense_entry()

        def run(start: int, stop: int) -> int:
            part = (x.indptr[start : stop + 1], x.indices, x.data) if sparse else (x[start:stop],)  # type: ignore[union-attr]
            began = perf_counter()
            status: int = entry(self._plan, *part, links, start, out[start:stop])
            self._row_seconds = (perf_counter() - began) / (stop - start)
            return status

        shares = int(rows * self._row_seconds / _THREAD_SECONDS)
        threads = min(self._threads, shares, rows // 24)
        if threads < 2:
            return run(0, rows)
        parts = threads * min(max(shares // (4 * threads), 1), 8)
        return in_parts(run, rows, threads, max(24, -(-rows // parts)))
