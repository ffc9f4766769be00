"""Whole runs on many synthetic payments in no order, beside DuckDB's windows with LightGBM."""

import json
import os
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from rkd.base.files import atomic_file
from rkd.data.datasets.payments import each_day

from ..tables import format_table
from .streams import FLAGS
from .workbench import Workbench, timed_command, timed_process

_DAYS, _ROWS_A_CARD = 100, 50
_MOST_LATER_DAYS, _ENOUGH_LATER = 20, 1_000_000
_MOST_FOR_THE_RIVAL = 10_000_000
_UNTIMED_ROWS = 5_000_000
_UNTIMED_FLAGS = "--label-column fraud --link card --link merchant --ignore time --ignore known_at"
_SIZES = os.environ.get("RKD_BENCH_ROWS", "100000 1000000 10000000")
"""Add 100000000 on a machine with 40 GB of disk to spare."""


def _written(path: Path, rows: int, first_day: int, days: int, shuffled: bool) -> Path:
    if not path.exists():
        tables = each_day(first_day, days, rows // _DAYS, cards=rows // _ROWS_A_CARD)
        first = next(tables)
        batches = chain.from_iterable(table.to_batches() for table in chain([first], tables))
        config: dict[str, Any] = {"memory_limit": "4GB", "temp_directory": f"{path}.sorting"}
        with duckdb.connect(config=config) as engine, atomic_file(path) as partial:
            table = engine.from_arrow(pa.RecordBatchReader.from_batches(first.schema, batches))
            (table.order("hash(id)") if shuffled else table).write_parquet(str(partial))
    return path


def _ours(bench: Workbench, rows: int, table: Path, later: Path) -> dict[str, Any]:
    name, scores = f"large-{rows}", bench.folder / f"large-{rows}.json"
    cost = bench.distil(name, table, *FLAGS.split())
    timed_command("score", bench.folder / name, later, "--json", scores)
    day = _written(bench.folder / f"day-{rows}.parquet", rows, _DAYS, 1, shuffled=False)
    added = "refresh", bench.folder / name, "--data", day, "--add", "--overwrite"
    refresh = timed_command(*added, "--out", bench.folder / f"{name}-2")["seconds"]
    score = json.loads(scores.read_bytes())["live"]["average_precision"]
    return cost | {"score": score, "refresh": refresh}


def _theirs(bench: Workbench, rows: int, table: Path, later: Path) -> dict[str, Any]:
    model, rival = bench.folder / f"large-{rows}.txt", f"{__package__}.windows_rival"
    cost = timed_process("-m", rival, "train", table, model)
    timed_process("-m", rival, "score", table, model, later)
    return cost | {"score": float(model.with_suffix(".score").read_text())}


def without_time(bench: Workbench) -> str:
    """Links and no time make a store, so the whole table is held."""
    table = bench.folder / f"large-{_UNTIMED_ROWS}.parquet"
    _written(table, _UNTIMED_ROWS, 0, _DAYS, shuffled=True)
    cost = bench.distil("large-untimed", table, *_UNTIMED_FLAGS.split())
    line = [f"{_UNTIMED_ROWS:,}", f"{cost['seconds']:.0f}", f"{cost['peak_gb']:.1f}"]
    return format_table(["synthetic payments with links and no time", "s", "GB"], [line])


def from_small_to_large(bench: Workbench) -> str:
    """Both are scored on the same later days, each payment hearing all that was known by then."""
    lines = []
    for rows in map(int, _SIZES.split()):
        days = min(_MOST_LATER_DAYS, max(1, _ENOUGH_LATER * _DAYS // rows))
        table = _written(bench.folder / f"large-{rows}.parquet", rows, 0, _DAYS, shuffled=True)
        later = _written(bench.folder / f"later-{rows}.parquet", rows, _DAYS, days, shuffled=False)
        sides = [bench.once(f"large {rows}", _ours, bench, rows, table, later)]
        if rows <= _MOST_FOR_THE_RIVAL:
            sides.append(bench.once(f"large rival {rows}", _theirs, bench, rows, table, later))
        cells = [
            cell
            for one in sides
            for cell in (
                f"{one['seconds']:.0f}",
                f"{one['peak_gb']:.1f}",
                f"{100 * one['score']:.1f}",
            )
        ]
        lines.append([f"{rows:,}", *cells, *[""] * (6 - len(cells)), f"{sides[0]['refresh']:.1f}"])
    measures = "s", "GB", "average precision"
    header = [f"{side}, {measure}" for side in ("rkd", "rival") for measure in measures]
    return format_table(["synthetic payments", *header, "adding a day, s"], lines)
