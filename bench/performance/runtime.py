"""The native runtime against its peers."""

from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.base.arrays import to_dense
from rkd.export.samples import sample_for
from rkd.report.timing import time_calls

from ..latency import measure_latency
from ..tables import format_table
from .workbench import Workbench

_BATCHES = (1, 8, 10, 37, 256, 1024)
_QUICK = "--no-refit", "--teacher"


def _sparse_students(bench: Workbench) -> dict[str, Path]:
    return {
        "Cora": bench.run("cora", "cora"),
        "CiteSeer": bench.run("citeseer-200", "citeseer", *_QUICK, "gcn", "--hidden", 200),
    }


def _dense_students(bench: Workbench) -> dict[str, Path]:
    wide, narrow = bench.synthetic(5000, 40_000, 128, 40), bench.synthetic(12_000, 80_000, 50, 6)
    paper = "--recipe", "paper", "--method", "glnn", "--layers", 3, "--hidden", 256
    return {
        "synthetic 128": bench.run("dense-256", wide, *_QUICK, "sage", *paper[-4:]),
        "synthetic 50": bench.run("dense-300", narrow, *_QUICK, "sage", "--hidden", 300),
        "synthetic 128, paper recipe": bench.run("dense-paper", wide, *paper),
    }


def _median(call: Any, inputs: list[tuple[Any, ...]], seconds: float) -> float:
    return float(np.median(time_calls(call, inputs, seconds)))


def _context_cost(plain: Path, context: Path) -> dict[str, Any]:
    first, second, times = rkd.load(plain, threads=1), rkd.load(context, threads=1), {}
    sample, rng = sample_for(context, second), np.random.default_rng(0)
    assert second.network.pool is not None
    for batch in (1, 256):
        rows = [
            to_dense(sample.take(n * batch, batch).x) for n in range(min(256, len(sample) // batch))
        ]
        lists = [
            rng.choice(second.network.pool.store.merged().keys, (batch, 10)).tolist() for _ in rows
        ]
        pairs = [
            (
                _median(first.logits, [(x,) for x in rows], 0.03),
                _median(second.logits, list(zip(rows, lists, strict=True)), 0.03),
            )
            for _ in range(9)
        ]
        times[str(batch)] = np.median(pairs, axis=0).tolist()
    return {"times": times}


def _ratios(bench: Workbench, runs: dict[str, Path]) -> str:
    ratios = []
    for name, run in runs.items():
        report = bench.once(f"latency {name}", measure_latency, run, _BATCHES, 1, 0.1, False, False)
        shape = "-".join(map(str, report["student"]))
        for inputs, own in (("dense", "rkd"), ("CSR", "rkd-sparse")):
            if found := [row["speedup"] for row in report["speedups"] if row["runtime"] == own]:
                alone = next(row["p50_us"] for row in report["results"] if row["runtime"] == own)
                ratios.append([name, shape, inputs, f"{alone:.1f}", *(f"{x:.1f}x" for x in found)])
    batches = (f"batch {batch}" for batch in _BATCHES)
    return format_table(["student", "shape", "input", "one row, µs", *batches], ratios)


def against_peers(bench: Workbench) -> str:
    runs = _sparse_students(bench)
    context = bench.run("cora-context", "cora", "--student", "context")
    times = bench.once("context", _context_cost, runs["Cora"], context)["times"]
    rows = [[b, f"{p:.1f}", f"{c:.1f}", f"{c / p:.2f}x"] for b, (p, c) in times.items()]
    header = "Cora, batch", "plain, µs", "10 neighbours, µs", "ratio"
    return f"{_ratios(bench, runs)}\n\n{format_table(header, rows)}"


def dense_against_peers(bench: Workbench) -> str:
    return _ratios(bench, _dense_students(bench))
