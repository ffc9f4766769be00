"""The Python side of the CPU runtime: hand arguments to the kernel, and explain its failures."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.base.threads import in_parts, usable_cores
from rkd.student.network import Network
from rkd.student.operations import Heard

from . import layout, native
from .feature_rows import as_rows, csr_parts
from .handle import Keys, exactly, handle_of
from .memory_state import MemoryState
from .plan import packed

_THREAD_SECONDS = 150e-6
"""The least work that pays for waking a thread."""
_SERIAL_ROWS, _FEWEST_PART_ROWS = 64, 24


class Native:
    """Safe to call from many threads. `wanted` is `layout.LOGITS`, `OUTPUTS` or `LABELS`.

    A network that differs from that of `like` only in its node store shares its packed weights.
    """

    def __init__(
        self,
        network: Network,
        threads: int | None = None,
        like: "Native | None" = None,
        memory: MemoryState | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise RkdError(f"threads must be at least 1, not {threads}.")
        self._plan: Array = like._plan if like else packed(network)
        self._features = network.num_features
        self._threads = threads or usable_cores()
        self._network, self._memory = network, memory

    @cached_property
    def call(self) -> Callable[..., Any]:
        """`call(x, neighbors, wanted)` gives an array, or a status where it needs Python's help."""
        return self.calls[0]

    @cached_property
    def calls(self) -> list[Callable[..., Any]]:
        """`call`, and then the same for the rows of each table of events."""
        encoding = self._network.encoding
        return [self._call(table) for table in range(len(encoding.timed) if encoding else 1)]

    def _call(self, table: int) -> Callable[..., Any]:
        name = "answer.answer_rows" if self._network.encoding else "forward.forward"
        name = native.LIVE if self._memory else name
        kernel, plan = native.address_of(name, native.CALL), self._plan
        splitter = _Splitter(native.FOUR_WORDS(kernel), plan.ctypes.data, self._threads)
        serial_rows = _SERIAL_ROWS if self._threads > 1 else 1 << 62
        return native.method_of(
            handle_of(self._network, plan, kernel, splitter, serial_rows, self._memory, table)
        )

    def run(self, x: Any, neighbors: Heard, wanted: int = layout.LOGITS, reasons: int = 0) -> Array:
        """`x` is anything that `as_rows` takes. `reasons` is the address of a `layout.REASONS`."""
        rows, keys = as_rows(x, self._features), None
        if isinstance(neighbors, np.ndarray):
            keys = exactly(neighbors, np.float32)
        elif neighbors is not None:
            keys = Keys.of(
                neighbors.keys, neighbors.relations, neighbors.weights, neighbors.offsets
            )
        return self.checked(self.attempt(rows, keys, wanted, reasons))

    def attempt(self, rows: Matrix, neighbors: Any, wanted: int, reasons: int = 0) -> Array | int:
        """`call`, for what `as_rows` gives."""
        if isinstance(rows, np.ndarray):
            answer: Array | int = self.call(rows, neighbors, wanted, reasons)
        else:
            values, indices, indptr = csr_parts(rows)
            answer = self.call(values, neighbors, wanted, indices, indptr, reasons)
        return answer

    def tensors(
        self, given: Mapping[str, Array], wanted: int = layout.LOGITS, reasons: int = 0
    ) -> Array:
        """From `features`, or `indices` and `values`, and perhaps the neighbours' tensors."""
        keys = None
        if "neighbors" in given:
            beside = map(given.get, ("neighbor_relations", "neighbor_weights"))
            keys = Keys.of(given["neighbors"], *beside)
        if "features" in given:
            rows = as_rows(given["features"], self._features)
            return self.checked(self.call(rows, keys, wanted, reasons))
        values = exactly(given["values"], np.float32)
        indices = exactly(given["indices"], np.int32)
        if values.ndim != 2 or values.shape != indices.shape:
            raise RkdError("indices and values must have the same shape.")
        return self.checked(self.call(values, keys, wanted, indices, None, reasons))

    def checked(self, answer: Array | int) -> Array:
        if isinstance(answer, int):
            raise RkdError(layout.FAILURES[answer].format(features=self._features))
        return answer


class _Splitter:
    """Runs a request on as many threads as the time of earlier rows says are worth waking."""

    def __init__(self, kernel: Callable[..., int], plan: int, threads: int) -> None:
        self._kernel, self._plan, self._threads = kernel, plan, threads
        self._row_seconds = 1e-7

    def __call__(self, request: int) -> int:
        def run(start: int, stop: int) -> int:
            began = perf_counter()
            status = self._kernel(self._plan, request, start, stop)
            self._row_seconds = (perf_counter() - began) / (stop - start)
            return status

        rows = ctypes.c_int64.from_address(request).value  # a request's first field
        shares = int(rows * self._row_seconds / _THREAD_SECONDS)
        threads = min(self._threads, shares, rows // _FEWEST_PART_ROWS)
        if threads < 2:
            return run(0, rows)
        parts = threads * min(max(shares // (4 * threads), 1), 8)
        return in_parts(run, rows, threads, max(_FEWEST_PART_ROWS, -(-rows // parts)))
