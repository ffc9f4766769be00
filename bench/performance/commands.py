"""Whole commands, from process start to exit, on a small and a large input."""

import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from rkd.base.files import atomic_file
from rkd.data.datasets.synthetic import dense_arrays

from ..tables import format_table
from .workbench import PAYMENTS_DAYS, Workbench, timed_process

_COLUMNS = 20
_PREDICT_ROWS = {"parquet": (1000, 5_000_000), "csv": (1000, 1_000_000)}
_WORDS, _VOCABULARY = 20, 20_000
_TEXT_ROWS = 1000, 2_000_000
_FIRST_ANSWER = "import sys, rkd; s = rkd.load(sys.argv[1]); s.predict([0] * s.num_features)"
_SHORT_SECONDS = 3.0
"""A command that takes less is run three times, and the best counts."""

Costs = dict[str, dict[str, Any]]


def _columns(x: Any) -> dict[str, Any]:
    return {"id": np.arange(len(x))} | {f"f{n}": column for n, column in enumerate(x.T)}


def _numbers(bench: Workbench) -> Path:
    """A synthetic node table of numbers, and its edges."""
    folder, arrays = bench.folder / "tables", dense_arrays(10_000, 60_000, _COLUMNS, 4)
    folder.mkdir(parents=True, exist_ok=True)
    csv.write_csv(pa.table(_columns(arrays["x"]) | {"label": arrays["y"]}), folder / "nodes.csv")
    csv.write_csv(pa.table(list(arrays["edge_index"]), ["source", "target"]), folder / "edges.csv")
    return folder


def _texts(bench: Workbench, rows: int) -> Path:
    """A synthetic table of five numbers and a text, whose words follow Zipf's law."""
    if (path := bench.folder / f"texts-{rows}.parquet").exists():
        return path
    rng, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    words = pa.array("".join(rng.choice(letters, n)) for n in rng.integers(3, 9, _VOCABULARY))
    drawn = (_VOCABULARY ** rng.random(rows * _WORDS)).astype(np.int32) - 1
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * _WORDS, words.take(drawn))
    x = rng.standard_normal((5, rows), np.float32).T
    table = _columns(x) | {"text": pc.binary_join(lists, " "), "label": x[:, 0] > 0}
    with atomic_file(path) as partial:
        parquet.write_table(pa.table(table), partial)
    return path


def _best(*arguments: object) -> dict[str, Any]:
    costs = [timed_process(*arguments)]
    if costs[0]["seconds"] < _SHORT_SECONDS:
        costs += [timed_process(*arguments) for _ in range(2)]
    return min(costs, key=lambda cost: cost["seconds"])


def _costs(bench: Workbench, commands: Mapping[str, tuple[object, ...]]) -> Costs:
    return {name: bench.once(name, _best, "-m", "rkd", *one) for name, one in commands.items()}


def _table(costs: Costs) -> str:
    rows = [[name, f"{c['seconds']:.2f}", f"{c['peak_gb']:.2f}"] for name, c in costs.items()]
    return format_table(["command", "seconds", "peak GB"], rows)


def distilling(bench: Workbench) -> str:
    return _table(
        {
            "distill, Cora": bench.distil("cora", "cora"),
            "distill, Cora, context": bench.distil("cora-context", "cora", "--student", "context"),
            "distill, Cora, paper recipe": bench.distil("cora-paper", "cora", "--recipe", "paper"),
            "distill, Computers": bench.distil("computers", "computers"),
            "distill, 10,000 synthetic nodes in tables": bench.distil("numbers", _numbers(bench)),
            "distill, 15,000 synthetic payments, two links": bench.distil_payments(),
        }
    )


def whole_commands(bench: Workbench) -> str:
    """What is done with a run once it is trained."""
    cora, run, folder = bench.run("cora", "cora"), bench.payments_run(), bench.folder
    today = bench.payments("today", days=PAYMENTS_DAYS + 10)
    few = bench.payments("few", first_day=PAYMENTS_DAYS, days=4)
    many = bench.payments("many", first_day=PAYMENTS_DAYS, days=20, per_day=10_000)
    onnx, scored = ("--out", folder / "student.onnx"), ("--out", folder / "predictions.csv")
    refreshed = "--data", today, "--out", folder / "refreshed", "--overwrite"
    costs = {"new process to first answer": bench.once("first", _best, "-c", _FIRST_ANSWER, cora)}
    commands = {
        "--help": ("--help",),
        "export, Cora": ("export", cora, *onnx),
        "export, Cora, int8": ("export", cora, *onnx, "--precision", "int8"),
        "predict, 1,000 payments": ("predict", run, few, *scored),
        "predict, 1,000 payments, explained": ("predict", run, few, *scored, "--explain"),
        "predict, 200,000 payments": ("predict", run, many, *scored),
        "score, 1,000 payments": ("score", run, few),
        "score, 200,000 payments": ("score", run, many),
        "refresh, 17,500 payments": ("refresh", run, *refreshed),
    }
    return _table(costs | _costs(bench, commands))


def predicting(bench: Workbench) -> str:
    run, onnx = bench.run("numbers", _numbers(bench)), bench.folder / "columns.onnx"
    commands: dict[str, tuple[object, ...]] = {
        f"export, {_COLUMNS} raw columns": ("export", run, "--out", onnx, "--inputs", "columns")
    }
    for kind, to in (("parquet", "parquet"), ("parquet", "csv"), ("csv", "csv")):
        for rows in _PREDICT_ROWS[kind]:
            source = bench.folder / f"rows-{rows}.{kind}"
            if not source.exists():
                x = np.random.default_rng(0).standard_normal((_COLUMNS, rows), np.float32).T
                with atomic_file(source) as partial:
                    write = parquet.write_table if kind == "parquet" else csv.write_csv
                    write(pa.table(_columns(x)), partial)
            name = f"predict, {rows:,} rows of {_COLUMNS} numbers, {kind} to {to}"
            commands[name] = "predict", run, source, "--out", bench.folder / f"predictions.{to}"
    run, out = bench.run("texts", _texts(bench, 20_000)), bench.folder / "predictions.parquet"
    for rows in _TEXT_ROWS:
        name = f"predict, {rows:,} rows of {_WORDS} words and 5 numbers, parquet to parquet"
        commands[name] = "predict", run, _texts(bench, rows), "--out", out
    return _table(_costs(bench, commands))
