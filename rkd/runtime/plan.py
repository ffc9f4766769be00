"""A network packed for the kernels: aligned buffers, and a table of their addresses and sizes."""

import numpy as np

from rkd.base.arrays import Array
from rkd.student.network import Network

from .simd import LANES, PANEL

# The table's first row describes the network.
(
    LAYERS,
    FEATURES,
    CLASSES,
    WIDEST,
    POSITIONS,
    GAIN,
    CENTER,
    SCALE,
    CENTRED,
    CENTRED_COUNT,
    SLOTS,
    LOGGED,
    LOGGED_COUNT,
    BUCKETS,
    STARTS,
    KEYS,
    VECTORS,
    VECTOR_WIDTH,
    ROW_LENGTH,
) = range(19)
# Each later row describes a layer.
INPUTS, OUTPUTS, BIAS, ROWS, HALVED, DENSE_FROM, PANEL_STARTS, PANEL_INPUTS, BLOCKS = range(9)

_MOST_DENSE_INPUTS = 16_384
# Costs in cycles, fitted on AVX2: they choose between two kernels that give the same answer.
_LISTING_AN_INPUT, _PANEL_IN_BATCH = 4.0, 1.0
_PANEL_IN_ROW = {True: 2.0, False: 2.8}
"""With halved weights or not."""
_SET_BITS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")


class Plan:
    """Owns the buffers; the kernels see only `address`."""

    def __init__(self, network: Network) -> None:
        self._buffers: list[Array] = []
        table = np.zeros((1 + len(network.layers), ROW_LENGTH), np.int64)
        head, inputs = table[0], network.widths[:-1]
        for row, layer, count in zip(table[1:], network.layers, inputs, strict=True):
            self._pack_layer(row, _pad(layer.weight), _pad(layer.bias), count)
        head[[LAYERS, FEATURES, CLASSES]] = len(inputs), inputs[0], network.head.width
        head[WIDEST] = table[1:, OUTPUTS].max()
        head[POSITIONS] = self._keep(_SET_BITS, np.uint8)
        if scaling := network.scaling:
            centred, logged = np.flatnonzero(scaling.center), np.flatnonzero(scaling.gain)
            slots = np.full(inputs[0], -1)
            slots[centred] = np.arange(len(centred))
            head[[GAIN, CENTER, SCALE]] = [
                self._keep(a, np.float32) for a in vars(scaling).values()
            ]
            head[[CENTRED, SLOTS, LOGGED]] = [
                self._keep(a, np.int32) for a in (centred, slots, logged)
            ]
            head[[CENTRED_COUNT, LOGGED_COUNT]] = len(centred), len(logged)
        if pool := network.pool:
            nodes = pool.store.merged()
            head[[BUCKETS, VECTOR_WIDTH]] = nodes.buckets, pool.store.width
            head[STARTS] = self._keep(nodes.starts, np.int32)
            head[KEYS] = self._keep(nodes.keys, np.int64)
            head[VECTORS] = self._keep(nodes.vectors, np.float32)
        self.address = self._keep(table, np.int64)

    def _keep(self, array: Array, dtype: type[np.generic]) -> int:
        """Copy to a cache-line boundary and return the address."""
        size = array.size * np.dtype(dtype).itemsize
        buffer = np.empty(size + 64, np.uint8)
        skip = -buffer.ctypes.data % 64
        buffer[skip : skip + size].view(dtype).reshape(array.shape)[...] = array
        self._buffers.append(buffer)
        return buffer.ctypes.data + skip

    def _pack_layer(self, row: Array, weight: Array, bias: Array, inputs: int) -> None:
        # Spare rows: after an overflow, the scan lists the NaNs in a hidden row's padding.
        weight = np.pad(weight, ((0, 8), (0, 0)))
        bits = weight.view(np.uint32).reshape(len(weight), -1, 2, LANES)
        halved = not (bits & 0xFFFF).any()
        row[[INPUTS, OUTPUTS, HALVED]] = inputs, len(bias), halved
        row[BIAS] = self._keep(bias, np.float32)
        row[ROWS] = self._keep(bits[:, :, 0] >> 16 | bits[:, :, 1] if halved else bits, np.uint32)
        row[DENSE_FROM] = inputs + 1
        if inputs <= _MOST_DENSE_INPUTS:
            # For batches: panel by panel, leaving out the blocks that pruning emptied.
            blocks = weight[:inputs].reshape(inputs, -1, PANEL).transpose(1, 0, 2)
            used = blocks.any(axis=2)
            row[PANEL_STARTS] = self._keep(np.r_[0, used.sum(axis=1).cumsum()], np.int64)
            row[PANEL_INPUTS] = self._keep(np.nonzero(used)[1], np.int32)
            row[BLOCKS] = self._keep(blocks[used], np.float32)
            per_input = _LISTING_AN_INPUT + len(blocks) * _PANEL_IN_ROW[halved]
            row[DENSE_FROM] = used.sum() * _PANEL_IN_BATCH / per_input


def _pad(array: Array) -> Array:
    padded = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % PANEL), np.float32)
    padded[..., : array.shape[-1]] = array
    return padded
