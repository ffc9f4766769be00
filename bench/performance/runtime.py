"""The native runtime against its peers, against the machine's limits, and across cores."""

from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.base.arrays import to_dense
from rkd.report.timing import time_calls
from rkd.runtime.example_rows import sample_for

from ..latency import limited_threads, measure_latency
from ..tables import format_table
from .workbench import Workbench

_BATCHES = (1, 8, 10, 37, 256, 1024)


def students(bench: Workbench) -> dict[str, Path]:
    quick = "--no-refit", "--teacher"
    return {
        "cora": bench.run("cora", "cora"),
        "citeseer": bench.run("citeseer-200", "citeseer", *quick, "gcn", "--hidden", 200),
        "synthetic 128": bench.run(
            "arxiv-size-cluster-gcn",
            bench.synthetic(170_000, 1_200_000, 128, 40),
            "--teacher",
            "cluster-gcn",
        ),
        "synthetic 50": bench.run(
            "dense-300", bench.synthetic(12_000, 80_000, 50, 6), *quick, "sage", "--hidden", 300
        ),
        "synthetic 128, not trained for speed": bench.run(
            "dense-paper",
            bench.synthetic(5000, 40_000, 128, 40),
            "--recipe",
            "paper",
            "--method",
            "glnn",
            "--layers",
            3,
            "--hidden",
            256,
        ),
    }


def _median(call: Any, inputs: list[tuple[Any, ...]], seconds: float = 0.1) -> float:
    return float(np.median(time_calls(call, inputs, seconds)))


def _against_limits(run: Path) -> dict[str, Any]:
    """The multiply-adds that a row cannot avoid, and the rates at which BLAS and a scan go."""
    student = rkd.load(run, threads=1)
    x, network = to_dense(sample_for(run, student).take(0, 1024).x), student.network
    inputs = [x != 0, *(output > 0 for output in network.activations(x)[:-1])]
    needed = sum(
        used.mean(axis=0) @ (weight != 0).sum(axis=1)
        for used, weight in zip(inputs, (one.weight for one in network.layers), strict=True)
    )
    square = np.ones((768, 768), np.float32)
    with limited_threads(1):
        arithmetic = needed * _median(np.matmul, [(square, square)]) / square.size / len(square)
    large = np.tile(x, (16, 1))
    both = [_median(one.logits, [(large,)], 0.3) for one in (student, rkd.load(run))]
    per_row = {
        "row_us": _median(student.logits, [(x,)]) / len(x),
        "read_us": _median(np.max, [(x.view(np.int32),)]) / len(x),
    }
    return per_row | {
        "arithmetic_us": arithmetic,
        "share": needed / sum(one.weight.size for one in network.layers),
        "cores": both[0] / both[1],
    }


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


def against_peers(bench: Workbench) -> str:
    ratios, limits = [], []
    for name, run in students(bench).items():
        report = bench.once(
            f"latency {name}", measure_latency, run, _BATCHES, 1, 0.15, False, False
        )
        shape = "-".join(map(str, report["student"]))
        for inputs, own in (("dense", "rkd"), ("sparse", "rkd-sparse")):
            if found := [
                f"{row['speedup']:.1f}x" for row in report["speedups"] if row["inputs"] == inputs
            ]:
                alone = next(row["p50_us"] for row in report["results"] if row["runtime"] == own)
                ratios.append([name, shape, inputs, f"{alone:.1f}", *found])
        limit = bench.once(f"limits {name}", _against_limits, run)
        limits.append(
            [
                name,
                f"{limit['share']:.1%}",
                *(f"{limit[f'{key}_us']:.2f}" for key in ("row", "arithmetic", "read")),
                f"{limit['cores']:.2f}x",
            ]
        )
    context = bench.run("cora-context", "cora", "--student", "context")
    times = bench.once("context", _context_cost, bench.folder / "cora", context)["times"]
    return "\n\n".join(
        [
            format_table(
                [
                    "student",
                    "shape",
                    "input",
                    "one row, us",
                    *(f"batch {batch}" for batch in _BATCHES),
                ],
                ratios,
            ),
            format_table(
                [
                    "student",
                    "arithmetic left",
                    "us a row",
                    "arithmetic limit",
                    "input read limit",
                    "all cores",
                ],
                limits,
            ),
            format_table(
                ["Cora, batch", "plain, us", "10 neighbours, us", "ratio"],
                [[b, f"{p:.1f}", f"{c:.1f}", f"{c / p:.2f}x"] for b, (p, c) in times.items()],
            ),
        ]
    )
