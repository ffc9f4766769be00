"""Rows in host memory through the GPU kernel.

The kernel reads and writes pinned (page-locked) host memory across the bus itself, which overlaps
both transfers with its arithmetic and saves two copies' latency.
"""

import ctypes
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from rkd.base.arrays import Array

from .layers import Layers

_STAGED_BYTES = 1 << 20
"""Up to this size, rows and answers pass through buffers that each thread keeps."""
_COPIED_BYTES = 1 << 18
"""Up to this size, copying rows is quicker than asking whether they are pinned."""
_CHUNK_BYTES = 8 << 20
_CHUNKS_IN_FLIGHT = 3
_ALIGNED_ROWS = 4
"""So many float32 rows of any width take a multiple of 16 bytes."""


def _pinned(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)


def _as_tensor(x: Array) -> Tensor:
    if x.flags.writeable:
        return torch.from_numpy(x)
    # By address, since torch warns of a read-only array although this only reads it.
    memory = (ctypes.c_float * x.size).from_address(x.ctypes.data)
    return torch.frombuffer(memory, dtype=torch.float32).view(x.shape)


def _is_pinned(x: Array) -> bool:
    """And aligned, so that the kernel can read it in place."""
    rows = _as_tensor(x)
    return rows.is_pinned() and rows.data_ptr() % 16 == 0


class _Staging(threading.local):
    def __init__(self, rows: int, inputs: int, outputs: int) -> None:
        x, out = _pinned(rows, inputs), _pinned(rows, outputs)
        self.buffers = x.numpy(), out.numpy(), x.data_ptr(), out.data_ptr()


class HostRows:
    def __init__(self, layers: Layers, inputs: int) -> None:
        self._layers = layers
        first = layers.launches[0]
        self._reads_once = first.bins is None and first.column_blocks == 1
        row_bytes = 4 * max(inputs, layers.outputs)
        self._staged_rows = _STAGED_BYTES // row_bytes if self._reads_once else 0
        self._chunk_rows = max(1, _CHUNK_BYTES // row_bytes // _ALIGNED_ROWS) * _ALIGNED_ROWS
        self._staging = _Staging(self._staged_rows + 1, inputs, layers.outputs)

    def run(self, x: Array, activation: Callable[[Tensor], Tensor] | None) -> tuple[Array, bool]:
        """The activated logits of C-ordered float32 rows, and whether all of them are finite."""
        layers, rows = self._layers, len(x)
        if self._reads_once and not activation and x.nbytes > _COPIED_BYTES and _is_pinned(x):
            out = _pinned(rows, layers.outputs)
            stream = layers.start(x.ctypes.data, out.data_ptr(), rows)
            return out.numpy(), layers.finish(stream)
        if rows > self._staged_rows or activation:
            return self._in_chunks(x, activation)
        staged, answers, source, target = self._staging.buffers
        staged[:rows] = x
        finite = layers.finish(layers.start(source, target, rows))
        return answers[:rows].copy(), finite

    def _in_chunks(
        self, x: Array, activation: Callable[[Tensor], Tensor] | None
    ) -> tuple[Array, bool]:
        """The host's cores copy one chunk to pinned memory while the GPU works on the last."""
        rows = _as_tensor(x)
        out = _pinned(len(x), self._layers.outputs)
        in_place, size = _is_pinned(x), self._chunk_rows
        in_flight: list[tuple[Tensor, torch.cuda.Event]] = []
        stream = torch.cuda.current_stream()
        try:
            for start in range(0, len(x), size):
                chunk = rows[start : start + size]
                if not in_place:
                    if len(in_flight) == _CHUNKS_IN_FLIGHT:
                        in_flight[0][1].synchronize()
                        del in_flight[0]
                    chunk = _pinned(*chunk.shape).copy_(chunk)
                self._start(chunk, out[start : start + size], activation)
                if not in_place and start + size < len(x):
                    in_flight.append((chunk, stream.record_event()))
        finally:  # no buffer may be freed while a kernel uses it
            finite = self._layers.finish(stream)
        return out.numpy(), finite

    def _start(self, x: Tensor, out: Tensor, activation: Callable[[Tensor], Tensor] | None) -> None:
        layers = self._layers
        if not self._reads_once:
            x = x.to(layers.device, non_blocking=True)
        logits = torch.empty_like(out, device=layers.device) if activation else out
        layers.start(x.data_ptr(), logits.data_ptr(), len(x))
        if activation:
            out.copy_(activation(logits), non_blocking=True)
