"""A network's compiled kernels on one GPU, checked against the float64 reference."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.network import Network

from .kernel import Tile, fused_layers
from .packing import NARROWEST, Launch, Packed

TILES = (
    Tile(rows=16, warps=8, stages=3, inputs=64, streamed=128),
    Tile(rows=64, warps=4, stages=3, inputs=32, streamed=64),
    Tile(rows=64, warps=4, stages=2, inputs=32, streamed=64),
)
"""A batch takes the first tile that leaves no multiprocessor more than one, or else the last.
They were chosen on an H200."""
_TOLERANCE = 1e-4
"""The largest error that the check at load allows, as a share of the largest logit."""
_LARGEST_SPARE = 1 << 20
"""The most logits that a thread keeps room for between calls."""
_PROBE_ROWS = 37
_LARGEST_LOGARITHM = 30.0
_LEAST_CAPABILITY = (8, 0)


def probe_rows(network: Network, density: float) -> Array:
    """Random rows whose non-zeros are standard normal once scaled. The first has none."""
    rng, shape = np.random.default_rng(0), (_PROBE_ROWS, network.num_features)
    x: Array = rng.standard_normal(shape, np.float32)
    kept = rng.random(shape, np.float32) < density
    kept[0] = False
    if scaling := network.scaling:
        x = x / np.where(scaling.scale, scaling.scale, 1) + scaling.center
        spread = np.sign(x) * np.expm1(np.minimum(np.abs(x), _LARGEST_LOGARITHM))
        x = np.divide(spread, scaling.gain, out=x, where=scaling.gain > 0)
        kept |= scaling.center != 0
    return np.asarray(x * kept, np.float32)


class Scratch(threading.local):
    """What each thread has to itself. The kernel sets `failed[0]` across the bus."""

    def __init__(self) -> None:
        self.status = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
        self.address, self.failed = self.status.data_ptr(), self.status.numpy().data
        self.streams: dict[int, torch.cuda.Stream] = {}
        self.spare: dict[tuple[int, int], Tensor] = {}
        """At most one unused output, by its rows and stream."""


class Layers:
    """Make it, and call it, with `device` as torch's current device."""

    def __init__(self, network: Network, density: float, device: torch.device) -> None:
        card = torch.cuda.get_device_properties(device)
        if (card.major, card.minor) < _LEAST_CAPABILITY:
            raise RkdError(f"The GPU kernel needs an Ampere card or later, not a {card.name}.")
        self.device, self.outputs = device, network.head.width
        self._multiprocessors = card.multi_processor_count
        driver = triton.runtime.driver.active
        self._shared_bytes = driver.utils.get_device_properties(device.index)["max_shared_mem"]
        self._scratch = Scratch()
        self._current_stream = driver.get_current_stream
        probe = probe_rows(network, density)
        packed = Packed(network, probe, self._shared_bytes)
        self.launches = packed.launches
        self._halves, self._floats = (
            torch.from_numpy(array).to(device) for array in (packed.halves, packed.floats)
        )
        self._tiles = [
            (tile.rows, [self._compiled(launch, tile) for launch in self.launches])
            for tile in TILES
        ]
        self._check(probe, network.activations(probe)[-1], card.name)

    def _compiled(self, launch: Launch, tile: Tile) -> Callable[[int, int, int, int], None]:
        """A function of two addresses, the rows and the stream. Tiles shrink to fit the card."""
        like = self._floats  # Triton reads only the type and alignment of these
        arguments = like, like, self._halves, like, like.view(torch.int32), 1, launch, tile
        kernel = fused_layers.warmup(
            *arguments, grid=(1,), num_warps=tile.warps, num_stages=tile.stages
        )
        if kernel.metadata.shared > self._shared_bytes:
            return self._compiled(launch, smaller(tile))
        # Calling the launcher itself skips the microseconds that Triton spends choosing a kernel.
        launcher = kernel.run
        fixed = kernel.function, kernel.packed_metadata, None, None, None
        halves, floats, scratch = self._halves.data_ptr(), self._floats.data_ptr(), self._scratch
        height, blocks = tile.rows, launch.column_blocks

        def run(x: int, out: int, rows: int, stream: int) -> None:
            addresses = x, out, halves, floats, scratch.address
            launcher(-(-rows // height), blocks, 1, stream, *fixed, *addresses, rows, launch, tile)

        return run

    def start(self, x: int, out: int, rows: int, kernels: Any = None) -> torch.cuda.Stream:
        """Queue the kernels on torch's current stream, which is returned.

        `x` and `out` are addresses of float32 rows on the GPU or in pinned host memory, and
        multiples of 16.
        """
        if kernels is None:
            for height, kernels in self._tiles:  # noqa: B007
                if rows <= height * self._multiprocessors:
                    break
        stream, streams = self._current_stream(self.device.index), self._scratch.streams
        if len(kernels) > 1:
            between = []  # torch reuses their memory only after the stream's earlier work
            for kernel, launch in zip(kernels[:-1], self.launches, strict=False):
                between.append(self._floats.new_empty((rows, launch.layers[-1].outputs)))
                kernel(x, between[-1].data_ptr(), rows, stream)
                x = between[-1].data_ptr()
        kernels[-1](x, out, rows, stream)
        if stream not in streams:
            streams[stream] = torch.cuda.current_stream()
        return streams[stream]

    def queued(self, x: Tensor) -> tuple[Tensor, torch.cuda.Stream]:
        """`start` for rows on the GPU, with the tensor that will hold their logits.

        Allocating takes a fifth of a small call, so the next output is made while the kernel runs.
        """
        rows, spare = x.shape[0], self._scratch.spare
        key = rows, self._current_stream(self.device.index)
        if (out := spare.pop(key, None)) is None:
            out = x.new_empty((rows, self.outputs))
            spare.clear()
        stream = self.start(x.data_ptr(), out.data_ptr(), rows)
        if rows * self.outputs <= _LARGEST_SPARE:
            spare[key] = torch.empty_like(out)
        return out, stream

    def finish(self, stream: torch.cuda.Stream) -> bool:
        """Wait for this thread's kernels, and say whether every row got finite logits."""
        stream.synchronize()
        failed = self._scratch.failed
        if failed[0]:
            failed[0] = 0
            return False
        return True

    def _check(self, probe: Array, expected: Array, card: str) -> None:
        """Every tile must answer a full tile and a part of one rightly, and notice a NaN."""
        for height, kernels in self._tiles:
            order = np.arange(height + _PROBE_ROWS) % _PROBE_ROWS
            x: Tensor = torch.from_numpy(probe).to(self.device)[order]
            x[-1, -1] = torch.nan
            out = x.new_full((len(x), self.outputs), torch.nan)
            noticed = not self.finish(self.start(x.data_ptr(), out.data_ptr(), len(x), kernels))
            error = np.abs(out[:-1].cpu().numpy() - expected[order[:-1]]).max()
            if not (noticed and error <= _TOLERANCE * np.abs(expected).max()):
                fault = f"is off by {error:.2g}" if noticed else "misses a NaN"
                raise RkdError(
                    f"On this {card}, with Triton {triton.__version__}, the GPU kernel {fault} in "
                    "its check against the reference, so it is not used. Load on the CPU instead."
                )


def smaller(tile: Tile) -> Tile:
    """The next tile to try where one needs more shared memory than the card has."""
    if max(tile.inputs, tile.streamed) > NARROWEST:
        return replace(tile, inputs=NARROWEST, streamed=NARROWEST)
    if tile.stages > 1:
        return replace(tile, stages=1)
    if tile.rows > 16:
        return replace(tile, rows=16)
    raise RkdError("This student's layers do not fit this GPU's shared memory. Load on the CPU.")
