"""NumPy 2 arrays into and out of Triton's Python backend.

Where that backend was built for NumPy 1, as in NVIDIA's wheel, it reads a dtype's item size from
the place where NumPy 2 keeps flags, and gets 0. Its inputs then repeat their first element, which
for text stops the process, and its outputs are empty. Newer builds are unaffected by what follows.
"""

import ctypes
import importlib
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from rkd.base.arrays import Array

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_API_SLOTS, _NEW_FROM_DESCR = 304, 94
"""The length of NumPy 1's table of C functions, and the place of `PyArray_NewFromDescr`."""
_OLD_ITEM_SIZE_OFFSET = 32
_NewArray = ctypes.PYFUNCTYPE(
    _POINTER, _POINTER, _POINTER, _INT, _POINTER, _POINTER, _POINTER, _INT, _POINTER
)
_serialize = triton.serialize_byte_tensor


def _mend_inputs() -> Any:
    """Give code built for NumPy 1 a table in which a new array works out its own strides."""
    legacy: Any = importlib.import_module("numpy.core.multiarray")
    opened = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object, _POINTER)
    wrapped = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, _POINTER, _POINTER)
    address = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(legacy._ARRAY_API, None)
    table: Any = (_POINTER * _API_SLOTS)(*(_POINTER * _API_SLOTS).from_address(address))
    original = _NewArray(table[_NEW_FROM_DESCR])
    mended = _NewArray(lambda *given: original(*given[:4], None, *given[5:]))
    table[_NEW_FROM_DESCR] = ctypes.cast(mended, _POINTER)
    legacy._ARRAY_API = wrapped(("PyCapsule_New", ctypes.pythonapi))(table, None, None)
    return table, mended


def _serialized(texts: Array) -> Array:
    """Bytes under a dtype of their own, which has a 1 where NumPy 1 kept the item size."""
    data = np.frombuffer(_serialize(texts), np.dtype(np.uint8, copy=True))
    _INT.from_address(id(data.dtype) + _OLD_ITEM_SIZE_OFFSET).value = 1
    return data


_KEPT_ALIVE = _mend_inputs()
triton.serialize_byte_tensor = _serialized


def output_tensor(name: str, array: Array) -> Any:
    if array.dtype == object:
        return triton.Tensor(name, array)
    capsule = np.ascontiguousarray(array).__dlpack__()
    # Triton frees the tensor, but marks the capsule in a way that makes NumPy log a traceback.
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    return triton.Tensor.from_dlpack(name, capsule)
