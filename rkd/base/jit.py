"""How the runtime's functions are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile on first use, and keep the result on disk if any cache folder is writable."""
    dispatcher = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        return dispatcher
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls; its callers' cache entries include it."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)
