"""Where a run trains: its device, its fellow workers and its checkpoints."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import distributed

from rkd import __version__
from rkd.base.arrays import Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.base.signals import unwinding_on_signals
from rkd.teachers.collective import workers
from rkd.teachers.loop import Session

from .settings import Common


def device_for(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise RkdError("--device cuda was asked for, but torch finds no CUDA GPU.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def fingerprint(settings: object, *arrays: Matrix) -> str:
    """Checkpoints are resumed only by a run with the same settings and data."""
    return checksum_of(*arrays, text=repr((__version__, settings, os.environ.get("WORLD_SIZE"))))


def checksum_of(*arrays: Matrix, text: str = "") -> str:
    checksum = zlib.crc32(text.encode())
    for array in arrays:
        for part in (array.indptr, array.indices, array.data) if is_sparse(array) else (array,):
            checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
    return f"{checksum:08x}"


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    backend = "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # NCCL refuses two workers on one GPU.
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count():
            backend = "nccl"
    distributed.init_process_group(backend)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def _claimed(folder: Path, out: Path) -> Iterator[None]:
    """Keep other runs out of a folder of checkpoints, and remove it once they are of no use.

    The system drops the lock when the process ends, however it ends.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        claim = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise RkdError(
            f"Another run is training for {out}. Wait for it to end, or name another --out."
        ) from None
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        with claim:
            if succeeded or not any(folder.glob("*/*.safetensors")):
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # Windows removes the lock's file only once it is released
            folder.rmdir()


@contextmanager
def open_session(settings: Common, out: Path | None, key: str, progress: bool) -> Iterator[Session]:
    """Joins torchrun's other workers. Checkpoints lie beside `out` until the block succeeds."""
    device = device_for(settings.device)
    folder = out and out.resolve().with_name(f".{out.resolve().name}.checkpoints")
    with unwinding_on_signals(), ExitStack() as stack:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
            stack.enter_context(_process_group(device))
        first = workers()[0] == 0
        if out and folder and first:
            stack.enter_context(_claimed(folder, out))
        try:
            yield Session(settings.seed, device, progress and first, folder and folder / key)
        except torch.OutOfMemoryError as error:
            raise MemoryError(f"{device} is full. Free it, or pass --device cpu.") from error
