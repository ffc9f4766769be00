"""Whole commands, from process start to exit, on a small and a large input."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from rkd.data.datasets.synthetic import dense_arrays
from rkd.teachers.catalog import FULL_BATCH

from ..tables import format_table
from .workbench import Workbench, timed_command, timed_process

_PREDICT_ROWS = {"parquet": (1000, 5_000_000), "csv": (1000, 1_000_000)}


def _table(x: Any) -> dict[str, Any]:
    return {"id": np.arange(len(x))} | {f"f{n}": column for n, column in enumerate(x.T)}


def _table_run(bench: Workbench) -> Path:
    folder, arrays = bench.folder / "tables", dense_arrays(10_000, 60_000, 20, 4)
    folder.mkdir(parents=True, exist_ok=True)
    csv.write_csv(pa.table(_table(arrays["x"]) | {"label": arrays["y"]}), folder / "nodes.csv")
    csv.write_csv(pa.table(list(arrays["edge_index"]), ["source", "target"]), folder / "edges.csv")
    return bench.run("tables-run", folder)


def _predict(bench: Workbench, run: Path, kind: str, rows: int, to: str) -> dict[str, Any]:
    source = bench.folder / f"rows-{rows}.{kind}"
    if not source.exists():
        table = pa.table(_table(np.random.default_rng(0).standard_normal((20, rows), np.float32).T))
        (parquet.write_table if kind == "parquet" else csv.write_csv)(table, source)
    return timed_command("predict", run, source, "--out", bench.folder / f"predictions.{to}")


def _best_of_three(*arguments: object) -> dict[str, Any]:
    return min((timed_process(*arguments) for _ in range(3)), key=lambda cost: cost["seconds"])


def whole_commands(bench: Workbench) -> str:
    cora, run = bench.run("cora", "cora"), _table_run(bench)
    first_answer = "import sys, rkd; s = rkd.load(sys.argv[1]); s.predict([0] * s.num_features)"
    costs = {
        "rkd --help": bench.once("help", _best_of_three, "-m", "rkd", "--help"),
        "new process to first answer": bench.once(
            "first answer", _best_of_three, "-c", first_answer, cora
        ),
        "distill, Cora": bench.distil("cora", "cora"),
        "distill, Cora, context": bench.distil("cora-context", "cora", "--student", "context"),
        "distill, synthetic tables of 10,000 nodes": bench.distil(
            "tables-run", bench.folder / "tables"
        ),
        "distill, Computers": bench.distil("computers", "computers"),
        "distill, Physics": bench.distil("physics", "physics"),
        "export, Cora": bench.once(
            "export", timed_command, "export", cora, "--out", bench.folder / "cora.onnx"
        ),
        "export, Physics, int8": bench.once(
            "export int8",
            timed_command,
            "export",
            bench.folder / "physics",
            "--out",
            bench.folder / "physics.onnx",
            "--precision",
            "int8",
        ),
    }
    for method in ("graphmae2", "graphmae", "s2gae", "perturbgcl", "gpa"):
        flags: tuple[object, ...] = (
            "--data",
            "cora",
            "--method",
            method,
            "--out",
            bench.folder / method,
            "--overwrite",
        )
        costs[f"pretrain, Cora, {method}"] = bench.once(method, timed_command, "pretrain", *flags)
    for teacher in FULL_BATCH:
        flags = "--recipe", "paper", "--teacher", teacher
        costs[f"distill, Cora, paper recipe, {teacher}"] = bench.distil(teacher, "cora", *flags)
    for kind, to in (("parquet", "parquet"), ("parquet", "csv"), ("csv", "csv")):
        for rows in _PREDICT_ROWS[kind]:
            name = f"predict, {rows:,} rows of 20 columns, {kind} to {to}"
            costs[name] = bench.once(name, _predict, bench, run, kind, rows, to)
    table = [
        [name, f"{cost['seconds']:.2f}", f"{cost['peak_gb']:.2f}"] for name, cost in costs.items()
    ]
    return format_table(["command", "seconds", "peak GB"], table)
