"""The limits of a container or a service, which Linux keeps in nested control groups (cgroups)."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_CPU_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""The files that hold a quota and its period, by their controller: in cgroups 2, then in 1."""
_MEMORY_FILES = {"": ["memory.max"], "memory": ["memory.limit_in_bytes"]}


def _limits(files: dict[str, list[str]], root: Path) -> Iterator[list[int]]:
    """The numbers in these files, for each of the process's groups that has them."""
    membership = root / "proc/self/cgroup"
    for line in os.fsdecode(membership.read_bytes()).splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        for controller in files.keys() & controllers.split(","):
            for level in (own := Path(group.lstrip("/"))), *own.parents:
                folder = root / "sys/fs/cgroup" / controller / level
                with suppress(OSError, ValueError):  # no such group is visible, or it says "max"
                    texts = [(folder / name).read_text() for name in files[controller]]
                    yield list(map(int, " ".join(texts).split()))


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """In cores, rounded up.

    joblib can count this too, but importing it would nearly double the time to a first answer.
    """
    quotas = _limits(_CPU_FILES, root)
    return min((math.ceil(quota / period) for quota, period in quotas if quota > 0), default=None)


def memory_limit(root: Path = Path("/")) -> float:
    """In bytes, or infinite."""
    return min((limit for (limit,) in _limits(_MEMORY_FILES, root)), default=math.inf)
