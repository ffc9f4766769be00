"""The function that Python calls: read the arguments, make the answer's array, run the plan."""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from .addresses import call_at, longs_at, plan_at, request_at, stack_words
from .cpython import (
    CALL_WORDS,
    array_at,
    as_integer,
    call_state_at,
    call_with,
    error_is_set,
    finish,
    handle_at,
    new_integer,
    release,
    release_gil,
    take_gil,
    type_of,
)
from .read_arrays import read_dense, read_keys, read_recalled, read_sparse
from .read_neighbors import read_neighbors
from .read_rows import read_cells, read_dicts

_REQUEST_WORDS = layout.REQUEST.itemsize // 8
_FLOAT32, _FLOAT64, _INT64, _BOOL = (np.dtype(name).num for name in ("f4", "f8", "i8", "?"))


@helper
def _read(state: Any, arguments: int, count: int) -> int:
    handle, given = handle_at(state.handle), longs_at(arguments)
    x, neighbors, status = given[0], given[1], layout.OTHER_ROWS
    if count >= 5:
        status = read_sparse(state, x, given[3], given[4])
    elif type_of(x) == handle.array_type:
        raw = array_at(x).dtype == handle.cell
        status = read_cells(state, x) if raw else read_dense(state, x)
    elif type_of(x) == handle.dict_type or type_of(x) == handle.list_type:
        status = read_dicts(state, x)
    if status or neighbors == handle.none:
        return status
    if handle.memory:
        return read_recalled(state, neighbors)
    if type_of(neighbors) == handle.keys_type:
        return read_keys(state, neighbors)
    return read_neighbors(state, neighbors)


@helper
def _new_answer(handle: Any, request: Any, wanted: int) -> int:
    plan, shape = plan_at(handle.plan), stack_words(2)
    longs_at(shape)[0], longs_at(shape)[1] = request.rows, plan.width
    ndim, kind, regression = 2, _FLOAT32, plan.head == layout.REGRESSION
    if wanted != layout.LOGITS and regression:
        ndim, kind = 1 if wanted == layout.LABELS else 2, _FLOAT64
    elif wanted == layout.LABELS:
        ndim, kind = (2, _BOOL) if plan.head == layout.MULTILABEL else (1, _INT64)
    answer: int = call_at(handle.new_array, handle.array_type, ndim, shape, kind, 0, 0, 0, 0, 0)
    data = array_at(answer).data if answer else 0
    if wanted == layout.NOTHING:
        return answer
    if wanted == layout.LOGITS:
        request.logits = data
    elif wanted == layout.OUTPUTS or regression:
        request.outputs = data
    else:
        request.labels = data
    return answer


@helper
def _run(handle: Any, request: int) -> int:
    rows = request_at(request).rows
    if rows > handle.serial_rows and not (handle.memory and request_at(request).cells):
        address = new_integer(request)
        result = call_with(handle.in_parallel, address) if address else 0
        status = as_integer(result) if result else layout.NO_MEMORY
        release(address)
        release(result)
        return int(status)
    # For a row or two, getting the GIL back from a busy thread would cost more than the answer.
    thread = release_gil() if rows >= layout.FEWEST_ROWS_WITHOUT_GIL else 0
    status = call_at(handle.answer, handle.plan, request, 0, rows)
    if thread:
        take_gil(thread)
    return int(status)


@helper
def call(handle: int, arguments: int, count: int) -> int:
    """A `METH_FASTCALL` method of a `layout.HANDLE` array, giving an array or a status.

    It takes `x, neighbors, wanted`. For sparse rows `x` is the values; `indices, indptr` follow.
    The address of a `layout.REASONS` may come last.
    """
    state, answer = call_state_at(stack_words(CALL_WORDS)), 0
    state.handle, state.request = array_at(handle).data, stack_words(_REQUEST_WORDS)
    request, shared = request_at(state.request), handle_at(state.handle)
    request.tables, request.table_count = shared.tables, shared.table_count
    wanted = as_integer(longs_at(arguments)[2])
    request.memory, request.observes = shared.memory, wanted >= layout.OBSERVE
    request.reasons = 0 if count % 2 else as_integer(longs_at(arguments)[count - 1])
    request.table = shared.table
    status = _read(state, arguments, count)
    if not status:
        answer = _new_answer(shared, request, wanted % layout.OBSERVE)
        status = _run(shared, state.request) if answer else layout.NO_MEMORY
    finish(state)
    if not status:
        return answer
    release(answer)
    return 0 if error_is_set() else int(new_integer(status))
