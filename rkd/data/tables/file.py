"""A table in one or more files, as Arrow columns. Text files give text columns, so `007` stays."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.errors import RkdError
from rkd.base.limits import check_limit

from . import layout as lines_of
from .formats import (
    BATCH_CELLS,
    Batches,
    Sheet,
    feather_batches,
    in_batches,
    json_batches,
    parquet_batches,
)
from .layout import DELIMITERS, SAMPLE_LINES, SPACES, Layout
from .remote import Location, size_of
from .size import estimated_rows
from .storage import (
    DAMAGED,
    EXCEL,
    FEATHER,
    JSON_LINES,
    PARQUET,
    decompressed,
    is_parquet,
    parts_of,
    stem_and_format,
)
from .table import Conventions, Table, is_named, plain_name

_TYPED = {
    **dict.fromkeys(PARQUET, parquet_batches),
    **dict.fromkeys(FEATHER, feather_batches),
    **dict.fromkeys(JSON_LINES, json_batches),
}
_BYTE_ORDER_MARK = "\ufeff"
_BACKSLASH = (
    'has a backslash before a quote, as Spark and MySQL write. Save it with "" for a quote '
    "(Spark's option escape='\"'), or as Parquet"
)


class TableFile:
    """`expected` are names that mark the header row.

    A file with no header is refused, unless `is_data` says that its first row is data; its columns
    are then named 1, 2 and so on. Columns of one name are refused, unless `is_spare` says of that
    plain name that it will not be read. An empty row is skipped, unless the file lacks the column
    `known_by`: its rows are then known by their places alone, so each is kept.
    """

    def __init__(
        self,
        path: Location,
        expected: Iterable[str] = (),
        conventions: Conventions | None = None,
        is_data: Callable[[Layout], bool] | None = None,
        *,
        is_spare: Callable[[str], bool] = lambda name: False,
        known_by: str | None = None,
    ) -> None:
        self.path, self.parts = path, parts_of(path)
        self.done = 0.0
        """The share of the table that has been read."""
        self._has_header = True
        self._untyped: set[str] = set()
        self.empty_rows = 0
        """How many were kept."""
        self._is_spare, self._known_by = is_spare, known_by
        self._conventions = conventions or Conventions()
        self._expected, self._is_data = set(map(plain_name, expected)), is_data

    def batches(self, most_rows: int | None = None) -> Iterator[Table]:
        """At least one, of bounded size."""
        first = None
        for batch in self._arrow_tables():
            first = first or (self.table(batch) if len(batch) else None)
            size = most_rows or max(1, len(batch))
            for start in range(0, len(batch) if first else 0, size):
                table = self.table(batch.slice(start, size))
                yield replace(table, first=first, settled=first.settled) if first else table
        if first is None:
            yield self.table(batch)

    def estimated_rows(self) -> int:
        """Exact for Parquet. Other files are judged by their sizes, and how the largest starts."""
        paths, rows = [path for path, _ in self.parts], 0
        measured = paths if all(map(is_parquet, paths)) else [max(paths, key=size_of)]
        for path in measured:
            with _reading(path):
                rows += estimated_rows(path)
        return rows * sum(map(size_of, paths)) // max(1, sum(map(size_of, measured)))

    def read(self, chosen: Callable[[Iterator[Any]], list[Any]] = list) -> Table:
        """The whole, or the Arrow tables that are `chosen` of it."""
        batches = chosen(self._arrow_tables())
        try:
            whole = pa.concat_tables(batches, promote_options="permissive")
        except pa.ArrowException as error:
            raise RkdError(f"The parts of {self.path} do not agree: {error}") from None
        # Parquet gives a category of numbers back as plain numbers, and only pandas' note tells.
        noted = (batches[0].schema.pandas_metadata or {}).get("columns", ())
        names = (plain_name(one["name"]) for one in noted if one["pandas_type"] == "categorical")
        self._conventions = replace(
            self._conventions,
            categories=frozenset(names),
            untyped=frozenset(self._untyped),
            quotes_numbers=stem_and_format(self.parts[0][0])[1] in JSON_LINES,
            has_header=self._has_header,
        )
        return replace(self.table(whole), parts=len(self.parts))

    def table(self, batch: Any) -> Table:
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        return Table(str(self.path), columns, len(batch), self._conventions)

    def _arrow_tables(self) -> Iterator[Any]:
        """At least one for each part."""
        names = None
        for number, (path, shared) in enumerate(self.parts):
            with _reading(path):
                for batch, done in self._part(path):
                    for name in shared.keys() - set(batch.column_names):
                        cells = pa.repeat(pa.scalar(shared[name], pa.string()), len(batch))
                        batch = batch.append_column(name, cells)
                        self._untyped.add(plain_name(name))
                    names = names or set(batch.column_names)
                    if odd := names ^ set(batch.column_names):
                        raise RkdError(
                            f"Only some parts of {self.path} have a column {min(odd)!r}: "
                            f"{path.name} differs from {self.parts[0][0].name}. A folder must "
                            "hold the parts of one table, or tables named nodes and edges. Of "
                            "several tables, give the questions in --data, timed rows in --events, "
                            "and those with a row for each key in --lookup."
                        )
                    self.done = (number + done) / len(self.parts)
                    yield batch

    def _part(self, path: Location) -> Batches:
        form = stem_and_format(path)[1]
        if form not in _TYPED:
            yield from self._excel(path) if form in EXCEL else self._text(path)
            return
        kept = None
        for batch, done in _TYPED[form](path):
            kept = kept or self._kept(batch.column_names)
            yield batch.select(kept), done

    def _kept(self, names: list[str]) -> list[int]:
        """The places of the named columns, and of only the first where a spare name repeats."""
        check_limit("features", len(names), str(self.path))
        places: dict[str, int] = {}
        for place, name in enumerate(names):
            plain = plain_name(name)
            repeated = is_named(name) and places.setdefault(plain, place) != place
            if repeated and (plain in self._expected or not self._is_spare(plain)):
                raise RkdError(
                    f"{self.path} has more than one column named {name.strip()!r}. Rename one, "
                    "or if neither is needed, name it in --ignore when distilling."
                )
        return list(places.values())

    def _keeps_empty(self, names: list[str]) -> bool:
        return bool(self._known_by) and plain_name(self._known_by) not in map(plain_name, names)

    def _named(self, names: list[str], batches: Batches) -> Batches:
        """The rows below a header, under its `names`."""
        kept, keeps_empty = self._kept(names), self._keeps_empty(names)
        self._untyped.update(map(plain_name, names))
        for batch, done in batches:
            filled = _without_empty_rows(batch)
            if keeps_empty:
                self.empty_rows += len(batch) - len(filled)
            rows = (batch if keeps_empty else filled).select(kept)
            yield rows.rename_columns([names[place] for place in kept]), done

    def _excel(self, path: Location) -> Batches:
        sheet = Sheet(path, self._expected)
        names = self._names(path, sheet.layout)
        rows = sheet.below(sheet.layout.stop if self._has_header else sheet.layout.start)
        return self._named(names, in_batches(rows))

    def _text(self, path: Location) -> Batches:
        with decompressed(path) as (stream, _):
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            written = list(islice(text, SAMPLE_LINES))
        lines = [line.removeprefix(_BYTE_ORDER_MARK) for line in written]
        layout = lines_of.layout_of(lines, self._expected)
        names = self._names(path, layout)
        if lines_of.has_backslashed_quote("".join(lines), layout.delimiter):
            raise RkdError(f"{path} {_BACKSLASH}.")
        self._conventions = replace(self._conventions, semicolons=layout.delimiter == ";")
        skipped = layout.stop if self._has_header else layout.start
        keeps_empty = self._keeps_empty(names)
        has_rows = any(line.strip() or keeps_empty for line in lines[skipped:])

        def batches() -> Batches:
            yield pa.table([pa.array([], pa.string())] * len(names), names), 0.0
            if len(lines) < SAMPLE_LINES and not has_rows:
                return
            block = max(4 * BATCH_CELLS, 8 * max(map(len, lines)))
            with decompressed(path) as (stream, done):
                stream.read(len("".join(written[:skipped]).encode()))
                for batch in _rows(stream, layout, block, keeps_empty):
                    yield batch, done()

        return self._named(names, batches())

    def _names(self, path: Location, layout: Layout) -> list[str]:
        header = layout.header
        if not header:
            raise RkdError(f"{path} is empty: it has no header row.")
        self._has_header = layout.named or not (self._is_data and self._is_data(layout))
        if not self._has_header:
            return [str(place + 1) for place in range(len(header))]
        numeric = sum(map(lines_of.is_number, header)) >= len(header) / 2
        if numeric and not layout.named and not lines_of.are_column_numbers(header):
            raise RkdError(
                f"{path} starts with a row of numbers, so its header is missing. "
                "Add a first line that names the columns."
            )
        return header


@contextmanager
def _reading(path: Location) -> Iterator[None]:
    try:
        yield
    except (*DAMAGED, csv.Error, UnicodeDecodeError) as error:
        if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
            raise RkdError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        if '\\"' in str(error):
            raise RkdError(f"{path} {_BACKSLASH}.") from None
        raise RkdError(f"{path} cannot be read: {error}") from None


def _rows(stream: Any, layout: Layout, block: int, keeps_empty: bool) -> Iterator[Any]:
    """Tables of text columns. An empty line is a whole row only in a file of one column."""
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
            ignore_empty_lines=width > 1 or not keeps_empty,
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
        if not pa.types.is_string(cells.type):
            return pc.is_valid(cells)
        return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)

    if pc.all(filled(batch.column(0)), min_count=0).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))
