"""Distil a graph neural network into an MLP that answers in microseconds.

Importing this package, loading a student and predicting never import torch.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .base.errors import RkdError, needing

if TYPE_CHECKING:
    from .runtime.predictor import Predictor
    from .runtime.student import Student

__all__ = ["RkdError", "__version__", "connect", "load"]
__version__ = "0.2.0"


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, device: str = "cpu"
) -> Student:
    """Open a run folder or its `student/` folder. Large batches use `threads` cores, or all.

    With `device="cuda"`, large batches and CUDA tensors run on the GPU.
    """
    from .runtime.student import Student

    student = Student.load(path, threads=threads)
    if device == "cpu":
        return student
    from .runtime.cuda import on_device

    with needing("train"):
        return on_device(student, device)


def connect(
    url: str,
    name: str,
    *,
    protocol: str | None = None,
    timeout: float = 30.0,
    headers: Mapping[str, str] | None = None,
) -> Predictor:
    """A student that Triton serves, with the methods of a local one.

    `url` is `host:port`, with `http://`, `https://`, `grpc://` or `grpcs://` before it, or
    `protocol`, to choose other than HTTP. `timeout` is in seconds, for each request.
    `headers`, such as `Authorization`, go with every request.
    """
    client = importlib.import_module("rkd.serving.client")
    remote: Predictor = client.RemoteStudent(
        url, name, protocol=protocol, timeout=timeout, headers=headers
    )
    return remote


if not TYPE_CHECKING:

    def __getattr__(name):
        """`rkd.distill`, `rkd.mlflow` and `rkd.sklearn` are imported when they are first used."""
        if name not in ("distill", "mlflow", "sklearn"):
            raise AttributeError(f"module 'rkd' has no attribute {name!r}")
        return importlib.import_module(f"rkd.{name}")
