"""Reasons for an answer, in Python and through the real Triton; and moving a threshold."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.report.timing import time_calls
from rkd.runtime.predictor import Predictor
from rkd.serving.client import RemoteStudent
from rkd.serving.install import find_triton
from rkd.serving.repository import publish
from rkd.serving.server import Address, running

from ..tables import format_table
from .streams import live_run, next_payments
from .workbench import PAYMENTS_DAYS, Workbench, timed_command

_BATCH, _TOP, _TURNS, _SECONDS_A_TURN = 1000, 4, 5, 0.1
_MOVED_DAYS, _MOVED_A_DAY = 10, (100, 100_000)
_AIMS = "share=0.02", "fpr=0.01"


def _times(student: Predictor) -> dict[str, list[float]]:
    """For each call, the median microseconds of one row and of a batch. The calls take turns."""
    rows = next_payments(_BATCH)
    calls: dict[str, Callable[..., Any]] = {
        "`predict_proba`": student.predict_proba,
        f"`predict_and_explain`, top {_TOP}": partial(student.predict_and_explain, top=_TOP),
        "`explain`, every reason": student.explain,
    }
    turns = [
        [
            [np.median(time_calls(call, inputs, _SECONDS_A_TURN)) for inputs in sizes]
            for call in calls.values()
        ]
        for sizes in [([(row,) for row in rows], [(rows,)])] * _TURNS
    ]
    return dict(zip(calls, np.median(turns, axis=0).tolist(), strict=True))


def _reasons(run: Path) -> dict[str, Any]:
    found = {"in Python": _times(rkd.load(run, threads=1))}
    with tempfile.TemporaryDirectory() as scratch:
        publish(run, models := Path(scratch) / "models", "student", backend="native")
        with (
            running(models, Address.unused(), find_triton()) as server,
            RemoteStudent(server.address.url(), "student") as remote,
        ):
            return {"times": found | {"on Triton, over HTTP": _times(remote)}}


def _moving(bench: Workbench, run: Path, a_day: int) -> list[str]:
    options = {"first_day": PAYMENTS_DAYS, "days": _MOVED_DAYS, "per_day": a_day, "known_at": True}
    table, out = bench.payments(f"moved-{a_day}", **options), bench.folder / "moved"
    command = "threshold", run, "--data", table, "--out", out, "--overwrite", "--aim"
    costs = [bench.once(f"threshold {a_day} {aim}", timed_command, *command, aim) for aim in _AIMS]
    spent = (f"{cost['seconds']:.1f} s, {cost['peak_gb']:.2f} GB" for cost in costs)
    return [f"{_MOVED_DAYS * a_day:,}", *spent]


def explaining_and_moving(bench: Workbench) -> str:
    run = live_run(bench)
    reasons = [
        [f"{call} {where}", *(f"{time:,.1f}" for time in times)]
        for where, calls in bench.once("reasons", _reasons, run)["times"].items()
        for call, times in calls.items()
    ]
    header = ["synthetic payments as dicts, with a memory", "one, µs", f"{_BATCH:,}, µs"]
    moves = [_moving(bench, run, a_day) for a_day in _MOVED_A_DAY]
    aims = ["`rkd threshold`, rows", *(f"`--aim {aim}`" for aim in _AIMS)]
    return f"{format_table(header, reasons)}\n\n{format_table(aims, moves)}"
