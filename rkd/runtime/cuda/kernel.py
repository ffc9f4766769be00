# mypy: disable-error-code="untyped-decorator"
"""The student's layers in the Triton kernel language. Each program takes one tile of rows.

A row with NaN, infinity or a value beyond float16's scaled range comes out as NaN, and sets
`status`. Arguments in capitals are known when the kernel is compiled.
"""

from dataclasses import dataclass
from typing import TypeAlias

import triton
import triton.language as tl

from .packing import WIDEST_HELD, Launch, PackedLayer

GpuBlock: TypeAlias = tl.tensor
"""A number, a pointer, or an array of either, that a program holds."""


@dataclass(frozen=True)
class Tile:
    rows: int
    warps: int
    stages: int
    """How many blocks of weights are on their way at once."""
    inputs: int
    """The first layer's inputs in one block."""
    streamed: int
    """A streamed layer's outputs in one block."""


@triton.constexpr_function
def _held(layer: PackedLayer) -> int:
    return min(layer.stride, WIDEST_HELD)


@triton.constexpr_function
def _layer(launch: Launch, number: int) -> PackedLayer:
    return launch.layers[number]


@triton.constexpr_function
def _whole_layers(launch: Launch) -> int:
    return len(launch.layers) - 2 * launch.streams


@triton.jit
def _split(x: GpuBlock) -> tuple[GpuBlock, GpuBlock]:
    """Two float16 parts whose sum has 22 of x's 24 bits. Out of range, they add up to NaN."""
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def _add_product(
    sums: GpuBlock,
    high: GpuBlock,
    low: GpuBlock,
    halves: GpuBlock,
    inputs: GpuBlock,
    outputs: GpuBlock,
    LAYER: tl.constexpr,
) -> GpuBlock:
    places = inputs[:, None] * LAYER.stride + outputs[None, :]
    weight = tl.load(halves + LAYER.weight + places)
    if LAYER.remainder > 0:
        sums = tl.dot(high, tl.load(halves + LAYER.remainder + places), sums)
    return tl.dot(high, weight, tl.dot(low, weight, sums))


@triton.jit
def _activated(
    sums: GpuBlock, floats: GpuBlock, outputs: GpuBlock, LAYER: tl.constexpr
) -> GpuBlock:
    factor = tl.load(floats + LAYER.bias + LAYER.stride)
    values = sums * factor + tl.load(floats + LAYER.bias + outputs)[None, :]
    if LAYER.relu:
        values = tl.maximum(values, 0.0, propagate_nan=tl.PropagateNan.ALL)
    return values


@triton.jit
def _scaled(x: GpuBlock, floats: GpuBlock, inputs: GpuBlock, LAUNCH: tl.constexpr) -> GpuBlock:
    """`Scaling.of_values`."""
    WIDTH: tl.constexpr = _layer(LAUNCH, 0).height
    vectors = floats + LAUNCH.scaling + inputs[None, :]
    if LAUNCH.logarithms:
        gain = tl.load(vectors)
        squashed = tl.log(1 + tl.abs(x) * gain)
        x = tl.where(gain > 0, tl.where(x < 0, -squashed, squashed), x)
    return (x - tl.load(vectors + WIDTH)) * tl.load(vectors + 2 * WIDTH)


@triton.jit
def _binned(
    row_starts: GpuBlock, live: GpuBlock, floats: GpuBlock, knots: GpuBlock, BINS: tl.constexpr
) -> GpuBlock:
    """`Bins.block`: a knot's input is 1 at the knot, and falls to 0 at the knots beside it."""
    WIDTH: tl.constexpr = BINS.height
    vectors = floats + BINS.bias + knots[None, :]
    x = tl.load(row_starts + tl.load(vectors).to(tl.int32), live, 0.0)
    beyond = x - tl.load(vectors + WIDTH)
    slope = tl.where(beyond < 0, -tl.load(vectors + 2 * WIDTH), tl.load(vectors + 3 * WIDTH))
    return tl.maximum(1 - beyond * slope, 0.0)


@triton.jit
def _first_layer(
    x: GpuBlock,
    row: GpuBlock,
    live: GpuBlock,
    outputs: GpuBlock,
    halves: GpuBlock,
    floats: GpuBlock,
    LAUNCH: tl.constexpr,
    TILE: tl.constexpr,
) -> GpuBlock:
    LAYER: tl.constexpr = _layer(LAUNCH, 0)
    BLOCK: tl.constexpr = min(LAYER.height, TILE.inputs)
    row_starts = x + row * LAYER.inputs
    sums = tl.zeros((row.shape[0], _held(LAYER)), tl.float32)
    for start in range(0, LAYER.inputs, BLOCK):
        inputs = start + tl.arange(0, BLOCK)
        values = tl.load(row_starts + inputs[None, :], live & (inputs[None, :] < LAYER.inputs), 0.0)
        if LAUNCH.scaling >= 0:
            values = _scaled(values, floats, inputs, LAUNCH)
        high, low = _split(values * LAUNCH.unit)
        sums = _add_product(sums, high, low, halves, inputs, outputs, LAYER)
    if LAUNCH.bins is not None:
        BINS: tl.constexpr = LAUNCH.bins
        KNOTS: tl.constexpr = min(BINS.height, TILE.inputs)
        for start in range(0, BINS.inputs, KNOTS):
            knots = start + tl.arange(0, KNOTS)
            high, low = _split(_binned(row_starts, live, floats, knots, BINS) * LAUNCH.unit)
            sums = _add_product(sums, high, low, halves, knots, outputs, BINS)
    return _activated(sums, floats, outputs, LAYER)


@triton.jit
def _whole_layer(
    hidden: GpuBlock, halves: GpuBlock, floats: GpuBlock, LAYER: tl.constexpr
) -> GpuBlock:
    inputs, outputs = tl.arange(0, LAYER.height), tl.arange(0, LAYER.stride)
    high, low = _split(hidden)
    sums = tl.zeros((hidden.shape[0], _held(LAYER)), tl.float32)
    sums = _add_product(sums, high, low, halves, inputs, outputs, LAYER)
    return _activated(sums, floats, outputs, LAYER)


@triton.jit
def _streamed_layers(
    hidden: GpuBlock, halves: GpuBlock, floats: GpuBlock, LAUNCH: tl.constexpr, TILE: tl.constexpr
) -> GpuBlock:
    WIDE: tl.constexpr = _layer(LAUNCH, -2)
    LAST: tl.constexpr = _layer(LAUNCH, -1)
    BLOCK: tl.constexpr = min(WIDE.stride, TILE.streamed)
    inputs, outputs = tl.arange(0, WIDE.height), tl.arange(0, LAST.stride)
    high, low = _split(hidden)
    sums = tl.zeros((hidden.shape[0], _held(LAST)), tl.float32)
    for start in range(0, WIDE.outputs, BLOCK):
        units = start + tl.arange(0, BLOCK)
        block = tl.zeros((hidden.shape[0], BLOCK), tl.float32)
        block = _add_product(block, high, low, halves, inputs, units, WIDE)
        block_high, block_low = _split(_activated(block, floats, units, WIDE))
        sums = _add_product(sums, block_high, block_low, halves, units, outputs, LAST)
    return _activated(sums, floats, outputs, LAST)


@triton.jit(do_not_specialize=["rows"])
def fused_layers(
    x: GpuBlock,
    out: GpuBlock,
    halves: GpuBlock,
    floats: GpuBlock,
    status: GpuBlock,
    rows: GpuBlock,
    LAUNCH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """float32 `x` `[rows, inputs]` to `out` `[rows, outputs]`, on a grid of tiles by blocks."""
    FIRST: tl.constexpr = _layer(LAUNCH, 0)
    LAST: tl.constexpr = _layer(LAUNCH, -1)
    row = (tl.program_id(0) * TILE.rows + tl.arange(0, TILE.rows)).to(tl.int64)[:, None]
    live, first_column = row < rows, tl.program_id(1) * _held(FIRST)
    units = first_column + tl.arange(0, _held(FIRST))
    hidden = _first_layer(x, row, live, units, halves, floats, LAUNCH, TILE)
    for number in tl.static_range(1, _whole_layers(LAUNCH)):
        hidden = _whole_layer(hidden, halves, floats, _layer(LAUNCH, number))
    if LAUNCH.streams:
        hidden = _streamed_layers(hidden, halves, floats, LAUNCH, TILE)
    outputs = (first_column + tl.arange(0, _held(LAST)))[None, :]
    stored = live & (outputs < LAST.outputs)
    tl.store(out + row * LAST.outputs + outputs, hidden, stored)
    failed = tl.max(tl.where(stored & ~(tl.abs(hidden) < float("inf")), 1, 0), axis=1)
    tl.store(status + 0 * failed, 1, failed > 0)
