"""One layer's product, by row over its non-zero inputs or by batch over its non-zero weights.

Buffers are addresses, and strides are in bytes.
"""

from typing import Any

from rkd.base.jit import helper

from ..layout import LANES
from .addresses import floats_at, ints_at, longs_at, part
from .build import separate
from .tiles import COMPRESSES, MOST_PANELS, PANEL, dense_tile, scan, sparse_tile
from .vectors import VECTOR_BYTES, all_finite, count_at_most, load, maximum, store
from .workspace import FEWEST_BATCH_ROWS

_wide_4, _wide_6 = dense_tile(4, 2), dense_tile(6, 2)
_narrow_4, _narrow_8 = dense_tile(4, 1), dense_tile(8, 1)
_scan_nonzero, _scan_positive = scan("!=", False), scan(">", True)


@separate
def list_nonzero(work: Any, x: int, count: int) -> int:
    """List a row's inputs that are not 0, NaN among them, and give their number."""
    row, listed, kept = floats_at(x), ints_at(work.indices), floats_at(work.values)
    found: int = _scan_nonzero(x, count & -LANES, work.set_bits, work.indices, work.values)
    for column in range(count & -LANES, count):
        listed[found] = column
        found += row[column] != 0
    for position in range(found):
        kept[position] = row[listed[position]]
    return found


@helper
def _list_positive(work: Any, x: int, count: int) -> int:
    """The same for the units that a ReLU passes. `count` is a multiple of `LANES`."""
    row, listed, kept = floats_at(x), ints_at(work.indices), floats_at(work.values)
    found: int = _scan_positive(x, count, work.set_bits, work.indices, work.values)
    for position in range(0 if COMPRESSES else found):
        kept[position] = row[listed[position]]
    return found


@helper
def row_product(layer: Any, indices: int, values: int, count: int, start: int, out: int) -> None:
    """out = start + sum(values[i] * weight[indices[i]])."""
    _span_product(layer, 0, indices, values, count, start, out)


@separate
def _span_product(
    layer: Any, first: int, indices: int, values: int, count: int, start: int, out: int
) -> None:
    """`indices` count from the input `first`."""
    size, left = 2 if layer.halved else 4, layer.outputs // PANEL
    stride = layer.outputs * size
    weight = part(layer, layer.rows) + first * stride
    while left:
        # Two even halves are quicker than a full tile and a thin one.
        panels = left if left <= MOST_PANELS else min(MOST_PANELS, (left + 1) // 2)
        sparse_tile(panels, layer.halved, indices, values, count, weight, stride, start, out)
        done = panels * PANEL
        weight = weight + size * done
        start = start + 4 * done
        out = out + 4 * done
        left = left - panels


@separate
def _batch_product(
    layer: Any, x: int, stride: int, rows: int, start: int, step: int, out: int, out_stride: int
) -> None:
    """For at least `FEWEST_BATCH_ROWS` rows."""
    starts, width = longs_at(part(layer, layer.panel_starts)), LANES if layer.narrow else PANEL
    for panel in range(layer.outputs // width):
        first, count, done = starts[panel], starts[panel + 1] - starts[panel], 4 * width * panel
        inputs = part(layer, layer.panel_inputs) + 4 * first
        blocks, row = part(layer, layer.blocks) + 4 * width * first, 0
        while row < rows:
            left = rows - row
            height = 6 if left >= 5 and rows >= 6 and left != 7 and left != 8 else 4
            if layer.narrow:
                height = 8 if left >= 5 and rows >= 8 else 4
            row = min(row, rows - height)  # the last tile may repeat rows
            source, begun = x + row * stride, start + row * step + done
            target = out + row * out_stride + done
            tile = source, stride, inputs, count, blocks, begun, step, target, out_stride
            if layer.narrow:
                _narrow_8(*tile) if height == 8 else _narrow_4(*tile)
            else:
                _wide_6(*tile) if height == 6 else _wide_4(*tile)
            row += height


@separate
def input_layer(work: Any, layer: Any, x: int, rows: int) -> bool:
    """Make `x @ weight + bias` the current activations; or, without a bias, add to them.

    It goes row by row while rows are sparse, and from the first dense one on as a batch. The result
    says whether the inputs are all finite.
    """
    start, step = (part(layer, layer.bias), 0) if layer.bias else (work.current, work.stride)
    out, work.spare, work.current = work.spare, work.current, work.spare
    for left in range(rows, 0, -1):
        count = list_nonzero(work, x, layer.inputs)
        if count >= layer.dense_from and left >= FEWEST_BATCH_ROWS:
            _batch_product(layer, x, 4 * layer.inputs, left, start, step, out, work.stride)
            return all_finite(x, left * layer.inputs)
        if not all_finite(work.values, count):
            return False
        row_product(layer, work.indices, work.values, count, start, out)
        x, start, out = x + 4 * layer.inputs, start + step, out + work.stride
    return True


@separate
def hidden_layer(work: Any, layer: Any, rows: int) -> None:
    """Replace the current activations x by `relu(x) @ weight + bias`."""
    x, out, stride, bias = work.current, work.spare, work.stride, part(layer, layer.bias)
    work.current, work.spare = out, x
    units, idle = (layer.inputs + LANES - 1) & -LANES, 0
    span = layer.span if rows >= FEWEST_BATCH_ROWS else units
    if rows >= FEWEST_BATCH_ROWS:  # the first rows stand for all
        for row in range(FEWEST_BATCH_ROWS):
            for unit in range(0, units, LANES):
                idle += count_at_most(load(x + row * stride + 4 * unit), 0)
        if units - idle // FEWEST_BATCH_ROWS >= layer.dense_from:
            for row in range(rows):
                for address in range(x + row * stride, x + row * stride + 4 * units, VECTOR_BYTES):
                    store(address, maximum(load(address), 0))
            _batch_product(layer, x, stride, rows, bias, 0, out, stride)
            return
    first = 0
    while first < units:
        for row in range(rows):
            count = _list_positive(work, x + row * stride + 4 * first, min(span, units - first))
            target = out + row * stride
            begun = target if first else bias
            _span_product(layer, first, work.indices, work.values, count, begun, target)
        first += span
