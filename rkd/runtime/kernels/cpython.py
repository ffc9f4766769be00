"""Python objects as a C extension sees them: CPython's public C API, and NumPy's.

Reading a row's objects in Python would take longer than the network. All of this needs the GIL.
"""

from typing import Any

import numpy as np
from numba import types

from rkd.base.jit import helper

from .. import layout
from .addresses import WORD, c_function, copy, doubles_at, free, longs_at, malloc, record_at

_HEADER = object.__basicsize__
_ARRAY = np.dtype(
    {
        "names": ["data", "ndim", "shape", "strides", "dtype"],
        "formats": ["i8", "i4", "i8", "i8", "i8"],
        "offsets": [_HEADER + offset for offset in (0, 8, 16, 24, 40)],
    },
    align=True,
)
"""The start of `PyArrayObject`, which NumPy keeps the same throughout a major version."""
_DTYPE = np.dtype(
    {
        "names": ["kind", "order", "item_bytes"],
        "formats": ["u1", "u1", "i8"],
        "offsets": [_HEADER + offset for offset in (8, 10, 24)],
    },
    align=True,
)
"""The same for `PyArray_Descr`."""
_UNICODE, _NATIVE, _LITTLE_ENDIAN = b"U=<"
_CALL = layout.record("handle request memory kept kept_count kept_room room queue digits")
"""The state of one call. `memory` chains its allocations, and `kept` keeps objects alive.
The last three serve the reading of neighbours."""
CALL_WORDS = _CALL.itemsize // 8
array_at, call_state_at, handle_at = map(record_at, (_ARRAY, _CALL, layout.HANDLE))
_dtype_at = record_at(_DTYPE)

new_integer, as_integer = c_function("PyLong_FromLongLong", 1), c_function("PyLong_AsLongLong", 1)
as_double = types.ExternalFunction("PyFloat_AsDouble", types.float64(WORD))
utf8_of = c_function("PyUnicode_AsUTF8AndSize", 2)
tuple_item, tuple_size = c_function("PyTuple_GetItem", 2), c_function("PyTuple_Size", 1)
list_item, list_size = c_function("PyList_GetItem", 2), c_function("PyList_Size", 1)
dict_item, dict_size = c_function("PyDict_GetItemWithError", 2), c_function("PyDict_Size", 1)
dict_next = c_function("PyDict_Next", 4)
call_with = c_function("PyObject_CallOneArg", 2)
hold, release = c_function("Py_IncRef", 1, types.void), c_function("Py_DecRef", 1, types.void)
release_gil = c_function("PyEval_SaveThread", 0)
take_gil = c_function("PyEval_RestoreThread", 1, types.void)
error_is_set = c_function("PyErr_Occurred", 0)
clear_error = c_function("PyErr_Clear", 0, types.void)
_LEAST_KEPT = 64


@helper
def type_of(value: int) -> int:
    return int(longs_at(value + _HEADER)[-1])


@helper
def float_in(value: int) -> float:
    """`PyFloat_AS_DOUBLE`."""
    return float(doubles_at(value + _HEADER)[0])


@helper
def characters_of(array: Any) -> int:
    """The 32-bit characters in each item of an array of text, and 0 for other arrays."""
    dtype = _dtype_at(array.dtype)
    text = dtype.kind == _UNICODE and (dtype.order == _NATIVE or dtype.order == _LITTLE_ENDIAN)
    return int(dtype.item_bytes // 4) if text else 0


@helper
def take(call: Any, size: int) -> int:
    """Memory that lasts until `finish`, or 0."""
    memory: int = malloc(size + 16)
    if not memory:
        return 0
    longs_at(memory)[0], call.memory = call.memory, memory
    return memory + 16


@helper
def keep(call: Any, value: int) -> bool:
    """Keep an object alive until `finish`. False if there is no memory."""
    if call.kept_count == call.kept_room:
        room = max(2 * call.kept_room, _LEAST_KEPT)
        kept = take(call, 8 * room)
        if not kept:
            return False
        copy(kept, call.kept, 8 * call.kept_count)
        call.kept, call.kept_room = kept, room
    hold(value)
    longs_at(call.kept)[call.kept_count], call.kept_count = value, call.kept_count + 1
    return True


@helper
def finish(call: Any) -> None:
    for place in range(call.kept_count):
        release(longs_at(call.kept)[place])
    while call.memory:
        memory, call.memory = call.memory, longs_at(call.memory)[0]
        free(memory)


@helper
def contiguous(handle: Any, value: int, dtype: int, item_bytes: int, ndim: int) -> int:
    """The size of a C-ordered array of exactly this dtype and rank, or -1 for anything else."""
    array = array_at(value)
    if type_of(value) != handle.array_type or array.dtype != dtype or array.ndim != ndim:
        return -1
    size, ordered = 1, True
    for axis in range(ndim - 1, -1, -1):
        length = longs_at(array.shape)[axis]
        ordered &= length == 1 or longs_at(array.strides)[axis] == size * item_bytes
        size *= length
    return size if ordered or not size else -1
