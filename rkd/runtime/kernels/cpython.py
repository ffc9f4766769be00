"""Python objects as a C extension sees them: CPython's public C API, and NumPy's.

Reading a row's objects in Python would take longer than the network. All of this needs the GIL.
"""

from typing import Any

import numpy as np
from numba import types

from rkd.base.jit import helper

from .. import layout
from .memory import WORD, c_function, free, longs_at, malloc, record_at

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
_CALL = layout.record("handle request memory kept capacity")
"""The state of one call. `memory` chains its allocations, and `kept` keeps objects alive."""
CALL_WORDS = _CALL.itemsize // 8
array_at, call_state_at, handle_at = map(record_at, (_ARRAY, _CALL, layout.HANDLE))

new_integer, as_integer = c_function("PyLong_FromLongLong", 1), c_function("PyLong_AsLongLong", 1)
as_double = types.ExternalFunction("PyFloat_AsDouble", types.float64(WORD))
tuple_item = c_function("PyTuple_GetItem", 2)
call_with = c_function("PyObject_CallOneArg", 2)
release = c_function("Py_DecRef", 1, types.void)
release_gil = c_function("PyEval_SaveThread", 0)
take_gil = c_function("PyEval_RestoreThread", 1, types.void)
error_is_set = c_function("PyErr_Occurred", 0)


@helper
def type_of(value: int) -> int:
    return int(longs_at(value + _HEADER)[-1])


@helper
def take(call: Any, size: int) -> int:
    """Memory that lasts until `finish`, or 0."""
    memory: int = malloc(size + 16)
    if not memory:
        return 0
    longs_at(memory)[0], call.memory = call.memory, memory
    return memory + 16


@helper
def finish(call: Any) -> None:
    while call.memory:
        memory, call.memory = call.memory, longs_at(call.memory)[0]
        free(memory)
    if call.kept:
        release(call.kept)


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
