"""The first layer over a chunk's own features: the operations `Features` and `Bins`."""

import math
from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from ..layout import LANES
from .addresses import clear, floats_at, ints_at, layer_at, part, record_at
from .build import separate
from .products import input_layer, list_nonzero, row_product
from .vectors import all_finite, count_at_most, load, load_some, log1p, maximum, store, where_less

_scaling_at, _bins_at = record_at(layout.SCALING), record_at(layout.BINS)
_HUGE = 2.0**100
_LOG_HUGE = math.log(_HUGE)


@separate
def scale_row(scaling: Any, count: int, x: int, out: int) -> None:
    for done in range(0, 4 * count, 4 * LANES):
        value = load_some(x + done, count - done // 4, 0)
        if scaling.logged:
            gain, size = load(part(scaling, scaling.gain) + done), maximum(value, 0 - value)
            # A product that would overflow is taken in units of _HUGE.
            product = size * gain
            squashed = log1p(where_less(product, _HUGE**1.25, product, size * (1 / _HUGE) * gain))
            squashed = squashed + where_less(product, _HUGE**1.25, 0, _LOG_HUGE)
            value = where_less(0, gain, where_less(value, 0, 0 - squashed, squashed), value)
        centred = value - load(part(scaling, scaling.center) + done)
        store(out + done, centred * load(part(scaling, scaling.scale) + done))


@separate
def list_bins(work: Any, bins: Any, raw: int) -> None:
    """The two knots around each binned feature, with their shares."""
    places, starts = ints_at(part(bins, bins.places)), ints_at(part(bins, bins.starts))
    knots, listed, shares = part(bins, bins.knots), ints_at(work.indices), floats_at(work.values)
    for n in range(bins.count):
        value, below, last = floats_at(raw)[places[n]], np.int64(starts[n]), starts[n + 1] - 1
        for inner in range(starts[n] + 1, last, LANES):
            below += count_at_most(load_some(knots + 4 * inner, last - inner, np.inf), value)
        low, high = np.float64(floats_at(knots)[below]), floats_at(knots)[below + 1]
        share = min(max((value - low) / (high - low), 0.0), 1.0)
        listed[2 * n], listed[2 * n + 1] = below, below + 1
        shares[2 * n], shares[2 * n + 1] = 1 - share, share


@helper
def _merge_row(work: Any, scaling: Any, indices: int, values: int, count: int) -> int:
    """List each feature once, the fixed ones first, because scaling is not additive."""
    given, listed, merged = ints_at(indices), ints_at(work.columns), floats_at(work.scaled)
    fixed, slots = ints_at(part(scaling, scaling.fixed)), ints_at(part(scaling, scaling.slots))
    places = ints_at(work.places)
    found: int = scaling.fixed_count
    for place in range(found):
        listed[place], merged[place] = fixed[place], 0
    for position in range(count):
        places[given[position]] = slots[given[position]]
    for position in range(count):
        column = given[position]
        if places[column] < 0:
            places[column], listed[found], merged[found] = found, column, 0
            found += 1
        merged[places[column]] += floats_at(values)[position]
    return found


@helper
def _scale_listed(work: Any, scaling: Any, count: int) -> None:
    gain, center = floats_at(part(scaling, scaling.gain)), floats_at(part(scaling, scaling.center))
    scale, values = floats_at(part(scaling, scaling.scale)), floats_at(work.scaled)
    for place in range(count):
        column, value = ints_at(work.columns)[place], values[place]
        if gain[column] > 0:
            squashed = math.log1p(abs(np.float64(value)) * gain[column])
            value = np.float32(math.copysign(squashed, value))
        values[place] = (value - center[column]) * scale[column]


@helper
def sparse_row(request: Any, features: int, row: int) -> tuple[int, int, int, int]:
    """A status, and the row's indices, values and their number."""
    start, stop = row * request.sparse_width, (row + 1) * request.sparse_width
    if request.indptr:
        start, stop = ints_at(request.indptr)[row], ints_at(request.indptr)[row + 1]
        if not 0 <= start <= stop <= request.stored:
            return layout.BAD_OFFSETS, 0, 0, 0
    else:
        while stop > start and floats_at(request.values)[stop - 1] == 0:
            stop -= 1
    indices, values, outside = request.indices + 4 * start, request.values + 4 * start, False
    for position in range(stop - start):
        outside |= bool(np.uint32(ints_at(indices)[position]) >= np.uint32(features))
    return layout.BAD_INDEX if outside else layout.OK, indices, values, stop - start


@separate
def first_layer(work: Any, plan: Any, request: Any, start: int, rows: int) -> int:
    """Leave the layer's sums for rows `start` onwards in `work.current`, and give a status."""
    layer, features = layer_at(part(plan, plan.layers)), plan.features
    scaling, bins = _scaling_at(part(plan, plan.scaling)), _bins_at(part(plan, plan.bins))
    whole, stride = plan.preparation == layout.WHOLE_ROWS, 4 * features
    x = request.features + start * stride if request.features else work.raw
    by_row = plan.preparation == layout.NONZEROS or not request.features
    for row in range(rows if by_row else 0):
        out, begun = work.current + row * work.stride, part(layer, layer.bias)
        if request.features:
            indices, values = work.indices, work.values
            count = list_nonzero(work, x + row * stride, features)
        else:
            status, indices, values, count = sparse_row(request, features, start + row)
            if status:
                return status
        if whole:
            clear(x + row * stride, stride)
            dense = floats_at(x + row * stride)
            for position in range(count):
                dense[ints_at(indices)[position]] += floats_at(values)[position]
            continue
        if plan.scaling:
            count = _merge_row(work, scaling, indices, values, count)
            indices, values = work.columns, work.scaled
        if not all_finite(values, count):
            return layout.NOT_FINITE
        if plan.bins:
            list_bins(work, bins, values)
            weights = layer_at(part(bins, bins.layer))
            row_product(weights, work.indices, work.values, 2 * bins.count, begun, out)
            begun = out
        if plan.scaling:
            _scale_listed(work, scaling, count)
        row_product(layer, indices, values, count, begun, out)
    if by_row and not whole:
        return layout.OK
    if whole:
        if not all_finite(x, rows * features):
            return layout.NOT_FINITE
        for row in range(rows):
            scale_row(scaling, features, x + row * stride, work.inputs + row * stride)
    if not input_layer(work, layer, work.inputs if whole else x, rows):
        return layout.NOT_FINITE
    for row in range(rows if plan.bins else 0):
        list_bins(work, bins, x + row * stride)
        out, weights = work.current + row * work.stride, layer_at(part(bins, bins.layer))
        row_product(weights, work.indices, work.values, 2 * bins.count, out, out)
    return layout.OK
