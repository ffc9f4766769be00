"""Refusing work that the machine has no room for, before it starts."""

import shutil
from pathlib import Path

import psutil

from .cgroups import memory_limit
from .errors import RkdError


def check_memory(needed_bytes: float, what: str) -> None:
    """`what` starts the message, as in "Training on 5,000,000 rows"."""
    allowed = max(0, memory_limit() - psutil.Process().memory_info().rss)
    _check(needed_bytes, min(psutil.virtual_memory().available, allowed), what, "memory")


def check_disk(folder: Path, needed_bytes: float, what: str) -> None:
    """`folder` need not exist yet."""
    existing = next(one for one in (folder, *folder.absolute().parents) if one.exists())
    _check(needed_bytes, shutil.disk_usage(existing).free, what, f"disk space in {folder}")


def _check(needed: float, free: float, what: str, room: str) -> None:
    if needed > free:
        raise RkdError(f"{what} needs about {_size(needed)} of {room}, and {_size(free)} is free.")


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
