"""A server's state folder, which has one owner and a subfolder for each model with a memory."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rkd.base.errors import RkdError
from rkd.runtime.example_rows import run_folder

from ..native.build import is_noexec
from ..native.log_layout import HEAD_FILE
from ..native.records import MEMORY_FILE
from .keeper import Keeper, Retention
from .log import Log

SYNC_SECONDS, TEND_SECONDS, _SECONDS_AFTER_A_FAILURE = 0.25, 1.0, 30
OWNER_WAIT_SECONDS = 8
"""A server whose `rkd serve` was killed takes a moment to end."""


@dataclass(frozen=True)
class KeptState:
    """A process that inherits the descriptor `owner` keeps other servers out while it lives."""

    folder: Path
    owner: int
    logs: list[Log]


def default_folder(source: Path) -> Path:
    """Beside a run or a repository, since Triton takes every folder inside one for a model."""
    return Path(f"{run_folder(source).resolve()}.state")


def remembering_models(repository: Path) -> list[Path]:
    return sorted({file.parents[1] for file in repository.glob(f"*/*/{MEMORY_FILE}")})


@contextmanager
def _owned(folder: Path) -> Iterator[int]:
    import fcntl

    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise RkdError(
            f"The memory needs a folder for its state; name one with --state. {error}"
        ) from None
    deadline = time.monotonic() + OWNER_WAIT_SECONDS
    try:
        while True:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise RkdError(
                        f"Another server is using the state folder {folder}. Give this one its own "
                        "--state, and feed both with rkd follow."
                    ) from None
                time.sleep(0.1)
        yield handle
    finally:
        os.close(handle)


def _repeat(work: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """A full disk must not end the work, nor the server."""
    said, pause = "", seconds
    while not stop.wait(pause):
        try:
            work()
            said, pause = "", seconds
        except (OSError, RkdError) as error:
            if str(error) != said and not stop.is_set():
                print(f"The state cannot be kept in order: {error}", file=sys.stderr, flush=True)
            said = str(error)
            pause = seconds * _SECONDS_AFTER_A_FAILURE if seconds >= 1 else seconds


@contextmanager
def kept_state(folder: Path, repository: Path, retention: Retention) -> Iterator[KeptState]:
    """For `running`, which may start one server after another on it."""
    folder, models = folder.resolve(), remembering_models(repository)
    if folder.is_relative_to(repository.resolve()):
        raise RkdError(
            "--state must be outside the repository, where Triton would take it for a model."
        )
    with _owned(folder) as owner, ExitStack() as stack:
        if is_noexec(folder):
            raise RkdError(f"{folder} is mounted noexec, so no snapshot can be made. Name another.")
        known = [head.parent for head in folder.glob(f"*/{HEAD_FILE}")]
        if len(known) == len(models) == 1:  # a run is served under its folder's name
            known[0].rename(folder / models[0].name)
        stop, logs = threading.Event(), []
        for model in models:
            logs.append(log := Log(folder / model.name))
            stack.callback(log.close)
            log.recover()
            stack.callback(log.sync)
            keeper = Keeper(log, model, retention, stop)
            for work, seconds in (log.sync, SYNC_SECONDS), (keeper.tend, TEND_SECONDS):
                thread = threading.Thread(target=_repeat, args=(work, seconds, stop))
                stack.callback(thread.join)
                stack.callback(stop.set)
                thread.start()
        yield KeptState(folder, owner, logs)
