"""The kernels as machine code, compiled once for each CPU and then loaded without Numba.

Numba's own cache would cost half a second of imports in every process, and watches only one of the
source files.
"""

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.threads import usable_cores

from . import layout

FOUR_WORDS = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
"""Makes a kernel of four arguments callable, without the GIL, from its address."""
CALL, LIVE = "call.call", "live.answer_live"
_HERE = Path(__file__).parent
_DIGEST_BYTES = 32
_METH_FASTCALL = 0x80
_PYARRAY_NEW = 93
"""Its place in the table of NumPy's C API."""
_OBJECT, _ADDRESS = ctypes.py_object, ctypes.c_void_p
_loading = threading.Lock()
_waits: dict[str, Callable[[], int]] = {}
"""For each kernel that another process is compiling, what waits for that."""


class _MethodDef(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _ADDRESS),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_CALL = _MethodDef(b"call", None, _METH_FASTCALL, None)


def method_of(handle: Array) -> Callable[..., Any]:
    """`kernels.call` as a built-in function, which is as quick to call as Python's own."""
    _CALL.function = address_of(CALL)
    make = ctypes.PYFUNCTYPE(_OBJECT, _ADDRESS, _OBJECT, _ADDRESS)
    method: Callable[..., Any] = make(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_CALL), handle, None
    )
    return method


def new_array_function() -> int:
    """The address of `PyArray_New`, found as NumPy's `import_array` finds it."""
    read = ctypes.PYFUNCTYPE(ctypes.POINTER(_ADDRESS), _OBJECT, _ADDRESS)
    capsule = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
    return int(read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_PYARRAY_NEW])


def address_of(kernel: str, *soon: str) -> int:
    """The C function that is `module.function` in the package `kernels`.

    The kernels that will be needed `soon` are compiled meanwhile, if they must be.
    """
    with _loading:
        for other in soon:
            _start_compiling(other)
        return int(_engine(kernel).get_function_address(kernel))


def free(address: int) -> None:
    """Give back memory that a kernel allocated, to the C library that the kernel was linked to."""
    ctypes.CFUNCTYPE(None, _ADDRESS)(binding.address_of_symbol("free"))(address)


@cache
def _engine(kernel: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(_object_code(kernel)))
    engine.finalize_object()
    return engine


def _files(kernel: str) -> list[Path]:
    return [folder / f"{kernel}-{_AS_IMPORTED}.kernel" for folder in _cache_folders()]


def _cached(kernel: str) -> bytes | None:
    for file in _files(kernel):
        with suppress(OSError):
            stored = file.read_bytes()
            if stored[:_DIGEST_BYTES] == _digest(file.name, stored[_DIGEST_BYTES:]):
                return stored[_DIGEST_BYTES:]
    return None


@cache
def _start_compiling(kernel: str) -> None:
    """Have another Python fill the cache, since Numba uses one core."""
    embedded = not Path(sys.executable or "").name.startswith("python")
    if embedded or usable_cores() < 2 or _cached(kernel):
        return
    from subprocess import DEVNULL, Popen

    program = f"from {__name__} import address_of; address_of({kernel!r})"
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
    _waits[kernel] = Popen([sys.executable, "-P", "-c", program], **quiet).wait


@cache
def _announce() -> None:
    import logging

    logging.getLogger("rkd").warning("rkd: Compiling for this CPU, once. It takes a few seconds.")


def _object_code(kernel: str) -> bytes:
    if wait := _waits.pop(kernel, None):
        _announce()
        wait()
    if code := _cached(kernel):
        return code
    if fingerprint() != _AS_IMPORTED:
        raise RkdError("rkd was upgraded after this process imported it; restart the process.")
    _announce()
    from .kernels.build import kernel_code

    code = kernel_code(kernel)
    for file in _files(kernel):
        with suppress(OSError):  # a write that fails halfway leaves a wrong digest
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_digest(file.name, code) + code)
    return code


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _cache_folders() -> list[Path]:
    """Beside the package, for all its users; and the user's own, for all their environments."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "rkd")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [_HERE / "__pycache__", *[Path(home, "rkd", "kernels")] * Path(home).is_absolute()]


def kernel_sources() -> list[Path]:
    shared = ["runtime/layout", "runtime/memory_layout", "base/jit"]
    shared += ["student/spelling", "student/time_cells", "student/memory"]
    return [
        *(_HERE.parent / f"{name}.py" for name in shared),
        *sorted((_HERE / "kernels").glob("*.py")),
    ]


def fingerprint() -> str:
    """Changes with the kernels' sources, the CPU that they are built for, or Python's ABI."""
    target = binding.get_process_triple(), layout.CPU_NAME, layout.CPU_FEATURES, layout.LANES
    digest = hashlib.sha256(repr((*target, sys.version_info[:2], object.__basicsize__)).encode())
    for source in kernel_sources():
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


_AS_IMPORTED = fingerprint()
"""The kernels of a later upgrade would misread the records that this process packs."""
