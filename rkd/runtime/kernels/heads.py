"""The heads: from one row's logits to its probabilities or prediction, and its label."""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from ..layout import LANES
from .addresses import bytes_at, doubles_at, floats_at, longs_at, part
from .build import separate
from .vectors import (
    exp_of_negative,
    filled,
    first_lanes,
    largest,
    load,
    maximum,
    store,
    store_some,
    total,
    where_less,
)


@helper
def _softmax(logits: int, width: int) -> None:
    top, summed = filled(-np.inf), filled(0)
    for column in range(0, width, LANES):
        top = maximum(top, first_lanes(width - column, load(logits + 4 * column), -np.inf))
    top = largest(top)
    for column in range(0, width, LANES):
        below = first_lanes(width - column, load(logits + 4 * column) - top, -np.inf)
        shares = exp_of_negative(below)
        store(logits + 4 * column, shares)
        summed = summed + shares
    summed = total(summed)
    for column in range(0, width, LANES):
        store(logits + 4 * column, load(logits + 4 * column) / summed)


@helper
def _sigmoid(logits: int, width: int) -> None:
    for column in range(0, width, LANES):
        value = load(logits + 4 * column)
        odds = exp_of_negative(where_less(value, 0, value, 0 - value))
        store(logits + 4 * column, where_less(value, 0, odds, 1) / (odds + 1))


@helper
def _write(out: int, row: int, values: int, width: int) -> None:
    for column in range(0, width if out else 0, LANES):
        store_some(out + 4 * (row * width + column), width - column, load(values + 4 * column))


@separate
def write_answers(plan: Any, request: Any, row: int, logits: int) -> None:
    """`logits` is padded to whole vectors, and is overwritten."""
    width = plan.width
    values = floats_at(logits)
    thresholds = floats_at(part(plan, plan.thresholds))
    _write(request.logits, row, logits, width)
    if plan.head == layout.REGRESSION:
        if request.outputs:
            doubles_at(request.outputs)[row] = plan.center + plan.scale * values[0]
        return
    if request.labels and plan.head == layout.LIKELIEST:
        best = 0
        for column in range(1, width):
            best = column if values[column] > values[best] else best
        longs_at(request.labels)[row] = best
    if not request.outputs and (plan.head == layout.LIKELIEST or not request.labels):
        return
    if plan.head == layout.MULTILABEL:
        _sigmoid(logits, width)
        for column in range(width if request.labels else 0):
            bytes_at(request.labels)[row * width + column] = values[column] >= thresholds[column]
    else:
        _softmax(logits, width)
    if request.labels and plan.head == layout.THRESHOLD:
        flagged = values[plan.positive] >= thresholds[0]
        longs_at(request.labels)[row] = plan.positive if flagged else 1 - plan.positive
    _write(request.outputs, row, logits, width)
