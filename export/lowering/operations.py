"""Each operation as ONNX nodes. A new one needs a function and a line in `INPUTS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.kinds import Precision
from rkd.student.operations import Bins, Features, Pool
from rkd.student.scaling import Scaling

from .builder import Value
from .pool import pooled
from .rows import DenseRows, RequestValues

_INPUT_LEVELS = 127
_WEIGHT_LEVELS = 63
"""Seven bits: a CPU without VNNI adds pairs of byte products in 16 bits, and would saturate."""
_SMALLEST_STEP = 1e-12


@dataclass(frozen=True)
class WeightProduct:
    """`x @ weight + addend`, float32 in and out. `largest` bounds x, for int8."""

    precision: Precision = "fp32"
    largest: float = 0.0

    def __call__(self, x: Value, weight: Array, addend: Value | Array) -> Value:
        if self.precision == "fp32":
            return x.op("Gemm", weight, addend)
        if self.precision == "fp16":
            # Flatten changes nothing here. Without it ONNX Runtime's CPU drops the casts, and a
            # check there would not see the rounding that a GPU does.
            halves = x.cast(np.float16).op("Flatten") @ weight.astype(np.float16)
            return halves.op("Flatten").cast(np.float32) + addend
        x.graph.watch(x)  # quantising would hide a NaN
        step, zero = max(self.largest / _INPUT_LEVELS, _SMALLEST_STEP), np.int8(0)
        x = x.op("QuantizeLinear", step, zero).op("DequantizeLinear", step, zero)
        steps = np.maximum(np.abs(weight).max(axis=0) / _WEIGHT_LEVELS, _SMALLEST_STEP)
        levels, zeros = np.round(weight / steps).astype(np.int8), np.zeros(len(steps), np.int8)
        restored = x.graph.op("DequantizeLinear", levels, steps.astype(np.float32), zeros, axis=1)
        return x @ restored + addend


def _squashed(x: Value, gain: Value) -> Value:
    """`Scaling`'s g."""
    return (gain > 0.0).where(x.op("Sign") * (x.op("Abs") * gain).log1p(), x)


def _scaled(x: Value, scaling: Scaling, features: Array | slice) -> Value:
    if scaling.gain[features].any():
        x = _squashed(x, x.graph.constant(scaling.gain[features]))
    return (x - scaling.center[features]) * scaling.scale[features]


def _features(
    operation: Features,
    request: RequestValues,
    weight: Array,
    total: Value | Array,
    product: WeightProduct,
) -> Value:
    rows, scaling = request.rows, operation.scaling
    if isinstance(rows, DenseRows):
        x = _scaled(rows.features, scaling, slice(None)) if scaling else rows.features
        return product(x, weight, total)
    graph, values = rows.values.graph, rows.values
    if scaling:
        # Folding a centre into the bias would lose the digits of values such as epoch seconds.
        if len(centred := np.flatnonzero(scaling.center)):
            x = _scaled(rows.columns(centred), scaling, centred)
            total = WeightProduct()(x, weight[centred], total)
        if isinstance(total, Value) and len(centred) == operation.width:
            return total
        if scaling.gain.any():
            values = _squashed(values, graph.gather(scaling.gain, rows.indices))
        values = values * graph.gather(scaling.scale * (scaling.center == 0), rows.indices)
    return (values.unsqueeze(1) @ graph.gather(weight, rows.indices)).op("Squeeze", [1]) + total


def _bins(
    operation: Bins,
    request: RequestValues,
    weight: Array,
    total: Value | Array,
    product: WeightProduct,
) -> Value:
    """A knot's input is 1 at the knot, and falls to 0 at the knot on either side, if any."""
    gaps = np.diff(operation.knots.astype(np.float64), append=0)
    gaps[operation.starts[1:] - 1] = np.inf
    slopes = np.minimum(1 / gaps, np.finfo(np.float32).max).astype(np.float32)
    owners = np.repeat(operation.features, np.diff(operation.starts))
    past = request.rows.columns(owners) - operation.knots
    heights = (past * -slopes).op("Min", past * np.roll(slopes, 1)) + 1.0
    return product(heights.op("Relu"), weight, total)


def _pool(
    operation: Pool,
    request: RequestValues,
    weight: Array,
    total: Value | Array,
    product: WeightProduct,
) -> Value:
    """Like the look-up of sparse rows, it stays in float32."""
    return WeightProduct()(pooled(operation, request), weight, total)


INPUTS: dict[type, Callable[[Any, RequestValues, Array, Value | Array, WeightProduct], Value]] = {
    Features: _features,
    Bins: _bins,
    Pool: _pool,
}
"""Each adds to `total` its block of inputs times its rows of the first layer's `weight`."""
