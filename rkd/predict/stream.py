"""`rkd predict`: stream rows through a student, in constant memory."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from rich.console import Console
from rich.progress import Progress

from rkd.base.arrays import Matrix
from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.base.threads import usable_cores
from rkd.data.matrix_files import read_rows
from rkd.data.tables.file import TableFile, find_table
from rkd.data.tables.write import csv_bytes
from rkd.runtime.student import Student

from .batches import Scorer

_Item = TypeVar("_Item")
_BATCH_CELLS = 1 << 22


def _in_order(work: Callable[[_Item], Any], items: Iterable[_Item]) -> Iterator[Any]:
    """`map` on every core, reading only a few items ahead."""
    threads, pending = min(8, usable_cores()), deque[Future[Any]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _array_batches(x: Matrix) -> Iterator[tuple[Any, int, float]]:
    count = x.shape[0]
    size = max(256, _BATCH_CELLS // x.shape[1])
    for start in range(0, max(count, 1), size):
        yield x[start : start + size], start, min(1.0, (start + size) / max(count, 1))


def _table_batches(file: TableFile) -> Iterator[tuple[Any, int, float]]:
    start = 0
    for table in file.batches():
        yield table, start, file.done
        start += table.rows


def predict(
    student: Student,
    source: Path,
    out: Path | None,
    edges: Path | None = None,
    features: Path | None = None,
    id_column: str | None = None,
    decimal: str | None = None,
) -> int:
    """Write CSV, or Parquet if `out` is named so, and return the number of rows."""
    if source.is_dir():
        if student.network.pool and not edges and any(source.glob("edges.*")):
            edges = find_table(source, "edges")
        source = find_table(source, "nodes")
    for path in (source, edges, features):
        if out and path and out.exists() and path.exists() and out.samefile(path):
            raise RkdError(f"--out would overwrite the input {path}.")
    scorer = Scorer(student, source.parent, edges, features, id_column)
    if student.network.pool and not edges:
        print("No --edges given, so each row is scored without neighbours.", file=sys.stderr)
    if source.suffix.lower() in {".npy", ".npz"}:
        batches = _array_batches(read_rows(source))
    else:
        batches = _table_batches(TableFile(source, scorer.expected_columns(), decimal))
    as_parquet = out is not None and out.suffix.lower() == ".parquet"

    def score(numbered: tuple[int, tuple[Any, int, float]]) -> tuple[Any, int, float]:
        number, (batch, start, done) = numbered
        table = scorer.score(batch, start)
        return table if as_parquet else csv_bytes(table, header=not number), len(table), done

    console, rows = Console(stderr=True), 0
    hidden = not console.is_terminal or (out is None and sys.stdout.isatty())
    with ExitStack() as stack:
        bar = stack.enter_context(Progress(console=console, disable=hidden, redirect_stdout=False))
        task = bar.add_task("predicting", total=1)
        path = out and stack.enter_context(atomic_file(out))
        writer: Any = None if path else sys.stdout.buffer
        for result, count, done in _in_order(score, enumerate(batches)):
            if path and writer is None:
                writer = stack.enter_context(
                    _parquet_writer(path, result.schema) if as_parquet else path.open("wb")
                )
            writer.write(result)
            rows += count
            bar.update(task, completed=done)
    return rows


def _parquet_writer(path: Path, schema: pa.Schema) -> Any:
    from pyarrow import parquet

    return parquet.ParquetWriter(path, schema, use_dictionary=["label"], write_statistics=False)
