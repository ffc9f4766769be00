"""CSV, TSV and Parquet tables, read through Arrow. Text files give text columns, so `007` stays."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.errors import RkdError
from rkd.base.limits import check_limit

from . import layout as lines_of
from .layout import DELIMITERS, SPACES, Layout
from .storage import DAMAGED, decompressed, is_parquet, parts_of
from .table import Conventions, Table, check_distinct, is_named, plain_name

_SAMPLE_LINES = 100
_BATCH_CELLS = 1 << 20
_BYTE_ORDER_MARK = "\ufeff"
_BACKSLASH = (
    'has a backslash before a quote, as Spark and MySQL write. Save it with "" for a quote '
    "(Spark's option escape='\"'), or as Parquet"
)


class TableFile:
    """`expected` are names that mark the header row.

    A file with no header is refused, unless `is_data` says that its first row is data; its columns
    are then named 1, 2 and so on.
    """

    def __init__(
        self,
        path: Path,
        expected: Iterable[str] = (),
        conventions: Conventions | None = None,
        is_data: Callable[[Layout], bool] | None = None,
    ) -> None:
        self.path, self.parts = path, parts_of(path)
        self.done = 0.0
        """The share of the table that has been read."""
        self.has_header = True
        self._conventions = conventions or Conventions()
        self._expected, self._is_data = set(map(plain_name, expected)), is_data

    def batches(self, most_rows: int | None = None) -> Iterator[Table]:
        """At least one, of bounded size."""
        first = None
        for batch in self._arrow_tables():
            first = first or (self._table(batch) if len(batch) else None)
            size = most_rows or max(1, len(batch))
            for start in range(0, len(batch) if first else 0, size):
                table = self._table(batch.slice(start, size))
                yield replace(table, first=first, settled=first.settled) if first else table
        if first is None:
            yield self._table(batch)

    def read(self) -> Table:
        batches = list(self._arrow_tables())
        try:
            return self._table(pa.concat_tables(batches, promote_options="permissive"))
        except pa.ArrowException as error:
            raise RkdError(f"The parts of {self.path} do not agree: {error}") from None

    def _table(self, batch: Any) -> Table:
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        return Table(str(self.path), columns, len(batch), self._conventions)

    def _arrow_tables(self) -> Iterator[Any]:
        """At least one for each part."""
        names = None
        for number, (path, shared) in enumerate(self.parts):
            try:
                for batch, done in self._parquet(path) if is_parquet(path) else self._text(path):
                    for name in shared.keys() - set(batch.column_names):
                        cells = pa.repeat(pa.scalar(shared[name], pa.string()), len(batch))
                        batch = batch.append_column(name, cells)
                    names = names or set(batch.column_names)
                    if odd := names ^ set(batch.column_names):
                        raise RkdError(
                            f"Only some parts of {self.path} have a column {min(odd)!r}."
                        )
                    self.done = (number + done) / len(self.parts)
                    yield batch
            except (*DAMAGED, csv.Error, UnicodeDecodeError) as error:
                if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
                    raise RkdError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
                if '\\"' in str(error):
                    raise RkdError(f"{path} {_BACKSLASH}.") from None
                raise RkdError(f"{path} cannot be read: {error}") from None

    def _check_header(self, names: list[str]) -> None:
        check_limit("features", len(names), str(self.path))
        check_distinct(str(self.path), names)

    def _parquet(self, path: Path) -> Iterator[tuple[Any, float]]:
        from pyarrow import parquet

        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 18) as file:
            self._check_header(file.schema_arrow.names)
            total, read = file.metadata.num_rows, 0
            if not total:
                yield file.read(), 1.0
                return
            group = file.metadata.row_group(0)
            values = sum(group.column(n).num_values for n in range(group.num_columns))
            per_row = values // max(1, group.num_rows)
            for batch in file.iter_batches(max(256, _BATCH_CELLS // max(16, per_row))):
                read += len(batch)
                yield pa.Table.from_batches([batch]), read / total

    def _text(self, path: Path) -> Iterator[tuple[Any, float]]:
        with path.open("rb") as file:
            text = io.TextIOWrapper(decompressed(path, file), "utf-8", newline="")
            written = list(islice(text, _SAMPLE_LINES))
        lines = [line.removeprefix(_BYTE_ORDER_MARK) for line in written]
        layout = lines_of.layout_of(lines, self._expected)
        names = self._names(path, layout)
        if lines_of.has_backslashed_quote("".join(lines), layout.delimiter):
            raise RkdError(f"{path} {_BACKSLASH}.")
        self._conventions = replace(self._conventions, semicolons=layout.delimiter == ";")
        skipped = layout.stop if self.has_header else layout.start
        kept = [place for place, name in enumerate(names) if is_named(name)]
        yield pa.table({names[place]: pa.array([], pa.string()) for place in kept}), 0.0
        if len(lines) < _SAMPLE_LINES and not any(map(str.strip, lines[skipped:])):
            return
        with pa.OSFile(str(path)) as file:
            stream = decompressed(path, file)
            stream.read(len("".join(written[:skipped]).encode()))
            for batch in _rows(stream, layout, max(4 * _BATCH_CELLS, 8 * max(map(len, lines)))):
                batch = _without_empty_rows(batch).select(kept)
                yield batch.rename_columns([names[p] for p in kept]), file.tell() / file.size()

    def _names(self, path: Path, layout: Layout) -> list[str]:
        header = layout.header
        if not header:
            raise RkdError(f"{path} is empty: it has no header row.")
        self.has_header = layout.named or not (self._is_data and self._is_data(layout))
        if not self.has_header:
            return [str(place + 1) for place in range(len(header))]
        numeric = sum(map(lines_of.is_number, header)) >= len(header) / 2
        if numeric and not layout.named and not lines_of.are_column_numbers(header):
            raise RkdError(
                f"{path} starts with a row of numbers, so its header is missing. "
                "Add a first line that names the columns."
            )
        self._check_header(header)
        return header


def _rows(stream: Any, layout: Layout, block: int) -> Iterator[Any]:
    """Tables of text columns."""
    from pyarrow import csv as arrow_csv

    width, spaced = len(layout.header), layout.delimiter == SPACES
    places = [str(place) for place in range(1 if spaced else width)]
    reader = arrow_csv.open_csv(
        stream,
        arrow_csv.ReadOptions(column_names=places, block_size=block),
        arrow_csv.ParseOptions(
            delimiter="\x1f" if spaced else layout.delimiter,
            quote_char=not spaced and '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(DELIMITERS + ' "') else "skip"
            ),
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
    )
    for batch in reader:
        table = pa.Table.from_batches([batch])
        if spaced:
            lines = pc.utf8_trim_whitespace(_without_empty_rows(table).column(0))
            cells = pc.ascii_split_whitespace(lines, max_splits=width - 1)
            table = pa.table({str(place): pc.list_element(cells, place) for place in range(width)})
        yield table


def _without_empty_rows(batch: Any) -> Any:
    def filled(cells: Any) -> Any:
        return pc.not_equal(pc.utf8_trim_whitespace(cells), "")

    if pc.all(filled(batch.column(0)), min_count=0).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))
