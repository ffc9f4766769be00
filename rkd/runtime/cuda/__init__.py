"""The student on an NVIDIA GPU. Only `on_device` may be imported without torch and Triton."""

import importlib.util
import re

from rkd.base.errors import RkdError

from ..student import Student


def on_device(student: Student, device: object) -> Student:
    """`student` itself for `cpu`, or a copy on `cuda` or `cuda:N`."""
    if str(device) == "cpu":
        return student
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise RkdError(f"device must be cpu, cuda or cuda:N, not {device!r}.")
    import torch

    if not torch.cuda.is_available():
        raise RkdError(f"The device {device} was asked for, but torch finds no CUDA GPU.")
    if student.memory:  # it takes only raw rows, which the CPU answers on any device
        return student
    if not importlib.util.find_spec("triton"):
        raise RkdError("The GPU kernel needs the package triton, which torch brings on Linux.")
    from .student import CudaStudent

    return CudaStudent(
        student.network, student.profile, threads=student.threads, weights_of=student, device=device
    )
