"""Inputs and runs that the measurements share, and timing of whole processes."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.data.datasets.payments import payments
from rkd.data.datasets.synthetic import dense_arrays

from ..tables import Results

PAYMENTS_DAYS = 60
_PAYMENTS_FLAGS = "--label-column fraud --time-column time --link card --link merchant"


def timed_process(*arguments: object, env: Mapping[str, str] | None = None) -> dict[str, float]:
    """Wall seconds of `python ARGUMENTS`, and on Linux its peak memory."""
    peak, done = [0], threading.Event()

    def watch(status: Path) -> None:
        # getrusage would count this process's own peak in the child's.
        while not done.wait(0.05):
            with suppress(OSError):
                peak.extend(map(int, re.findall(r"VmHWM:\s*(\d+)", status.read_text())))

    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        threading.Thread(target=watch, args=[Path(f"/proc/{process.pid}/status")]).start()
        failed, seconds = process.wait(), time.perf_counter() - began
        done.set()
        if failed:
            log.seek(0)
            raise RkdError(f"{arguments} failed:\n{log.read()[-2000:].decode(errors='replace')}")
    return {"seconds": seconds, "peak_gb": max(peak) * 1024 / 1e9}


def timed_command(*arguments: object) -> dict[str, float]:
    return timed_process("-m", "rkd", *arguments)


class Workbench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.results = folder, Results(folder / "results")

    def once(
        self, key: str, measure: Callable[..., dict[str, Any]], *arguments: Any
    ) -> dict[str, Any]:
        if not self.results.get(key):
            print(key, file=sys.stderr, flush=True)
            self.results.put(measure(*arguments), key)
        saved: dict[str, Any] = self.results.get(key)
        return saved

    def synthetic(self, nodes: int, edges: int, features: int, classes: int) -> Path:
        path = self.folder / f"synthetic-{nodes}-{features}.npz"
        if not path.exists():
            with atomic_file(path) as partial:
                arrays: dict[str, Any] = dense_arrays(nodes, edges, features, classes)
                np.savez(partial, **arrays)
        return path

    def payments(self, name: str, **options: int) -> Path:
        """A table of synthetic payments."""
        path = self.folder / f"{name}.parquet"
        with atomic_file(path) as partial:
            parquet.write_table(payments(**options), partial)
        return path

    def distil(self, name: str, data: object, *flags: object) -> dict[str, Any]:
        """Make the run `folder / name` unless it is there, and return what it cost."""
        command = "distill", "--data", data, "--out", self.folder / name, "--overwrite", *flags
        return self.once(f"distill {name}", timed_command, *command)

    def report(self, name: str) -> Any:
        return json.loads((self.folder / name / "report.json").read_bytes())

    def run(self, name: str, data: object, *flags: object) -> Path:
        self.distil(name, data, *flags)
        return self.folder / name

    def distil_payments(self) -> dict[str, Any]:
        table = self.payments("payments", days=PAYMENTS_DAYS)
        return self.distil("payments", table, *_PAYMENTS_FLAGS.split())

    def payments_run(self) -> Path:
        self.distil_payments()
        return self.folder / "payments"
