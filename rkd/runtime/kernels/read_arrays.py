"""A request's features and keys, from NumPy arrays. Each function gives a status."""

from typing import Any

from .. import layout
from .addresses import doubles_at, floats_at, layer_at, longs_at, part, plan_at, request_at
from .build import separate
from .cpython import array_at, contiguous, handle_at, take, tuple_item


@separate
def read_dense(call: Any, x: int) -> int:
    """One row or many, of float32 or float64. C-ordered float32 is used in place."""
    handle, request, array = handle_at(call.handle), request_at(call.request), array_at(x)
    width, last = plan_at(handle.plan).features, array.ndim - 1
    if not 0 <= last <= 1 or longs_at(array.shape)[last] != width:
        return layout.OTHER_ROWS
    request.rows = longs_at(array.shape)[0] if last else 1
    if contiguous(handle, x, handle.float32, 4, array.ndim) >= 0:
        request.features = array.data
        return layout.OK
    step, double = longs_at(array.strides)[last], array.dtype == handle.float64
    if not double and array.dtype != handle.float32:
        return layout.OTHER_ROWS
    request.features = take(call, 4 * request.rows * width)
    if not request.features:
        return layout.NO_MEMORY
    for row in range(request.rows):
        source = array.data + row * longs_at(array.strides)[0]
        target = floats_at(request.features + 4 * row * width)
        if double and step == 8:  # apart from the general case, so that it is vectorised
            for column in range(width):
                target[column] = doubles_at(source)[column]
        else:
            for column in range(width):
                here = source + column * step
                target[column] = doubles_at(here)[0] if double else floats_at(here)[0]
    return layout.OK


@separate
def read_sparse(call: Any, values: int, indices: int, indptr: int) -> int:
    """CSR's three arrays, or with an `indptr` of None two padded `[rows, K]` arrays."""
    handle, request = handle_at(call.handle), request_at(call.request)
    ndim = 2 if indptr == handle.none else 1
    request.stored = min(
        contiguous(handle, values, handle.float32, 4, ndim),
        contiguous(handle, indices, handle.int32, 4, ndim),
    )
    if request.stored < 0:
        return layout.OTHER_ROWS
    request.indices, request.values = array_at(indices).data, array_at(values).data
    if ndim == 2:
        shape, other = longs_at(array_at(values).shape), longs_at(array_at(indices).shape)
        request.rows, request.sparse_width = shape[0], shape[1]
        return layout.OK if shape[0] == other[0] and shape[1] == other[1] else layout.BAD_OFFSETS
    request.rows = contiguous(handle, indptr, handle.int32, 4, 1) - 1
    if request.rows < 0:
        return layout.OTHER_ROWS
    request.indptr = array_at(indptr).data
    return layout.OK


@separate
def read_recalled(call: Any, recalled: int) -> int:
    """float32 `[rows, inputs]`, for rows of features."""
    handle, request = handle_at(call.handle), request_at(call.request)
    plan = plan_at(handle.plan)
    size = request.rows * layer_at(part(plan, plan.recall_layer)).inputs
    if request.cells or contiguous(handle, recalled, handle.float32, 4, 2) != size:
        return layout.OTHER_NEIGHBORS
    request.recalled = array_at(recalled).data
    return layout.OK


@separate
def read_keys(call: Any, parts: int) -> int:
    """From a `cpu.Keys`."""
    handle, request = handle_at(call.handle), request_at(call.request)
    keys, relations = tuple_item(parts, 0), tuple_item(parts, 1)
    weights, offsets = tuple_item(parts, 2), tuple_item(parts, 3)
    ndim = 2 if offsets == handle.none else 1
    request.listed = contiguous(handle, keys, handle.int64, 8, ndim)
    if request.listed < 0:
        return layout.BAD_NEIGHBORS
    request.keys, fits = array_at(keys).data, True
    if relations != handle.none:
        fits &= contiguous(handle, relations, handle.int32, 4, ndim) == request.listed
        request.relations = array_at(relations).data if fits else 0
    if weights != handle.none:
        fits &= contiguous(handle, weights, handle.float32, 4, ndim) == request.listed
        request.weights = array_at(weights).data if fits else 0
    if ndim == 2:
        fits &= longs_at(array_at(keys).shape)[0] == request.rows
        request.neighbor_width = longs_at(array_at(keys).shape)[1]
    else:
        fits &= contiguous(handle, offsets, handle.int64, 8, 1) == request.rows + 1
        request.offsets = array_at(offsets).data if fits else 0
    return layout.OK if fits else layout.BAD_NEIGHBORS
