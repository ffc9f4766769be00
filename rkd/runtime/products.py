"""One layer's product, by row over its non-zero inputs or by batch over its non-zero weights.

`layer` points at the layer's row of the plan; buffers are addresses, and strides are in bytes.
"""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from . import plan as field
from .simd import PANEL, dense_tile, floats_at, ints_at, longs_at, scan, sparse_tile

_halved_1, _halved_2, _halved_3, _halved_4 = (sparse_tile(n, True) for n in (1, 2, 3, 4))
_full_1, _full_4 = sparse_tile(1, False), sparse_tile(4, False)
_dense_4, _dense_6 = dense_tile(4), dense_tile(6)
_scan_nonzero, _scan_positive = scan("!="), scan(">")
FEWEST_BATCH_ROWS = 4


@helper
def all_finite(values: int, count: int) -> bool:
    """Compares bits, so that no floating-point optimisation can assume the answer."""
    bits, largest = ints_at(values), np.int32(0)
    for position in range(count):
        largest = max(largest, np.int32(bits[position] & 0x7F800000))
    return bool(largest < 0x7F800000)


@helper
def list_active(x: int, count: int, hidden: bool, table: int, indices: int, values: int) -> int:
    """List the non-zero inputs, or for a `hidden` row the positive ones; NaN counts as both."""
    row, listed, kept = floats_at(x), ints_at(indices), floats_at(values)
    if hidden:  # padded with zeros
        found: int = _scan_positive((x, (count + 7) & -8, table, indices))
    else:
        found = _scan_nonzero((x, count & -8, table, indices))
        for column in range(count & -8, count):
            listed[found] = column
            found += row[column] != 0
    for position in range(found):
        kept[position] = row[listed[position]]
    return found


@helper
def row_product(layer: Any, indices: int, values: int, count: int, start: int, out: int) -> None:
    """out = start + sum(values[i] * weight[indices[i]])."""
    outputs, halved = layer[field.OUTPUTS], layer[field.HALVED]
    size, column = 2 if halved else 4, 0
    while column < outputs:
        panels = min(4, (outputs - column) // PANEL)
        weight, done = layer[field.ROWS] + column * size, 4 * column
        tile = (indices, values, count, weight, outputs * size, start + done, out + done)
        if not halved:
            panels = 4 if panels == 4 else 1
            _full_4(tile) if panels == 4 else _full_1(tile)
        elif panels == 4:
            _halved_4(tile)
        elif panels == 3:
            _halved_3(tile)
        elif panels == 2:
            _halved_2(tile)
        else:
            _halved_1(tile)
        column += panels * PANEL


@helper
def batch_product(layer: Any, x: int, stride: int, rows: int, out: int, out_stride: int) -> None:
    """out = x @ weight + bias, for at least `FEWEST_BATCH_ROWS` rows."""
    starts = longs_at(layer[field.PANEL_STARTS])
    for panel in range(layer[field.OUTPUTS] // PANEL):
        first, count, done = starts[panel], starts[panel + 1] - starts[panel], 4 * PANEL * panel
        inputs, blocks = (
            layer[field.PANEL_INPUTS] + 4 * first,
            layer[field.BLOCKS] + 4 * PANEL * first,
        )
        bias, row = layer[field.BIAS] + done, 0
        while row < rows:
            left = rows - row
            height = 6 if left >= 5 and rows >= 6 and left != 7 and left != 8 else 4
            row = min(row, rows - height)  # the last tile may repeat rows
            source, target = x + row * stride, out + row * out_stride + done
            tile = (source, stride, inputs, count, blocks, bias, target, out_stride)
            _dense_6(tile) if height == 6 else _dense_4(tile)
            row += height
