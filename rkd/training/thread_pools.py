"""Keeping the libraries' threads within the CPU quota, and from spinning on shared cores."""

import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import scipy.linalg  # noqa: F401  (it loads SciPy's own OpenBLAS, which can then be limited)
import torch
from threadpoolctl import ThreadpoolController

from rkd.base.threads import usable_cores


@contextmanager
def sharing_cores() -> Iterator[None]:
    """For a whole training. The caller's own settings come back afterwards."""
    libraries, cores = ThreadpoolController(), usable_cores()
    with ExitStack() as stack:
        for get, put in (
            (torch.get_num_threads, torch.set_num_threads),
            (pa.cpu_count, pa.set_cpu_count),
        ):
            if get() > cores:
                stack.callback(put, get())
                put(cores)
        # OpenBLAS's own threads cannot be kept from spinning, and torch does the large products.
        stack.enter_context(libraries.select(threading_layer="pthreads").limit(limits=1))
        if torch.get_num_threads() > 1:
            owner = stack.enter_context(ThreadPoolExecutor(1, "rkd-idle"))
            for openmp in libraries.select(prefix="libgomp").lib_controllers:
                owner.submit(_start_idle_threads, openmp.dynlib).result()
        yield


def _start_idle_threads(openmp: ctypes.CDLL) -> None:
    """Make GNU OpenMP's threads sleep when they wait, until the calling thread ends.

    A waiting thread spins for milliseconds, and on shared cores it takes that time from the very
    thread that it waits for, thousands of times a second. The variables that forbid this are read
    only when torch is imported. But OpenMP also stops spinning while it has more threads than
    there are CPUs (see GOMP_SPINCOUNT in its manual), and idle ones count.
    """
    do_nothing, threads = openmp.omp_get_thread_num, (os.cpu_count() or 1) + 1
    openmp.GOMP_parallel(do_nothing, None, threads, 0)
