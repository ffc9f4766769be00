"""Outputs that appear whole or not at all."""

import ctypes
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import RkdError

_AT_CWD, _RENAME_EXCHANGE = -100, 2


def _sibling(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial{path.suffix}")


def flush(path: Path) -> None:
    """Get a file, or every file in a folder, onto the disk before a rename makes it visible."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        raise RkdError(f"{path} exists and is not a regular file; name a file to write.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _sibling(path)
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(path: Path, overwrite: bool, kind: str, marker: str) -> None:
    """Refuse a folder that holds anything, unless asked to overwrite and it has `marker`."""
    folder = (
        next(parent for parent in path.resolve().parents if parent.exists())
        if path.resolve().name
        else path
    )
    if path.is_mount() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise RkdError(
            f"{path} cannot be written in one step: it is a mount point, or {folder} is not a "
            "writable folder. Name a new folder inside a writable one."
        )
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / marker).is_file():
        raise RkdError(f"{path} exists and is not a {kind}, so it is never replaced. Name another.")
    if not overwrite:
        raise RkdError(f"{path} already holds a {kind}. Pass --overwrite to replace it.")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill; it becomes `path` if the block succeeds.

    Files of `path` that the block does not write anew are carried over: they are the user's.
    """
    path = path.resolve()
    partial = _sibling(path)
    partial.mkdir(parents=True)
    try:
        yield partial
        flush(partial)
        if path.exists() and any(path.iterdir()):
            _carry_over(path, partial)
            _exchange(partial, path)
        else:
            partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _carry_over(old: Path, new: Path) -> None:
    for entry in old.iterdir():
        if (new / entry.name).exists():
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders: in one step on Linux, else with the old one kept until the new is in."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if swap and swap(_AT_CWD, bytes(new), _AT_CWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    aside = old.rename(_sibling(old))
    try:
        new.rename(old)
    except BaseException:
        aside.rename(old)
        raise
    aside.rename(new)


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")
