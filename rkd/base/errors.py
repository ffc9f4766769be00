"""The errors that users are meant to read."""

import importlib
from typing import Any


class RkdError(ValueError):
    """Something that the user can put right; the message says what."""


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RkdError(
            f"This needs {module}, which cannot be imported ({error}). "
            f"Install rkd with its '{extra}' extra: pip install '.[{extra}]'"
        ) from error
