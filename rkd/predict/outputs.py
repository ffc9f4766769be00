"""Where answers go: the form that a file's name asks for, and never over an input or the run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from rkd.base.addresses import check_local
from rkd.base.errors import RkdError
from rkd.data.tables.file import TableFile
from rkd.data.tables.remote import Location
from rkd.data.tables.storage import (
    ARROW_CODECS,
    EXCEL,
    FEATHER,
    JSON_LINES,
    is_glob,
    is_parquet,
    is_table,
    parts_of,
    stem_and_format,
)
from rkd.data.tables.tokens import TOKENS_FILE
from rkd.data.tables.write import csv_bytes

_NOT_WRITTEN = {*JSON_LINES, *EXCEL, *FEATHER, ".npy", ".npz", ".zip", ".xz"}
_GRAPH_FILES = {"nodes", "edges", stem_and_format(Path(TOKENS_FILE))[0], "edge_index", "x", "y"}


class Output:
    """`path` is None for standard output."""

    def __init__(self, path: Path | None) -> None:
        name = path or Path("answers.csv")
        self._parquet, self._codec = is_parquet(name), ARROW_CODECS.get(name.suffix.lower())
        form = stem_and_format(name)[1]
        self._delimiter = "\t" if form == ".tsv" else ","
        if {form, name.suffix.lower()} & _NOT_WRITTEN or (self._parquet and self._codec):
            raise RkdError(f"--out cannot write {name.name}; name a .csv, .tsv or .parquet file.")

    def prepared(self, table: pa.Table, first: bool) -> Any:
        """What the writer takes. Any thread may call this."""
        return table if self._parquet else csv_bytes(table, first, self._delimiter)

    def writer(self, path: Path, first: Any) -> Any:
        if not self._parquet:
            return pa.output_stream(str(path), compression=self._codec)
        from pyarrow import parquet

        few_values = [name for name in ("label", "labels") if name in first.column_names]
        return parquet.ParquetWriter(
            path, first.schema, use_dictionary=few_values, write_statistics=False
        )


def check_destination(
    out: Path, run: Path, inputs: Iterable[Location | None], flag: str = "--out"
) -> None:
    """Refuse an input, a file of the graph beside it, a part of it, and a file of the run."""
    check_local(out)
    target, paths = out.resolve(), [path for path in inputs if isinstance(path, Path)]
    matched = [part for path in filter(is_glob, paths) for part, _ in parts_of(path)]
    for path in (Path(str(path)).resolve() for path in (*paths, *matched) if path.exists()):
        beside = target.parent == path.parent and stem_and_format(target)[0] in _GRAPH_FILES
        same = target.exists() and (target.samefile(path) or (beside and not _is_answers(target)))
        if same or target.is_relative_to(path):
            raise RkdError(f"{flag} would overwrite the input {target if same else path}.")
    run = run.resolve()
    run = run.parent if run.name == "student" and (run.parent / "report.json").exists() else run
    if target.is_relative_to(run) and target.is_file() and not _is_answers(target):
        raise RkdError(f"{flag} would overwrite {out}, a file of the run.")


def _is_answers(path: Path) -> bool:
    """Whether an earlier `rkd predict` wrote it."""
    if not is_table(path) or stem_and_format(path)[1] in _NOT_WRITTEN:
        return False
    try:
        names = list(next(TableFile(path).batches()).names)
    except RkdError:
        return False
    answers = [name for name in names[1:] if name == "prediction" or name.startswith("p_")]
    return names[:1] == ["id"] and bool(answers)
