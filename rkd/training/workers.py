"""Where a run trains: its device, its fellow workers and its checkpoints."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from rkd import __version__
from rkd.base.arrays import Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.teachers.loop import Session, workers

from .settings import Common


def device_for(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise RkdError("--device cuda was asked for, but torch finds no CUDA GPU.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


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
def open_session(settings: Common, out: Path | None, key: str, progress: bool) -> Iterator[Session]:
    """Joins torchrun's other workers. Checkpoints lie beside `out` until the block succeeds."""
    device = device_for(settings.device)
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if joins:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    folder = out and out.resolve().with_name(f".{out.resolve().name}.checkpoints")
    first = workers()[0] == 0
    try:
        yield Session(settings.seed, device, progress and first, folder and folder / key)
        if folder and first:
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        if joins:
            distributed.destroy_process_group()
