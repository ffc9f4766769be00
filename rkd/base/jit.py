"""How every Numba function in the project is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])
FREESTANDING = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
"""Options for code that needs neither Python nor Numba's runtime, and so cannot make arrays."""


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A damaged entry or a full disk costs a compilation, and nothing more."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and keep the result on disk where possible.

    Numba's cache watches only the function's own file, so its helpers belong in that file too.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no cache folder is writable
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher


def helper(function: _Function) -> _Function:
    """A freestanding function that only compiled code calls."""
    register_jitable(**FREESTANDING)(function)
    return function
