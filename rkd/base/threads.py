"""Counting the cores that a process may use, and sharing a large batch among them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from .cgroups import cpu_quota

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cpu_quota() or cores or 1)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process id, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(usable_cores(), "rkd")


def in_order(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on every core, reading only a few items ahead."""
    threads, pending = min(8, usable_cores()), deque[Future[_Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_parts(run: Callable[[int, int], int], rows: int, threads: int, part_rows: int) -> int:
    """Call `run(start, stop)` over all rows on `threads` threads; return the largest result.

    Threads take parts as they come free, so a busy core never holds the call up for long.
    """
    starts = iter(range(0, rows, part_rows))

    def work() -> int:
        return max((run(start, min(start + part_rows, rows)) for start in starts), default=0)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        own = work()
    finally:  # even when interrupted, because the caller then frees what the threads are reading
        deque(starts, maxlen=0)
        running = [helper for helper in helpers if not helper.cancel()]
        _wait_through_interrupts(running)
    return max([own, *(helper.result() for helper in running)])


def _wait_through_interrupts(running: list[Future[int]]) -> None:
    try:
        wait(running)
    except BaseException:
        _wait_through_interrupts(running)
        raise
