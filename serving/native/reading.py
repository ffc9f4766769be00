"""A Triton request as the kernels' `layout.REQUEST`. Nothing that the caller sent is trusted.

Each function returns a Triton error, or 0. `pool` owns all that they allocate.
"""

from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import (
    cell_at,
    clear,
    copy,
    doubles_at,
    ints_at,
    longs_at,
    part,
    record_at,
    stack_words,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.keys import QUEUE_WORDS, flush, queue_node_key
from rkd.runtime.schema import GAPS_ABOVE

from ..request_rules import NEIGHBORS, ONE_FORM
from . import c_api as c
from . import records
from .c_api import c_string
from .constants import GPU_MEMORY
from .records import FEATURES, FIRST_COLUMN, IDS, INDICES, KEYS, RELATIONS, ROW_ID, VALUES, WEIGHTS

_input_at, _tensor_at = record_at(records.INPUT), record_at(records.TENSOR)
_INPUT_BYTES, _TENSOR_BYTES = records.INPUT.itemsize, records.TENSOR.itemsize
_CELL_BYTES, _LENGTH_BYTES = layout.CELL.itemsize, 4
_LARGEST_SIDE = 1 << 30
"""Of a tensor, which keeps every product of sizes within 63 bits."""


@helper
def input_of(model: Any, slot: int) -> Any:
    return _input_at(part(model, model.inputs) + slot * _INPUT_BYTES)


@helper
def tensor_of(tensors: int, slot: int) -> Any:
    return _tensor_at(tensors + slot * _TENSOR_BYTES)


@helper
def _copy_buffers(given: int, count: int, tensor: Any, misshapen: int) -> int:
    """A copy is aligned and whole, and a client's shared memory cannot change under the checks."""
    done = 0
    for number in range(count):
        data, size, memory, device = stack_words(1), stack_words(1), stack_words(1), stack_words(1)
        error = c.input_buffer(given, number, data, size, memory, device)
        if error:
            return int(error)
        if longs_at(memory)[0] == GPU_MEMORY:
            return c.refusal(c_string("The inputs must be in host memory."))
        if not 0 <= longs_at(size)[0] <= tensor.size - done:
            return c.refusal(misshapen)
        copy(tensor.data + done, longs_at(data)[0], longs_at(size)[0])
        done += longs_at(size)[0]
    return 0 if done == tensor.size else c.refusal(misshapen)


@helper
def _read_tensor(given: int, spec: Any, tensor: Any, work: Any, pool: int) -> int:
    out, misshapen = stack_words(5), part(spec, spec.misshapen)
    error = c.input_properties(given, 0, out, out + 8, out + 16, out + 24, out + 32)
    if error:
        return int(error)
    found = longs_at(out)
    datatype = found[0]
    shape = longs_at(found[1])
    rank = found[2]
    size = found[3]
    buffers = found[4]
    if datatype != spec.datatype or rank != 2:
        return c.refusal(misshapen)
    rows, width = shape[0], shape[1]
    if not (0 < rows < _LARGEST_SIDE and 0 <= width < _LARGEST_SIDE):
        return c.refusal(misshapen)
    if (work.rows and rows != work.rows) or (spec.width >= 0 and width != spec.width):
        return c.refusal(misshapen)
    least = rows * width * (spec.item_size or _LENGTH_BYTES)
    if size < least or (spec.item_size and size != least):
        return c.refusal(misshapen)
    work.rows, tensor.width, tensor.size, tensor.data = rows, width, size, c.allocate(pool, size)
    return _copy_buffers(given, buffers, tensor, misshapen) if tensor.data else c.out_of_memory()


@separate
def _read_tensors(model: Any, request: int, tensors: int, work: Any, pool: int) -> int:
    count, given = stack_words(1), stack_words(1)
    error = c.request_input_count(request, count)
    if error:
        return int(error)
    unread = longs_at(count)[0]
    # Asking for an absent input costs an error, so the likeliest are first, and the reasons' last.
    first, own = ROW_ID - FEATURES if model.memory else 0, FIRST_COLUMN + model.column_count
    for turn in range(model.input_count):
        slot = FEATURES + (first + turn) % (own - FEATURES)
        if turn >= own - FEATURES:  # those of the tables of events, and then round to the start
            slot = (turn + FEATURES) % model.input_count
        spec = input_of(model, slot)
        if not unread or not spec.name:
            continue
        absent = c.request_input(request, part(spec, spec.name), given)
        if absent:
            c.discard(absent)
            continue
        error = _read_tensor(longs_at(given)[0], spec, tensor_of(tensors, slot), work, pool)
        if error:
            return int(error)
        unread -= 1
    return c.refusal(c_string("The request has an input that this version lacks.")) if unread else 0


@helper
def split_texts(tensor: Any, count: int, cells: int, stride: int) -> bool:
    """Point `count` cells, `stride` bytes apart, at the texts; false unless they fill it."""
    done = 0
    for number in range(count):
        if tensor.size - done < _LENGTH_BYTES:
            return False
        cell = cell_at(cells + number * stride)
        cell.size = np.int64(ints_at(tensor.data + done)[0])
        cell.value = tensor.data + done + _LENGTH_BYTES
        done += _LENGTH_BYTES + cell.size
        if cell.size < 0 or done > tensor.size:
            return False
    return bool(done == tensor.size)


@helper
def _gaps_to_nan(tensor: Any, count: int) -> None:
    numbers = doubles_at(tensor.data)
    for place in range(count):
        if GAPS_ABOVE < numbers[place] < np.inf:
            numbers[place] = np.nan


@separate
def read_columns(
    model: Any, tensors: int, first: int, count: int, work: Any, pool: int, optional: bool
) -> int:
    """So many inputs from the `first`. If they are `optional`, one not sent is all gaps."""
    for slot in range(first, first + count):
        spec = input_of(model, slot)
        if not tensor_of(tensors, slot).data and not optional:
            return c.refusal(part(spec, spec.missing))
    stride = count * _CELL_BYTES
    work.cells = c.allocate(pool, work.rows * stride)
    if not work.cells:
        return c.out_of_memory()
    for column in range(count):
        spec, tensor = input_of(model, first + column), tensor_of(tensors, first + column)
        cells = work.cells + column * _CELL_BYTES
        if not tensor.data:
            for row in range(work.rows):
                cell = cell_at(cells + row * stride)
                cell.size, cell.number = layout.NUMBER, np.nan
            continue
        if spec.item_size:
            _gaps_to_nan(tensor, work.rows * tensor.width)
        elif not split_texts(tensor, work.rows, cells, stride):
            return c.refusal(part(spec, spec.misshapen))
        for row in range(work.rows if spec.item_size else 0):
            cell, numbers = cell_at(cells + row * stride), tensor.data + 8 * row * tensor.width
            if spec.vector:
                cell.size, cell.value = layout.DOUBLES - tensor.width, numbers
            else:
                cell.size, cell.value = layout.NUMBER, longs_at(numbers)[0]
    return 0


@separate
def _read_rows(model: Any, tensors: int, work: Any, pool: int) -> int:
    indices, values = tensor_of(tensors, INDICES), tensor_of(tensors, VALUES)
    work.features, work.indices = tensor_of(tensors, FEATURES).data, indices.data
    work.values, work.sparse_width, columns = values.data, values.width, False
    for slot in range(FIRST_COLUMN, model.input_count):
        columns |= tensor_of(tensors, slot).data != 0
    forms = int(columns) + int(work.features != 0) + int(indices.data != 0)
    if forms != 1 or (indices.data != 0) != (values.data != 0) or indices.width != values.width:
        return c.refusal(c_string(ONE_FORM))
    if not columns:
        return 0
    return read_columns(model, tensors, FIRST_COLUMN, model.column_count, work, pool, False)


@separate
def _read_neighbors(model: Any, tensors: int, work: Any, pool: int) -> int:
    keys, ids = tensor_of(tensors, KEYS), tensor_of(tensors, IDS)
    relations, weights = tensor_of(tensors, RELATIONS), tensor_of(tensors, WEIGHTS)
    width, listed = keys.width + ids.width, keys.data | ids.data
    if (
        (keys.data and ids.data)
        or (relations.data and (not listed or relations.width != width))
        or (weights.data and (not listed or weights.width != width))
        or (listed and model.needs_relations and not relations.data)
    ):
        return c.refusal(c_string(NEIGHBORS))
    work.keys, work.neighbor_width = keys.data, width
    work.relations, work.weights = relations.data, weights.data
    if ids.data:
        count, spec = work.rows * width, input_of(model, IDS)
        cells, work.keys = c.allocate(pool, count * _CELL_BYTES), c.allocate(pool, 8 * count)
        if not cells or not work.keys:
            return c.out_of_memory()
        if not split_texts(ids, count, cells, _CELL_BYTES):
            return c.refusal(part(spec, spec.misshapen))
        queue = stack_words(QUEUE_WORDS)
        for number in range(count):
            cell = cell_at(cells + number * _CELL_BYTES)
            queue_node_key(queue, cell.value, cell.size, model.id_digits, work.keys + 8 * number)
        flush(queue)
    if model.table:
        work.tables, work.table_count = part(model, model.table), 1
    return 0


@helper
def read_tensors(model: Any, request: int, work: Any, pool: int, result: int) -> int:
    """Put the address of a `TENSOR` for each of the model's inputs in `result`."""
    tensors = longs_at(result)[0] = c.allocate(pool, model.input_count * _TENSOR_BYTES)
    if not tensors:
        return c.out_of_memory()
    clear(tensors, model.input_count * _TENSOR_BYTES)
    return _read_tensors(model, request, tensors, work, pool)


@helper
def read_rows_and_neighbors(model: Any, tensors: int, work: Any, pool: int) -> int:
    return _read_rows(model, tensors, work, pool) or _read_neighbors(model, tensors, work, pool)
