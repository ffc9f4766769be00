"""Each column's and relation's contribution to a row's score, as `rkd.student.explain` defines it.

A *slope* is how much the score moves with one unit's value, between the baseline and the row.
"""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from ..layout import LANES
from .addresses import (
    clear,
    copy,
    doubles_at,
    floats_at,
    free,
    ints_at,
    layer_at,
    longs_at,
    malloc,
    part,
    record_at,
    stack_words,
)
from .build import separate
from .inputs import list_bins, scale_row, sparse_row
from .products import hidden_layer
from .sorting import order_by_time
from .tiles import PANEL
from .vectors import VECTOR_BYTES, filled, load, lower_halves, store_some, total, upper_halves
from .workspace import WORKSPACE_WORDS, pool_at, workspace_at

reasons_at, explainer_at = record_at(layout.REASONS), record_at(layout.EXPLAINER)
_sources_at = record_at(layout.SOURCES)
_scaling_at, _bins_at = record_at(layout.SCALING), record_at(layout.BINS)
_LAYER_BYTES = layout.LAYER.itemsize
_SCRATCH = layout.record("parts order sums slopes earlier raw inputs")
"""`sums` has each layer's outputs before the next ReLU, and `earlier` takes turns with `slopes`."""
_scratch_at, _SCRATCH_WORDS = record_at(_SCRATCH), _SCRATCH.itemsize // 8


@separate
def _slope_of_input(layer: Any, number: int, slopes: int) -> float:
    """From the slopes of the layer's outputs."""
    size = 2 if layer.halved else 4
    weights = part(layer, layer.rows) + number * layer.outputs * size
    first, second = filled(0), filled(0)
    for column in range(0, layer.outputs, PANEL):
        left = right = load(weights + column * size)
        if layer.halved:
            left, right = lower_halves(left), upper_halves(right)
        else:
            right = load(weights + column * size + VECTOR_BYTES)
        first = first + left * load(slopes + 4 * column)
        second = second + right * load(slopes + 4 * (column + LANES))
    result = stack_words(1)
    store_some(result, 1, total(first + second))
    return float(floats_at(result)[0])


@helper
def _read_out(explainer: Any, place: int, logits: int, width: int, slopes: int) -> None:
    """The logits' slopes. A `place` of -1 means the largest logit."""
    if place < 0:
        place = 0
        for column in range(width):
            place = column if floats_at(logits)[column] > floats_at(logits)[place] else place
    for column in range(width):
        floats_at(slopes)[column] = explainer.chosen if column == place else explainer.others


@separate
def _find_slopes(work: Any, plan: Any, explainer: Any, own: Any, first: int, place: int) -> None:
    """From the first layer's sums at `first`, leave their slopes in `own.slopes`."""
    size, last = work.stride, plan.layer_count - 1
    copy(own.sums, first, 4 * plan.widest)
    for number in range(last):
        work.current, work.spare = own.sums + number * size, own.sums + (number + 1) * size
        hidden_layer(work, layer_at(part(plan, plan.layers) + (number + 1) * _LAYER_BYTES), 1)
    clear(own.slopes, size)
    _read_out(explainer, place, own.sums + last * size, plan.width, own.slopes)
    for number in range(last - 1, -1, -1):
        layer = layer_at(part(plan, plan.layers) + (number + 1) * _LAYER_BYTES)
        sums = floats_at(own.sums + number * size)
        base = floats_at(part(explainer, explainer.sums) + 4 * number * explainer.widest)
        clear(own.earlier, size)
        for unit in range(layer.inputs):
            low, high = min(sums[unit], base[unit]), max(sums[unit], base[unit])
            if high > 0:
                passed = high / (high - low) if low < 0 else 1.0
                floats_at(own.earlier)[unit] = passed * _slope_of_input(layer, unit, own.slopes)
        own.slopes, own.earlier = own.earlier, own.slopes


@separate
def _credit(own: Any, sources_address: int, layer_address: int, inputs: int) -> None:
    """Add what one block of the first layer's inputs contributes to `own.parts`."""
    sources, layer = _sources_at(sources_address), layer_at(layer_address)
    baseline = floats_at(part(sources, sources.baseline))
    owners, parts = ints_at(part(sources, sources.owners)), doubles_at(own.parts)
    for number in range(layer.inputs):
        change = np.float64(floats_at(inputs)[number]) - baseline[number]
        if change:
            parts[owners[number]] += change * _slope_of_input(layer, number, own.slopes)


@separate
def _credit_features(work: Any, plan: Any, request: Any, own: Any, row: int) -> None:
    explainer, raw = explainer_at(reasons_at(request.reasons).explainer), own.raw
    if request.features:
        raw = request.features + 4 * row * plan.features
    else:
        _, indices, values, count = sparse_row(request, plan.features, row)
        clear(raw, 4 * plan.features)
        for position in range(count):
            floats_at(raw)[ints_at(indices)[position]] += floats_at(values)[position]
    scaling, scaled = _scaling_at(part(plan, plan.scaling)), raw
    if plan.scaling:
        scaled = own.inputs
        scale_row(scaling, plan.features, raw, scaled)
    _credit(own, part(explainer, explainer.features), part(plan, plan.layers), scaled)
    if not plan.bins:
        return
    if plan.preparation == layout.NONZEROS:  # the bins find their features among the fixed ones
        fixed = ints_at(part(scaling, scaling.fixed))
        for place in range(scaling.fixed_count):
            floats_at(own.inputs)[place] = floats_at(raw)[fixed[place]]
        raw = own.inputs
    bins = _bins_at(part(plan, plan.bins))
    list_bins(work, bins, raw)
    clear(own.inputs, 4 * layer_at(part(bins, bins.layer)).inputs)
    for position in range(2 * bins.count):
        floats_at(own.inputs)[ints_at(work.indices)[position]] = floats_at(work.values)[position]
    _credit(own, part(explainer, explainer.bins), part(bins, bins.layer), own.inputs)


@helper
def _write(reasons: Any, own: Any, names: int, row: int) -> None:
    if not reasons.count:
        copy(reasons.contributions + 8 * row * names, own.parts, 8 * names)
        return
    parts = doubles_at(own.parts)
    for name in range(names):  # the sort puts the least first
        parts[name] = -parts[name]
    order_by_time(own.parts, 8, names, own.order)
    for rank in range(reasons.count):
        name = longs_at(reasons.places)[row * reasons.count + rank] = longs_at(own.order)[rank]
        doubles_at(reasons.contributions)[row * reasons.count + rank] = -parts[name]


@separate
def explain_rows(chunk: Any, plan: Any, request: Any, start: int, rows: int) -> int:
    """For rows `start` onwards, whose first layer's sums the workspace `chunk` holds."""
    reasons, own = reasons_at(request.reasons), _scratch_at(stack_words(_SCRATCH_WORDS))
    explainer, work = explainer_at(reasons.explainer), workspace_at(stack_words(WORKSPACE_WORDS))
    copy(part(work, 0), part(chunk, 0), 8 * WORKSPACE_WORDS)
    names, size, listed = explainer.count, work.stride, 4 * plan.longest_list + VECTOR_BYTES
    own.parts = malloc(3 * 8 * names + (plan.layer_count + 2) * size + 2 * listed)
    if not own.parts:
        return layout.NO_MEMORY
    own.order = own.parts + 8 * names
    own.sums = own.order + 2 * 8 * names
    own.slopes = own.sums + plan.layer_count * size
    own.earlier = own.slopes + size
    own.raw = own.earlier + size
    own.inputs = own.raw + listed
    for row in range(start, start + rows):
        target = ints_at(reasons.targets)[row] if reasons.targets else -1
        place = explainer.place if target < 0 else target
        _find_slopes(work, plan, explainer, own, chunk.current + (row - start) * size, place)
        clear(own.parts, 8 * names)
        _credit_features(work, plan, request, own, row)
        heard = part(explainer, explainer.heard)
        if plan.pool:
            pool = pool_at(part(plan, plan.pool))
            width = 4 * pool.relations * pool.relation_width
            inputs = work.pooled + (row - start) * width
            if not request.keys | request.links:  # nothing was pooled
                clear(inputs, width)
            _credit(own, heard, part(pool, pool.layer), inputs)
        if plan.rules:
            layer = part(plan, plan.recall_layer)
            _credit(own, heard, layer, request.recalled + 4 * row * layer_at(layer).inputs)
        _write(reasons, own, names, row)
    free(own.parts)
    return layout.OK
