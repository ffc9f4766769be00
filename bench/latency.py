"""`rkd bench RUN`: the student in every runtime, and its teacher, in one process."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.export.cuda_graphs import require_gpu
from rkd.export.parity import check_parity
from rkd.report.machine import describe_machine
from rkd.report.timing import percentiles, time_calls
from rkd.runtime.example_rows import Sample, sample_for
from rkd.runtime.student import Student

from .runners import RUNNERS
from .tables import format_table
from .teacher import teacher_of

_WINDOWS = 5
_MOST_BATCHES = 256
_MOST_TEACHER_ROWS, _MOST_TEACHER_ROWS_AT_SCALE = 256, 16


@dataclass
class _Case:
    runtime: str
    inputs: str
    batch: int
    call: Callable[..., Any]
    arguments: list[tuple[Any, ...]]
    windows: list[Array] = field(default_factory=list)

    def result(self) -> dict[str, Any]:
        times, medians = (
            np.concatenate(self.windows),
            [float(np.median(window)) for window in self.windows],
        )
        figures = {
            "rows_per_second": self.batch * 1e6 / float(times.mean()),
            "window_p50_us": medians,
        }
        return (
            {"runtime": self.runtime, "inputs": self.inputs, "batch": self.batch}
            | percentiles(times)
            | figures
        )


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads), torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(before)


def _starts(sample: Sample, batch: int) -> range:
    return range(0, max(1, min(len(sample) // batch, _MOST_BATCHES)) * batch, batch)


def _teacher_cases(run: Path, sample: Sample, batches: Sequence[int]) -> list[_Case]:
    try:
        teacher = teacher_of(run)
    except (RkdError, OSError) as error:
        print(f"The teacher is left out: {error}", file=sys.stderr)
        return []
    assert sample.nodes is not None
    most = _MOST_TEACHER_ROWS_AT_SCALE if teacher.x.shape[0] > 100_000 else _MOST_TEACHER_ROWS
    ways = {"teacher": False} | (
        {"teacher-sampled": True} if teacher.model.architecture.kind == "sage" else {}
    )
    return [
        _Case(
            name,
            "graph",
            batch,
            teacher.logits,
            [(sample.nodes[s : s + batch], sampled) for s in _starts(sample, batch)],
        )
        for batch in batches
        if batch <= min(most, len(sample))
        for name, sampled in ways.items()
    ]


def measure_latency(
    run: Path, batches: Sequence[int], threads: int, seconds: float, gpu: bool, teacher: bool
) -> dict[str, Any]:
    """Runtimes take turns in short windows, so that a change in the machine reaches them all."""
    if min(batches, default=0) < 1 or seconds <= 0:
        raise RkdError("Batch sizes and --seconds must be above zero.")
    if gpu:
        require_gpu("--device cuda")
    student = Student.load(run, threads=threads)
    sample, runtimes, runners, results = sample_for(run, student), {}, {}, []
    with limited_threads(threads), ExitStack() as stack:
        for name, entry in RUNNERS.items():
            if entry.applies(student, gpu):
                began = time.perf_counter()
                runner = runners[name] = stack.enter_context(entry.make(student, threads))
                loaded = time.perf_counter()
                runner.infer(*runner.prepare(sample.take(0, 1)))
                timing = {"load_s": loaded - began, "first_call_s": time.perf_counter() - loaded}
                parity = check_parity(runner, student.network, sample.take(0, 300), True, name)
                runtimes[name] = timing | {"max_error": parity.max_error}
        teacher_cases = _teacher_cases(run, sample, batches) if teacher and sample.real else []
        for batch in batches:
            rows = [sample.take(start, batch) for start in _starts(sample, batch)]
            cases = [
                _Case(
                    name,
                    RUNNERS[name].inputs,
                    batch,
                    runner.infer,
                    [runner.prepare(part) for part in rows],
                )
                for name, runner in runners.items()
            ]
            cases += [case for case in teacher_cases if case.batch == batch]
            for window in range(_WINDOWS):
                for case in cases:
                    skip = window * len(case.arguments) // _WINDOWS
                    arguments = case.arguments[skip:] + case.arguments[:skip]
                    time_calls(
                        case.call, arguments[::-1], seconds / _WINDOWS / 4, least=1
                    )  # warm-up
                    case.windows.append(time_calls(case.call, arguments, seconds / _WINDOWS))
            results += [case.result() for case in cases]
        for name, runner in runners.items():
            runtimes[name] |= runner.describe()
    return {
        "student": student.network.widths,
        "rows": "the run's own" if sample.real else "synthetic",
        "loop": "closed",
        "threads": threads,
        "precision": "fp32",
        "harness": percentiles(time_calls(lambda: None, [()], 0.01)),
        "runtimes": runtimes,
        "results": results,
        "speedups": speedups(results),
    } | describe_machine()


def speedups(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The native runtime's p50 against that of the fastest peer with the same inputs and batch."""
    found = []
    for own in (row for row in results if row["runtime"].startswith("rkd")):
        peers = [
            row
            for row in results
            if row is not own and (row["inputs"], row["batch"]) == (own["inputs"], own["batch"])
        ]
        if peer := min(peers, key=lambda row: row["p50_us"], default=None):
            found.append(
                {
                    "inputs": own["inputs"],
                    "batch": own["batch"],
                    "peer": peer["runtime"],
                    "speedup": peer["p50_us"] / own["p50_us"],
                }
            )
    return found


def format_latency(report: dict[str, Any]) -> str:
    own = {row["batch"]: row["p50_us"] for row in report["results"] if row["runtime"] == "rkd"}
    rows = [
        [
            row["runtime"],
            row["batch"],
            *(f"{row[f'p{rank}_us']:,.1f}" for rank in (50, 90, 99)),
            f"{row['rows_per_second']:,.0f}",
            f"{row['p50_us'] / own[row['batch']]:,.1f}x",
            f"{row['samples']:,}",
        ]
        for row in report["results"]
    ]
    lines = [
        format_table(
            ["runtime", "batch", "p50 us", "p90 us", "p99 us", "rows/s", "p50 over rkd", "samples"],
            rows,
        ),
        "",
    ]
    for inputs in dict.fromkeys(row["inputs"] for row in report["speedups"]):
        ratios = (
            f"{row['speedup']:.1f}x at batch {row['batch']}"
            for row in report["speedups"]
            if row["inputs"] == inputs
        )
        lines.append(f"rkd over the fastest peer, {inputs} input: {', '.join(ratios)}.")
    shape, hardware = "-".join(map(str, report["student"])), report["hardware"]
    lines.append(
        f"Student {shape}, {report['rows']} rows, closed loop, fp32, "
        f"{report['threads']} thread(s), {hardware['cpu']}."
    )
    return "\n".join(lines)
