"""`rkd bench RUN`: the student in every runtime, the trees and the teacher, in one process."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.export.cuda_graphs import require_gpu
from rkd.export.samples import sample_for
from rkd.report.machine import describe_machine
from rkd.report.timing import percentiles, time_calls
from rkd.runtime.example_rows import Sample, dated, knowing, latest_time, run_folder
from rkd.runtime.student import Student
from rkd.training.saved_trees import SavedTrees

from .compiled_trees import COMPILERS, compiled
from .runners import RUNNERS, Timed
from .teacher import teacher_of
from .trees import after, look_ups

_WINDOWS = 5
_WARM_UP_SHARE = 0.25
_CHECKED_ROWS = 64
_MOST_TEACHER_ROWS, _MOST_TEACHER_ROWS_AT_SCALE, _NODES_AT_SCALE = 256, 16, 100_000


@dataclass
class _Case:
    runtime: str
    inputs: str
    batch: int
    call: Callable[..., Any]
    arguments: list[tuple[Any, ...]]
    windows: list[Array] = field(default_factory=list)

    def time(self, seconds: float) -> None:
        """One more window, which starts at other rows than the last."""
        skip = len(self.windows) * len(self.arguments) // _WINDOWS
        arguments = self.arguments[skip:] + self.arguments[:skip]
        time_calls(self.call, arguments[::-1], seconds * _WARM_UP_SHARE, least=1)
        self.windows.append(time_calls(self.call, arguments, seconds))

    def result(self) -> dict[str, Any]:
        times = np.concatenate(self.windows)
        return {
            "runtime": self.runtime,
            "inputs": self.inputs,
            "batch": self.batch,
            **percentiles(times),
            "rows_per_second": self.batch * 1e6 / float(times.mean()),
            "window_p50_us": [float(np.median(window)) for window in self.windows],
        }


@dataclass
class _Remembering(_Case):
    """Each call brings rows that are later than all before, so none can be sent twice."""

    student: Student | None = None

    def time(self, seconds: float) -> None:
        assert self.student is not None
        given = [rows if self.batch > 1 else [rows] for rows, _ in self.arguments]
        rows = [row for rows in given for row in rows]
        rows = dated(self.student.network, rows, latest_time(self.student))
        calls = [
            (rows[start : start + self.batch] if self.batch > 1 else rows[start], None, True)
            for start in range(0, len(rows), self.batch)
        ]
        self.windows.append(time_calls(self.call, calls, 0, least=len(calls)))


def _remembering(student: Student, sample: Sample, batch: int) -> _Case:
    student = knowing(student, sample)
    call = student.predict_proba if student.head.has_probabilities else student.predict
    arguments = [rows.user_call() for rows in sample.batches(batch)]
    return _Remembering("rkd-user-observe", "user", batch, call, arguments, student=student)


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads), torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _optional(name: str, left_out: dict[str, str]) -> Iterator[None]:
    """A peer that cannot run, or answers wrongly, is left out with its reason. rkd's CPU must."""
    try:
        yield
    except Exception as error:
        if _is_ours(name) and not RUNNERS[name].gpu:
            raise
        left_out[name] = str(error).strip().rstrip(".") or type(error).__name__


def _is_ours(runtime: str) -> bool:
    return runtime.startswith("rkd")


def _started(name: str, student: Student, sample: Sample) -> tuple[Timed, dict[str, Any]]:
    began = time.perf_counter()
    timed = RUNNERS[name].make(student, sample)
    loaded = time.perf_counter()
    timed.call(*timed.prepare(sample.take(0, 1)))
    seconds = {"load_s": loaded - began, "first_call_s": time.perf_counter() - loaded}
    student = knowing(student, sample) if student.memory else student
    error = max(timed.error(student, sample.take(0, n)) for n in (1, _CHECKED_ROWS))
    return timed, seconds | {"max_error": error} | timed.details


def _tree_cases(
    run: Path, student: Student, sample: Sample, batches: Sequence[int], left_out: dict[str, str]
) -> list[_Case]:
    if (trees := SavedTrees.load(run)) is None:
        raise RkdError("this run has none")
    if student.threads != 1:
        raise RkdError("they are timed only with --threads 1")
    calls, read, cases = {"trees-lightgbm": trees.calls()[0]}, look_ups(student, sample), []
    for package in filter(find_spec, COMPILERS):
        with _optional(name := f"trees-{package}", left_out):
            calls[name] = compiled(package, trees.boosters, trees.rows, threads=1)
    for batch in batches:
        ready, raw = trees.calls(batch)[1], [rows.user_call() for rows in sample.batches(batch)]
        both = [(*one, *other) for one, other in zip(raw, cycle(ready))]
        for name, call in calls.items():
            cases.append(_Case(name, "ready-made", batch, call, ready))
            cases.append(_Case(f"{name}+look-ups", "user", batch, after(read, call), both))
    return cases


def _teacher_cases(run: Path, sample: Sample, batches: Sequence[int]) -> list[_Case]:
    teacher, cases = teacher_of(run), []
    at_scale = teacher.x.shape[0] > _NODES_AT_SCALE
    most = min(len(sample), _MOST_TEACHER_ROWS_AT_SCALE if at_scale else _MOST_TEACHER_ROWS)
    names = ["teacher", *["teacher-sampled"] * (teacher.model.architecture.kind == "sage")]
    for batch in (batch for batch in batches if batch <= most):
        for name in names:
            arguments = [(rows.nodes, name != "teacher") for rows in sample.batches(batch)]
            cases.append(_Case(name, "graph", batch, teacher.logits, arguments))
    return cases


def measure_latency(
    run: Path, batches: Sequence[int], threads: int, seconds: float, gpu: bool, teacher: bool
) -> dict[str, Any]:
    """Runtimes take turns in short windows, so that a change in the machine reaches them all."""
    if min(batches, default=0) < 1 or not 0 < seconds < np.inf or threads < 1:
        raise RkdError("--batch, --seconds and --threads must be above zero.")
    if gpu:
        require_gpu("--device cuda")
    student, run = Student.load(run, threads=threads), run_folder(run)
    sample, batches = sample_for(run, student), list(dict.fromkeys(batches))
    timed, runtimes, left_out = dict[str, Timed](), dict[str, Any](), dict[str, str]()
    results, rivals = [], []
    with limited_threads(threads):
        for name in (name for name, entry in RUNNERS.items() if entry.applies(student, gpu)):
            with _optional(name, left_out):
                timed[name], runtimes[name] = _started(name, student, sample)
        with _optional("trees", left_out):
            rivals += _tree_cases(run, student, sample, batches, left_out)
        if teacher and sample.real:
            with _optional("teacher", left_out):
                rivals += _teacher_cases(run, sample, batches)
        for batch in batches:
            parts, cases = sample.batches(batch), []
            for name, one in timed.items():
                with _optional(name, left_out):
                    arguments = [one.prepare(rows) for rows in parts]
                    for each in arguments if RUNNERS[name].gpu else arguments[:1]:
                        one.call(*each)  # a GPU runtime captures each shape on its first call
                    cases.append(_Case(name, RUNNERS[name].inputs, batch, one.call, arguments))
            cases += [_remembering(student, sample, batch)] if student.memory else []
            cases += [case for case in rivals if case.batch == batch]
            for case in cases * _WINDOWS:
                case.time(seconds / _WINDOWS)
            results += [case.result() for case in cases]
    edges = sample.edges()
    return {
        "student": student.network.widths,
        "rows": "the run's own" if sample.real else "synthetic",
        "user_call": {
            "method": timed["rkd-user"].call.__name__,
            "row": "features" if sample.cells is None else "columns",
            "neighbors": None if edges is None else len(edges.keys) / len(sample),
        },
        "loop": "closed",
        "threads": threads,
        "precision": "fp32",
        "harness": percentiles(time_calls(lambda: None, [()], 0.01)),
        "runtimes": runtimes,
        "left_out": left_out,
        "results": results,
        "speedups": speedups(results),
    } | describe_machine()


def speedups(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each of rkd's p50s against that of the fastest peer with the same inputs and batch."""
    found = []
    for own in (row for row in results if _is_ours(row["runtime"])):
        alike = {"inputs": own["inputs"], "batch": own["batch"]}
        peers = [r for r in results if alike.items() <= r.items() and not _is_ours(r["runtime"])]
        if peer := min(peers, key=lambda row: row["p50_us"], default=None):
            ratio = {"peer": peer["runtime"], "speedup": peer["p50_us"] / own["p50_us"]}
            found.append({"runtime": own["runtime"]} | alike | ratio)
    return found
