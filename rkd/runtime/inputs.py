"""What happens to a row before the first layer: scaling, and the neighbours' mean vector.

`head` points at the plan's first row.
"""

import math
from typing import Any

import numpy as np

from rkd.base.jit import helper

from . import plan as field
from .simd import floats_at, ints_at, longs_at


@helper
def _squash(value: float, gain: float) -> Any:
    return np.float32(math.copysign(math.log1p(abs(np.float64(value)) * gain), value))


@helper
def scale_dense(head: Any, x: int, out: int) -> None:
    row, scaled = floats_at(x), floats_at(out)
    center, scale = floats_at(head[field.CENTER]), floats_at(head[field.SCALE])
    for column in range(head[field.FEATURES]):
        scaled[column] = (row[column] - center[column]) * scale[column]
    gain, logged = floats_at(head[field.GAIN]), ints_at(head[field.LOGGED])
    for position in range(head[field.LOGGED_COUNT]):
        column = logged[position]
        scaled[column] = (_squash(row[column], gain[column]) - center[column]) * scale[column]


@helper
def scale_listed(
    head: Any, indices: int, values: int, count: int, out: int, out_values: int
) -> int:
    """Scale a row's non-zeros, adding the centred columns, which are non-zero even when absent."""
    columns, raw, listed, scaled = (
        ints_at(indices),
        floats_at(values),
        ints_at(out),
        floats_at(out_values),
    )
    centred, slots = ints_at(head[field.CENTRED]), ints_at(head[field.SLOTS])
    found: int = head[field.CENTRED_COUNT]
    for position in range(found):
        listed[position], scaled[position] = centred[position], 0
    for position in range(count):
        slot = np.int64(slots[columns[position]])
        if slot < 0:
            slot = np.int64(found)
            found += 1
        listed[slot], scaled[slot] = columns[position], raw[position]
    gain, center = floats_at(head[field.GAIN]), floats_at(head[field.CENTER])
    scale = floats_at(head[field.SCALE])
    for position in range(found):
        column, value = listed[position], scaled[position]
        if gain[column] > 0:
            value = _squash(value, gain[column])
        scaled[position] = (value - center[column]) * scale[column]
    return found


@helper
def list_context(head: Any, neighbors: int, count: int, indices: int, values: int) -> int:
    """List the mean of the known neighbours' vectors as the inputs that follow the features."""
    keys, wanted, starts = (
        longs_at(head[field.KEYS]),
        longs_at(neighbors),
        ints_at(head[field.STARTS]),
    )
    listed, mean, known = ints_at(indices), floats_at(values), 0
    width: int = head[field.VECTOR_WIDTH]
    for column in range(width):
        listed[column], mean[column] = head[field.FEATURES] + column, 0
    for position in range(count):
        key = wanted[position]
        bucket = np.int64(np.uint64(key) % np.uint64(head[field.BUCKETS]))
        for node in range(starts[bucket], starts[bucket + 1]):
            if keys[node] == key:
                vector = floats_at(head[field.VECTORS] + 4 * width * node)
                for column in range(width):
                    mean[column] += vector[column]
                known += 1
    for column in range(width):
        mean[column] /= np.float32(max(known, 1))
    return width if known else 0
