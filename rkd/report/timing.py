"""Timing calls one at a time: a closed loop, which measures service time."""

import gc
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rkd.base.arrays import Array


def time_calls(
    call: Callable[..., Any], inputs: Sequence[tuple[Any, ...]], seconds: float, least: int = 3
) -> Array:
    """Microseconds of each call, going round `inputs` for `seconds` and at least `least` calls."""
    clock, times = time.perf_counter_ns, list[int]()
    deadline, collecting = clock() + int(seconds * 1e9), gc.isenabled()
    gc.disable()
    try:
        while True:
            for arguments in inputs:
                start = clock()
                call(*arguments)
                stop = clock()
                times.append(stop - start)
                if stop > deadline and len(times) >= least:
                    return np.array([nanoseconds / 1e3 for nanoseconds in times])
    finally:
        if collecting:
            gc.enable()


def percentiles(microseconds: Array) -> dict[str, float]:
    values = np.percentile(microseconds, [50, 90, 99], method="nearest")
    return {
        f"p{rank}_us": float(value) for rank, value in zip((50, 90, 99), values, strict=True)
    } | {"samples": len(microseconds)}
