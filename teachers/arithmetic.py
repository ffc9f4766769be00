"""Torch's settings for the CPU, for as long as a model trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def quick_arithmetic(steady_shapes: bool) -> Iterator[None]:
    """Decayed weights of unused features reach denormal sizes, which slow a CPU many times.

    On AMD's CPUs with AVX-512, oneDNN multiplies matrices twice as fast as torch's usual library.
    Allowing bfloat16 is what makes torch call it, and without Intel's AMX it keeps to float32. It
    compiles and keeps a kernel for each shape, so it pays only where the shapes repeat.
    """
    cpu = torch.cpu.get_capabilities()
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    usual = products.fp32_precision
    if steady_shapes and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"):
        products.fp32_precision = "bf16"
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        products.fp32_precision = usual
