"""Outputs that appear whole or not at all."""

import ctypes
import glob
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .addresses import check_local
from .errors import RkdError
from .signals import unwinding_on_signals

_AT_CWD, _RENAME_EXCHANGE = -100, 2
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700
_MOST_READS, _SECONDS_BETWEEN_READS = 100, 0.01
_Read = TypeVar("_Read")


def _sibling(path: Path) -> Path:
    return path.with_name(f"{_hidden_prefix(path)}{secrets.token_hex(4)}.partial{path.suffix}")


def _hidden_prefix(path: Path) -> str:
    return f".{path.name[:100]}."


def flush(path: Path) -> None:
    """Get a file, or every file in a folder, onto the disk before a rename makes it visible."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode, and as much of the owner and group as this process may give."""
    if os.name == "posix":
        status = old.stat()
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `path`, with its permissions, if the block succeeds."""
    check_local(path)
    if path.exists() and not path.is_file():
        raise RkdError(f"{path} exists and is not a regular file; name a file to write.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _sibling(path)
    with unwinding_on_signals():
        try:
            if path.exists():
                partial.touch(_PRIVATE_FILE)
            yield partial
            flush(partial)
            if path.exists():
                _copy_permissions(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def check_replaceable(path: Path, overwrite: bool, kind: str, marker: str) -> None:
    """Refuse a folder that holds anything, unless asked to overwrite and it has `marker`."""
    check_local(path)
    folder = (
        next(parent for parent in path.resolve().parents if parent.exists())
        if path.resolve().name
        else path
    )
    if os.path.ismount(path.resolve()) or not folder.is_dir() or not os.access(folder, os.W_OK):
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
def atomic_folder(path: Path, ours: Collection[str] = ()) -> Iterator[Path]:
    """Yield a folder to fill; it becomes `path`, with its permissions, if the block succeeds.

    Files at any depth of `path` that the block does not write anew are the user's, and are carried
    over, unless `ours` has their path within the folder: an earlier output would mislead.
    """
    check_local(path)
    path = path.resolve()
    partial = _sibling(path)
    with unwinding_on_signals():
        try:
            partial.mkdir(_PRIVATE_FOLDER if path.exists() else 0o777, parents=True)
            yield partial
            flush(partial)
            if path.exists():
                _carry_over(path, partial, {path / name for name in ours})
                _exchange(partial, path)
                _remove_folder(partial)  # a signal may cut this short, and `finally` then ends it
            else:
                partial.replace(path)
        finally:
            _remove_folder(partial)


def _carry_over(old: Path, new: Path, dropped: set[Path]) -> None:
    if os.path.ismount(old):  # removing the old folder would empty the mounted one
        raise RkdError(f"{old} is a mount point, so its folder cannot be replaced. Name another.")
    for entry in old.iterdir():
        target = new / entry.name
        if entry.is_dir() and not entry.is_symlink():
            if target.is_file():
                raise RkdError(f"{entry} is a folder, and rkd writes a file of that name. Move it.")
            target.mkdir(exist_ok=True)
            _carry_over(entry, target, dropped)
        elif target.is_dir() and entry.is_file():
            raise RkdError(f"{entry} is a file, and rkd writes a folder of that name. Move it.")
        elif target.exists():
            if entry.exists():  # a link may lead nowhere
                _copy_permissions(entry, target)
        elif entry not in dropped:
            try:  # a hard link takes no space, and follows a log that is still being written
                os.link(entry, target, follow_symlinks=False)
            except (OSError, NotImplementedError):
                shutil.copy2(entry, target, follow_symlinks=False)
    _copy_permissions(old, new)


def _remove_folder(folder: Path) -> None:
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            Path(inner).chmod(_PRIVATE_FOLDER)  # a read-only folder cannot be emptied
    shutil.rmtree(folder, ignore_errors=True)


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders: in one step on Linux, else with the old one kept until the new is in."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if swap and swap(_AT_CWD, bytes(new), _AT_CWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    aside = _sibling(old)
    try:
        old.rename(aside)
        new.rename(old)
        aside.rename(new)
    finally:
        if aside.exists():
            aside.rename(new if old.exists() else old)


def read_despite_replacing(read: Callable[[], _Read], *folders: Path) -> _Read:
    """Call `read` again if it fails because `atomic_folder` replaced one of `folders` meanwhile.

    A reader of several files may otherwise find some old and some new, or one gone.
    """
    for _ in range(_MOST_READS - 1):
        before = list(map(_version, folders))
        try:
            return read()
        except (RkdError, OSError):
            if not any(map(_is_set_aside, folders)) and list(map(_version, folders)) == before:
                raise
        time.sleep(_SECONDS_BETWEEN_READS)
    return read()


def _version(folder: Path) -> tuple[int, int] | None:
    """The time is needed too, since a new folder may take the number of a removed one."""
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _is_set_aside(folder: Path) -> bool:
    """Whether it may be between the steps of `_exchange`."""
    folder = folder.resolve()
    hidden = folder.parent.glob(f"{glob.escape(_hidden_prefix(folder))}*.partial*")
    return not folder.exists() and any(hidden)


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")
