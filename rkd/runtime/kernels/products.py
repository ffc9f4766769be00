"""One layer's product, by row over its non-zero inputs or by batch over its non-zero weights.

Buffers are addresses, and strides are in bytes.
"""

from typing import Any

from rkd.base.jit import helper

from ..layout import LANES
from .build import separate
from .memory import floats_at, ints_at, longs_at, part
from .tiles import MOST_PANELS, PANEL, dense_tile, scan, sparse_tile
from .vectors import VECTOR_BYTES, all_finite, load, maximum, store
from .workspace import FEWEST_BATCH_ROWS

_dense_4, _dense_6 = dense_tile(4), dense_tile(6)
_scan_nonzero, _scan_positive = scan("!="), scan(">")


@separate
def list_active(work: Any, x: int, count: int, hidden: bool) -> int:
    """List the non-zero inputs, or for a `hidden` row the positive ones; NaN counts as both."""
    row, listed, kept = floats_at(x), ints_at(work.indices), floats_at(work.values)
    if hidden:  # padded with zeros
        found: int = _scan_positive(x, (count + LANES - 1) & -LANES, work.set_bits, work.indices)
    else:
        found = _scan_nonzero(x, count & -LANES, work.set_bits, work.indices)
        for column in range(count & -LANES, count):
            listed[found] = column
            found += row[column] != 0
    for position in range(found):
        kept[position] = row[listed[position]]
    return found


@separate
def row_product(layer: Any, indices: int, values: int, count: int, start: int, out: int) -> None:
    """out = start + sum(values[i] * weight[indices[i]])."""
    size, left = 2 if layer.halved else 4, layer.outputs // PANEL
    weight, stride = part(layer, layer.rows), layer.outputs * size
    while left:
        # Two even halves are quicker than a full tile and a thin one.
        panels = left if left <= MOST_PANELS else min(MOST_PANELS, (left + 1) // 2)
        sparse_tile(panels, layer.halved, indices, values, count, weight, stride, start, out)
        done = panels * PANEL
        weight, start, out, left = (
            weight + size * done,
            start + 4 * done,
            out + 4 * done,
            left - panels,
        )


@helper
def _batch_product(
    layer: Any, x: int, stride: int, rows: int, start: int, step: int, out: int, out_stride: int
) -> None:
    """For at least `FEWEST_BATCH_ROWS` rows."""
    starts = longs_at(part(layer, layer.panel_starts))
    for panel in range(layer.outputs // PANEL):
        first, count, done = starts[panel], starts[panel + 1] - starts[panel], 4 * PANEL * panel
        inputs = part(layer, layer.panel_inputs) + 4 * first
        blocks, row = part(layer, layer.blocks) + 4 * PANEL * first, 0
        while row < rows:
            left = rows - row
            height = 6 if left >= 5 and rows >= 6 and left != 7 and left != 8 else 4
            row = min(row, rows - height)  # the last tile may repeat rows
            source, begun = x + row * stride, start + row * step + done
            target = out + row * out_stride + done
            if height == 6:
                _dense_6(source, stride, inputs, count, blocks, begun, step, target, out_stride)
            else:
                _dense_4(source, stride, inputs, count, blocks, begun, step, target, out_stride)
            row += height


@separate
def apply_layer(work: Any, layer: Any, x: int, stride: int, rows: int, hidden: bool) -> bool:
    """Make `x @ weight + bias` the current activations; or, without a bias, add to them.

    `hidden` inputs pass through a ReLU first, and the result says whether any others are finite.
    It goes row by row while rows are sparse, and from the first dense one on as a batch.
    """
    start, step = (part(layer, layer.bias), 0) if layer.bias else (work.current, work.stride)
    out, work.spare, work.current = work.spare, work.current, work.spare
    for left in range(rows, 0, -1):
        count = list_active(work, x, layer.inputs, hidden)
        if count >= layer.dense_from and left >= FEWEST_BATCH_ROWS:
            if hidden:
                for units in range(x, x + left * stride, VECTOR_BYTES):
                    store(units, maximum(load(units), 0))
            _batch_product(layer, x, stride, left, start, step, out, work.stride)
            return hidden or all_finite(x, left * layer.inputs)
        if not hidden and not all_finite(work.values, count):
            return False
        row_product(layer, work.indices, work.values, count, start, out)
        x, start, out = x + stride, start + step, out + work.stride
    return True
