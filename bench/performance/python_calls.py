"""The calls of the page on Python, each on a small and a large table of synthetic payments."""

import os
import pickle
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.errors import require
from rkd.data.datasets.payments import payments
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.report.timing import time_calls
from rkd.sklearn import StudentClassifier, StudentRegressor

from ..tables import format_table
from .workbench import Workbench

_SIZES = {"small": (1_000, 1), "large": (20_000, 100_000)}
"""The rows that are learned, and the rows that are answered."""
_DAYS, _SECONDS = 20, 0.3
_LINKS = "card", "merchant"
_PLAIN = {"ignore": _LINKS}
_REMEMBERING = {"link": _LINKS, "time_column": "time", "label_time": "1d"}


def _once(call: Callable[[], Any]) -> float:
    return float(time_calls(call, [()], 0, least=1)[0]) / 1e3


def _repeated(call: Callable[[], Any]) -> float:
    """Milliseconds, once it has warmed up."""
    call()
    return float(np.median(time_calls(call, [()], _SECONDS))) / 1e3


def _reading(table: Any, folder: Path) -> dict[str, float]:
    polars, duckdb = require("polars", "dev"), require("duckdb", "dev")
    (frame := table.to_pandas()).to_parquet(file := folder / "table.parquet")
    sources = {"a Parquet file": file, "pandas": frame, "Polars": polars.from_arrow(table)}
    sources |= {"Arrow": table, "DuckDB": duckdb.read_parquet(str(file))}
    options = DataOptions(label_column="fraud", link=_LINKS, time_column="time")
    return {
        f"reading {name} for `distill`": _repeated(lambda: load_graph(source, options))  # noqa: B023
        for name, source in sources.items()
    }


def _fitting(frame: Any, asked: Any) -> tuple[dict[str, float], StudentClassifier]:
    X, y = frame.drop(columns="fraud"), frame["fraud"]
    model, unpriced = StudentClassifier(**_REMEMBERING), X.drop(columns="amount")
    StudentClassifier(**_REMEMBERING, effort=0.001).fit(X[:1000], y[:1000])  # imports and compiles
    return {
        "`StudentClassifier.fit`": _once(lambda: StudentClassifier(**_PLAIN).fit(X, y)),
        "the same, with a memory": _once(lambda: model.fit(X, y)),
        "`StudentRegressor.fit`": _once(lambda: StudentRegressor(**_PLAIN).fit(unpriced, X.amount)),
        "`predict_proba` of the estimator": _repeated(lambda: model.predict_proba(asked)),
        "`predict_proba` of its student": _repeated(lambda: model.student_.predict_proba(asked)),
        "pickling and unpickling": _repeated(lambda: pickle.loads(pickle.dumps(model))),
        "showing it in a notebook": _repeated(model.student_._repr_html_),
    }, model


def _in_mlflow(model: StudentClassifier, asked: Any, folder: Path) -> dict[str, float]:
    """With a tracking store of its own, in `folder`."""
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    flavor, mlflow = require("rkd.mlflow", "mlflow"), require("mlflow", "mlflow")
    mlflow.set_tracking_uri((folder / "store").as_uri())
    student, paths = model.student_, (folder / f"model-{n}" for n in count())
    found = {"`save_model`": _repeated(lambda: flavor.save_model(student, next(paths)))}
    with mlflow.start_run():
        found["`log_model`"] = _repeated(lambda: flavor.log_model(student, "fraud"))
    served = mlflow.pyfunc.load_model(saved := folder / "model-0")
    return found | {
        "`load_model`": _repeated(lambda: flavor.load_model(saved)),
        "`predict` of the pyfunc model": _repeated(lambda: served.predict(asked)),
    }


def _measured(learned: int, answered: int) -> dict[str, Any]:
    table = payments(days=_DAYS, per_day=learned // _DAYS)
    asked = payments(_DAYS, 1, answered).drop_columns(["id", "fraud"]).to_pandas()
    with tempfile.TemporaryDirectory() as scratch:
        found, model = _fitting(table.to_pandas(), asked)
        found = _reading(table, Path(scratch)) | found | _in_mlflow(model, asked, Path(scratch))
    return {"milliseconds": found}


def small_and_large(bench: Workbench) -> str:
    small, large = (
        bench.once(f"python calls {name}", _measured, *rows)["milliseconds"]
        for name, rows in _SIZES.items()
    )
    sizes = (f"{rows:,} rows learned, {asked:,} answered" for rows, asked in _SIZES.values())
    rows = [[name, f"{small[name]:,.2f}", f"{large[name]:,.2f}"] for name in small]
    return format_table(["milliseconds, on synthetic payments", *sizes], rows)
