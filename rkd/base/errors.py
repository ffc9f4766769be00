"""The errors that users are meant to read."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class RkdError(ValueError):
    """Something that the user can put right; the message says what."""


class MissingExtra(RkdError, ImportError):
    """A library is not installed; the message names the extra that brings it."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around code that imports what only this extra brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("rkd."):  # a fault of ours, which no extra mends
            raise
        raise _missing(error.name, error, extra) from error


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(module, error, extra) from error


def _missing(module: str | None, error: ImportError, extra: str) -> MissingExtra:
    return MissingExtra(
        f"This needs {module}, which cannot be imported ({error}). "
        f"Install rkd with its '{extra}' extra: pip install '.[{extra}]'"
    )
