"""The whole forward pass in one call, a cache-sized chunk of rows at a time.

`links` gives each row's neighbours: `rows + 1` offsets into itself, then the node keys. A part of
a batch passes the batch's links and its own `first` row. It is empty when there are none.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from rkd.base.arrays import Array
from rkd.base.jit import compiled, helper

from . import plan as field
from .inputs import list_context, scale_dense, scale_listed
from .products import FEWEST_BATCH_ROWS, all_finite, batch_product, list_active, row_product
from .simd import floats_at, ints_at, longs_at

OK, NOT_FINITE, OVERFLOW, BAD_INDEX, BAD_OFFSETS, UNSORTED, OTHER_LAYOUT = range(7)
_CHUNK = 48
_PLAN_ROW = 8 * field.ROW_LENGTH


@helper
def _list_bytes(head: Any) -> int:
    return (4 * (max(head[field.FEATURES], head[field.WIDEST]) + 32) + 63) & -64  # type: ignore[no-any-return]


@helper
def _scales_whole_rows(head: Any) -> bool:
    return 4 * head[field.CENTRED_COUNT] > head[field.FEATURES]  # type: ignore[no-any-return]


@helper
def _scratch_bytes(plan: int, rows: int) -> int:
    """Four lists, two chunks of activations, and a chunk of scaled rows."""
    head = longs_at(plan)
    per_row = 8 * (head[field.WIDEST] + 16) + 4 * head[field.FEATURES] * _scales_whole_rows(head)
    size: int = 64 + 4 * _list_bytes(head) + min(rows, _CHUNK + FEWEST_BATCH_ROWS) * per_row
    return size


@helper
def _listed_row(plan: int, indices: int, values: int, count: int, lists: int, out: int) -> None:
    """The first layer for one row's raw non-zeros."""
    head, layer = longs_at(plan), longs_at(plan + _PLAN_ROW)
    if head[field.SCALE]:
        listed, scaled = lists + 2 * _list_bytes(head), lists + 3 * _list_bytes(head)
        count = scale_listed(head, indices, values, count, listed, scaled)
        indices, values = listed, scaled
    row_product(layer, indices, values, count, layer[field.BIAS], out)


@helper
def _first_sparse(plan: int, csr: Any, rows: int, lists: int, out: int, out_stride: int) -> int:
    indptr, indices, values, stored = csr
    head, offsets = longs_at(plan), ints_at(indptr)
    for row in range(rows):
        start, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if not 0 <= start <= stop <= stored:
            return BAD_OFFSETS
        if head[field.SCALE]:  # scaling is not additive, so repeated columns must be merged first
            columns = ints_at(indices)
            for position in range(start + 1, stop):
                if columns[position] <= columns[position - 1]:
                    return UNSORTED
    start, stop, columns, outside = offsets[0], offsets[rows], ints_at(indices), False
    features = np.uint32(head[field.FEATURES])
    for position in range(start, stop):
        outside |= bool(np.uint32(columns[position]) >= features)
    if outside:
        return BAD_INDEX
    if not all_finite(values + 4 * start, stop - start):
        return NOT_FINITE
    for row in range(rows):
        skip, count = 4 * offsets[row], offsets[row + 1] - offsets[row]
        _listed_row(plan, indices + skip, values + skip, count, lists, out + row * out_stride)
    return OK


@helper
def _layer(
    plan: int, number: int, source: Any, rows: int, lists: int, out: int, out_stride: int
) -> int:
    """Row by row while rows are sparse; from the first dense one on, as a batch."""
    x, stride, unscaled = source
    head, layer = longs_at(plan), longs_at(plan + number * _PLAN_ROW)
    inputs, values, hidden = layer[field.INPUTS], lists + _list_bytes(head), number > 1
    for row in range(rows):
        here, target = x + row * stride, out + row * out_stride
        count = list_active(here, inputs, hidden, head[field.POSITIONS], lists, values)
        if count >= layer[field.DENSE_FROM] and rows - row >= FEWEST_BATCH_ROWS and not unscaled:
            if hidden:
                units = floats_at(here)
                for unit in range((rows - row) * stride // 4):
                    units[unit] *= np.float32(
                        units[unit] > 0
                    )  # a branch would become a slow masked store
            elif not all_finite(here, (rows - row) * inputs):
                return NOT_FINITE
            batch_product(layer, here, stride, rows - row, target, out_stride)
            break
        if not hidden and not all_finite(values, count):
            return NOT_FINITE
        if unscaled:
            _listed_row(plan, lists, values, count, lists, target)
        else:
            row_product(layer, lists, values, count, layer[field.BIAS], target)
    return OK


@helper
def _forward(
    plan: int, x: int, csr: Any, links: int, first: int, total: int, scratch: int, out: int
) -> int:
    """`x` is the dense rows' address, or 0 if `csr` has them."""
    head = longs_at(plan)
    features, classes = head[field.FEATURES], head[field.CLASSES]
    lists, stride = (scratch + 63) & -64, 4 * (head[field.WIDEST] + 16)
    buffer_bytes = min(total, _CHUNK + FEWEST_BATCH_ROWS) * stride
    start = 0
    while start < total:
        rows = total - start if total - start <= _CHUNK + FEWEST_BATCH_ROWS else _CHUNK
        current = lists + 4 * _list_bytes(head)
        spare, raw, unscaled = current + buffer_bytes, x + 4 * features * start, head[field.SCALE]
        if x and _scales_whole_rows(head):
            for row in range(rows):
                skip = 4 * features * row
                scale_dense(head, raw + skip, spare + buffer_bytes + skip)
            raw, unscaled = spare + buffer_bytes, 0
        for number in range(1, head[field.LAYERS] + 1):
            if number == 1 and not x:
                part = (csr[0] + 4 * start, csr[1], csr[2], csr[3])
                status: int = _first_sparse(plan, part, rows, lists, current, stride)
            else:
                source = (raw, 4 * features, unscaled) if number == 1 else (spare, stride, 0)
                status = _layer(plan, number, source, rows, lists, current, stride)
            if status != OK:
                return status
            if number == 1 and links:
                offsets, values = longs_at(links + 8 * (first + start)), lists + _list_bytes(head)
                for row in range(rows):
                    keys, count = links + 8 * offsets[row], offsets[row + 1] - offsets[row]
                    count, target = (
                        list_context(head, keys, count, lists, values),
                        current + row * stride,
                    )
                    row_product(longs_at(plan + _PLAN_ROW), lists, values, count, target, target)
            current, spare = spare, current
        for row in range(rows):
            padded, logits = (
                floats_at(spare + row * stride),
                floats_at(out + 4 * classes * (start + row)),
            )
            for column in range(classes):
                logits[column] = padded[column]
        start += rows
    return OK if all_finite(out, total * classes) else OVERFLOW


@helper
def _address(array: Array) -> int:
    return np.int64(array.ctypes.data) if array.size else 0  # type: ignore[return-value]


@compiled
def _dense(plan: int, x: Array, links: Array, first: int, out: Array) -> int:
    rows, features = x.shape
    if features != longs_at(plan)[field.FEATURES] or (x.size > rows and x.strides[1] != 4):
        return OTHER_LAYOUT
    if rows > 1 and x.strides[0] != 4 * features:
        return OTHER_LAYOUT
    scratch, zero = np.empty(_scratch_bytes(plan, rows), np.uint8), np.int64(0)
    csr = (zero, zero, zero, zero)
    status: int = _forward(
        plan, _address(x), csr, _address(links), first, rows, _address(scratch), _address(out)
    )
    scratch[0] = 0  # Numba frees an array after its last mention
    return status


@compiled
def _sparse(
    plan: int, indptr: Array, indices: Array, values: Array, links: Array, first: int, out: Array
) -> int:
    rows = len(out)
    if len(indptr) != rows + 1:
        return BAD_OFFSETS
    for stride, size in (
        (indptr.strides[0], len(indptr)),
        (indices.strides[0], len(indices)),
        (values.strides[0], len(values)),
    ):
        if size > 1 and stride != 4:
            return OTHER_LAYOUT
    scratch = np.empty(_scratch_bytes(plan, rows), np.uint8)
    csr = (_address(indptr), _address(indices), _address(values), min(len(indices), len(values)))
    status: int = _forward(
        plan, np.int64(0), csr, _address(links), first, rows, _address(scratch), _address(out)
    )
    scratch[0] = 0
    return status


_TAIL = types.int64[::1], types.int64, types.float32[:, ::1]


# These skip Numba's dispatch on argument types, so callers must check each array's dtype and rank.
@cache
def dense_entry() -> Any:
    return _dense.compile((types.int64, types.float32[:, :], *_TAIL))


@cache
def sparse_entry() -> Any:
    return _sparse.compile((types.int64, types.int32[:], types.int32[:], types.float32[:], *_TAIL))
