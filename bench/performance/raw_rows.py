"""The calls that users make on raw rows: against the trees, and against the bare network."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rkd
from rkd.base.errors import require
from rkd.export.samples import sample_for
from rkd.runtime.student import Student

from ..beside_rival import medians, timed_beside, timing_tables
from ..tables import format_table
from .workbench import Workbench

_NODES, _NEIGHBORS, _CALLS = 2_000, 10, 200
_FEW, _MANY = 13, 64


def against_trees(bench: Workbench) -> str:
    """On the synthetic payments, beside the trees of that run's report."""
    return timing_tables({"payments": [bench.once("raw rows", timed_beside, bench.payments_run())]})


def _mixed_run(bench: Workbench, columns: int) -> Path:
    """A context student of floats, integers, categories, truth values and a date, with text ids."""
    rng, folder = np.random.default_rng(0), bench.folder / f"mixed-{columns}"
    y, ids = rng.integers(2, size=_NODES), np.array([f"user-{n:08x}" for n in range(_NODES)])
    kinds = (
        lambda: rng.normal(y / 2),
        lambda: rng.poisson(40 + y),
        lambda: np.char.add("kind ", rng.integers(8 + y).astype(str)),
        lambda: rng.random(_NODES) < 0.4 + y / 10,
    )
    days = np.datetime64("2024-01-01") + rng.integers(700, size=_NODES)
    nodes = {"id": ids, "label": np.array(["no", "yes"])[y], "joined": days.astype(str)}
    nodes |= {f"column {n}": kinds[n % len(kinds)]() for n in range(1, columns)}
    ends = ids[rng.integers(_NODES, size=(2, _NODES * _NEIGHBORS // 2))]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(nodes), folder / "nodes.parquet")
    pq.write_table(pa.table({"source": ends[0], "target": ends[1]}), folder / "edges.parquet")
    return bench.run(
        f"synthetic-{columns}-columns", folder, "--student", "context", "--effort", 0.1
    )


def _dicts_and_arrays(run: Path) -> tuple[Student, list[dict[str, Any]], list[tuple[Any, ...]]]:
    student = rkd.load(run, threads=1)
    rows = sample_for(run, student).raw_rows()[:_CALLS]
    return student, rows, [(student.parsed(row)[0],) for row in rows]


def _forms(few: Path, many: Path) -> dict[str, float]:
    pandas, polars = require("pandas", "dev"), require("polars", "dev")
    student, rows, arrays = _dicts_and_arrays(few)
    wide, wide_rows, _ = _dicts_and_arrays(many)
    numbers = np.random.default_rng(0).integers(_NODES, size=(_CALLS, 1, _NEIGHBORS))
    ids = np.char.mod("user-%08x", numbers)
    numbered = student.add_nodes(np.arange(_NODES), rows[:1] * _NODES)
    frames = {kind: [(kind.DataFrame([row]),) for row in rows] for kind in (pandas, polars)}
    return medians(
        {
            "array": (student.logits, arrays),
            "dict": (student.predict_proba, [(row,) for row in rows]),
            "wide dict": (wide.predict_proba, [(row,) for row in wide_rows]),
            "pandas": (student.predict_proba, frames[pandas]),
            "read pandas": (lambda frame: frame.iloc[0].to_dict(), frames[pandas]),
            "polars": (student.predict_proba, frames[polars]),
            "read polars": (lambda frame: frame.row(0, named=True), frames[polars]),
            "probabilities": (student.predict_proba, arrays),
            "float64": (student.logits, [(x.astype(np.float64),) for (x,) in arrays]),
            "1-D": (student.logits, [(x[0],) for (x,) in arrays]),
            "text ids": (
                student.logits,
                [(*x, one.tolist()) for x, one in zip(arrays, ids, strict=True)],
            ),
            "text array": (student.logits, [(*x, one) for x, one in zip(arrays, ids, strict=True)]),
            "id array": (
                numbered.logits,
                [(*x, one) for x, one in zip(arrays, numbers, strict=True)],
            ),
        }
    )


_COMPARISONS = {
    "dict": (f"a dict of {_FEW} mixed columns to probabilities", "array"),
    "probabilities": ("`predict_proba`", "array"),
    "float64": ("a float64 row", "array"),
    "1-D": ("a 1-D row", "array"),
    "text ids": (f"{_NEIGHBORS} neighbours as text ids, each hashed anew", "array"),
    "text array": (f"{_NEIGHBORS} neighbours as an array of text", "array"),
    "id array": (f"{_NEIGHBORS} neighbours as an array of integers", "array"),
    "pandas": ("a one-row pandas frame", "read pandas"),
    "polars": ("a one-row Polars frame", "read polars"),
}
_BASES = {
    "array": "`logits` on a float32 row",
    "read pandas": "`iloc[0].to_dict()`",
    "read polars": "`row(0, named=True)`",
}


def forms_of_a_row(bench: Workbench) -> str:
    times = bench.once("forms of a row", _forms, _mixed_run(bench, _FEW), _mixed_run(bench, _MANY))
    rows = [
        [
            title,
            f"{times[name]:.2f}",
            _BASES[base],
            f"{times[base]:.2f}",
            f"{times[name] / times[base]:.1f}x",
        ]
        for name, (title, base) in _COMPARISONS.items()
    ]
    further = (times["wide dict"] - times["dict"]) / (_MANY - _FEW)
    rows.insert(1, [f"each further column, up to {_MANY}", f"{further:.3f}", "", "", ""])
    return format_table(["one synthetic row", "µs", "compared with", "its µs", "ratio"], rows)
