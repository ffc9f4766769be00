"""CSV, TSV and Parquet files, read through Arrow. Text files give text columns, so `007` stays."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rkd.base.errors import RkdError
from rkd.base.limits import check_limit

from .cells import decimal_mark
from .table import Table, check_distinct, is_named, plain_name

SUFFIXES = (".csv", ".tsv", ".parquet")
_DELIMITERS = ";\t,|"
_SAMPLE_LINES = 100
_BATCH_CELLS = 1 << 20


def find_table(folder: Path, stem: str) -> Path:
    found = [p for p in folder.iterdir() if p.stem.lower() == stem and p.suffix.lower() in SUFFIXES]
    if len(found) != 1:
        has = " and ".join(sorted(path.name for path in found)) or "none"
        raise RkdError(f"{folder} needs one of {stem}.csv, .tsv or .parquet; it has {has}.")
    return found[0]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    header_lines: int
    rank: tuple[bool, int]


def _layout(lines: list[str], delimiter: str, expected: set[str]) -> _Layout:
    """Find the header below any titles, and rank how well `delimiter` explains the lines."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(row, reader.line_num) for row in reader if any(map(str.strip, row))]
    width = Counter(len(row) for row, _ in reversed(rows)).most_common(1)[0][0] if rows else 0
    filled = [sum(map(bool, map(str.strip, row))) for row, _ in rows]
    fitting = [n for n, (row, _) in enumerate(rows) if len(row) == width]
    named = [n for n, (row, _) in enumerate(rows) if expected & set(map(plain_name, row))]
    named = [n for n in named if n in fitting] or named
    full = [n for n in fitting if filled[n] >= min(width, max(2, max(filled) - 1))]
    if not named and not full:
        return _Layout(delimiter, [], 0, (False, 0))
    first = (named or full)[0]
    header, line = rows[first]
    agreeing = sum(len(row) == len(header) for row, _ in rows[first:])
    return _Layout(delimiter, header, line, (bool(named), agreeing * (1 + (len(header) > 1) * 99)))


class TableFile:
    """`expected` are names that mark the header row. `decimal` overrides what the cells show."""

    def __init__(
        self, path: Path, expected: Sequence[str] = (), decimal: str | None = None
    ) -> None:
        if not path.is_file():
            raise RkdError(f"{path} does not exist.")
        self.path, self.decimal = path, decimal
        self.done = 0.0
        """The share of the file that has been read."""
        self._expected = set(map(plain_name, expected))

    def batches(self) -> Iterator[Table]:
        """At least one, of bounded size."""
        return self._tables(whole=False)

    def read(self) -> Table:
        (table,) = self._tables(whole=True)
        return table

    def _tables(self, whole: bool) -> Iterator[Table]:
        try:
            yield from (self._parquet if self.path.suffix.lower() == ".parquet" else self._text)(
                whole
            )
        except (pa.ArrowException, csv.Error, UnicodeDecodeError) as error:
            if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
                raise RkdError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
            raise RkdError(f"{self.path} cannot be read: {error}") from None

    def _check_header(self, names: list[str]) -> None:
        check_limit("features", len(names), str(self.path))
        check_distinct(str(self.path), names)

    def _parquet(self, whole: bool) -> Iterator[Table]:
        from pyarrow import parquet

        with parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 18) as file:
            names, total, read = file.schema_arrow.names, file.metadata.num_rows, 0
            self._check_header(names)
            values = (
                sum(
                    file.metadata.row_group(0).column(n).num_values
                    for n in range(file.metadata.num_columns)
                )
                if total
                else 0
            )
            per_row = values // max(1, file.metadata.row_group(0).num_rows) if total else 1
            size = max(256, _BATCH_CELLS // max(16, per_row))
            for batch in [file.read()] if whole or not total else file.iter_batches(size):
                read += len(batch)
                self.done = read / max(total, 1)
                columns = dict(zip(names, batch.columns, strict=True))
                yield Table(str(self.path), columns, len(batch), self.decimal)

    def _text(self, whole: bool) -> Iterator[Table]:
        with self.path.open(encoding="utf-8-sig", newline="") as text:
            lines = list(islice(text, _SAMPLE_LINES))
        layout = max((_layout(lines, d, self._expected) for d in _DELIMITERS), key=lambda c: c.rank)
        if not layout.header:
            raise RkdError(f"{self.path} is empty: it has no header row.")
        self._check_header(layout.header)
        places = [str(place) for place in range(len(layout.header))]
        decimal = self.decimal
        for number, batch in enumerate(self._text_batches(layout, places, lines, whole)):
            batch = _without_empty_rows(batch)
            if not number and not decimal:
                decimal = decimal_mark(
                    pc.utf8_trim_whitespace(c[:2000]) for c in batch.columns[:200]
                )
            columns = {
                n: c for n, c in zip(layout.header, batch.columns, strict=True) if is_named(n)
            }
            yield Table(str(self.path), columns, len(batch), decimal, layout.delimiter == ";")

    def _text_batches(
        self, layout: _Layout, places: list[str], lines: list[str], whole: bool
    ) -> Iterator[Any]:
        block = max(4 * _BATCH_CELLS, 8 * max(map(len, lines)))
        options = (
            arrow_csv.ReadOptions(column_names=places, block_size=block),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(_DELIMITERS + ' "') else "skip"
                ),
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
        size, read = self.path.stat().st_size, 0
        with pa.OSFile(str(self.path)) as file:
            marked = file.read(3) == "\ufeff".encode()
            file.seek(3 * marked + len("".join(lines[: layout.header_lines]).encode()))
            if any(map(str.strip, lines[layout.header_lines :])) or len(lines) == _SAMPLE_LINES:
                reader = arrow_csv.open_csv(file, *options)
                for batch in [reader.read_all()] if whole else reader:
                    read += block
                    self.done = min(1.0, read / size)
                    yield batch
        if not read:
            yield pa.table({place: pa.array([], pa.string()) for place in places})


def _without_empty_rows(batch: Any) -> Any:
    def filled(cells: Any) -> Any:
        return pc.not_equal(pc.utf8_trim_whitespace(cells), "")

    if pc.all(filled(batch.column(0))).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))
