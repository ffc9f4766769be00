"""The formats whose columns have types, each read by its own library.

A reader gives at least one Arrow table, each with the share of the file that has been read.
"""

import csv
import datetime
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.errors import RkdError

from .layout import SAMPLE_LINES, Layout, layout_with
from .remote import Location, opened
from .storage import READ_BYTES, decompressed

Batches = Iterator[tuple[Any, float]]
BATCH_CELLS = 1 << 20
_LONGEST_LINE = 1 << 24
_EXCEL_DAY_ZERO = datetime.datetime(1899, 12, 31)
"""Excel stores a time of day as a moment of this day."""


def parquet_batches(path: Location) -> Batches:
    from pyarrow import parquet

    with opened(path) as source:
        file = parquet.ParquetFile(source, pre_buffer=False, buffer_size=READ_BYTES)
        total, read = file.metadata.num_rows, 0
        if not total:
            yield file.read(), 1.0
            return
        group = file.metadata.row_group(0)
        values = sum(group.column(n).num_values for n in range(group.num_columns))
        for batch in file.iter_batches(_batch_rows(values // max(1, group.num_rows))):
            read += len(batch)
            yield without_views(pa.Table.from_batches([batch])), read / total


def _batch_rows(values_in_a_row: int) -> int:
    return max(256, BATCH_CELLS // max(16, values_in_a_row))


def in_batches(table: Any) -> Batches:
    total, size = max(1, len(table)), _batch_rows(table.num_columns)
    for start in range(0, total, size):
        yield table.slice(start, size), min(1.0, (start + size) / total)


def feather_batches(path: Location) -> Batches:
    with opened(path) as file:
        return in_batches(without_views(pa.ipc.open_file(file).read_all()))


def without_views(table: Any) -> Any:
    """Text and lists may come as views, which few of Arrow's functions take."""
    if not any("_view" in str(kind) for kind in table.schema.types):
        return table
    columns = (_as_plain_lists(cells) for cells in table.columns)
    plain = [cells.cast(_without_views(cells.type)) for cells in columns]
    return pa.table(plain, table.column_names, metadata=table.schema.metadata)


def _as_plain_lists(cells: Any) -> Any:
    """Arrow's own cast of a list view gives wrong offsets."""
    if not (pa.types.is_list_view(cells.type) or pa.types.is_large_list_view(cells.type)):
        return cells
    cells = cells.combine_chunks()
    offsets = np.r_[0, np.cumsum(pc.list_value_length(cells).fill_null(0), dtype=np.int64)]
    return pa.LargeListArray.from_arrays(offsets, cells.flatten(), mask=cells.is_null())


def _without_views(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_without_views(kind.value_type))
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def json_batches(path: Location) -> Batches:
    """Read whole, since a late line may bring a new key or a column's first fraction."""
    from pyarrow import json

    def read(texts: list[str]) -> Any:
        schema = pa.schema([(name, pa.string()) for name in texts])
        with decompressed(path) as (stream, _):
            return json.read_json(
                stream,
                json.ReadOptions(block_size=_LONGEST_LINE),
                json.ParseOptions(explicit_schema=schema),
            )

    try:
        table = read([])
    except pa.ArrowInvalid as error:
        raise RkdError(
            f"{path} cannot be read as JSON Lines, which is UTF-8 text with an object on each "
            f"line, one type for each key, and null, not NaN, for a gap. {error}"
        ) from None
    # Arrow makes times of text that looks like them, which would respell an id or a label.
    if dated := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        table = read(dated).select(table.column_names)
    return in_batches(table)


class Sheet:
    """The sheet of a workbook that holds the table. `expected` are names that mark its header."""

    def __init__(self, path: Location, expected: set[str]) -> None:
        import fastexcel

        logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of each empty column
        try:
            self._book = fastexcel.read_excel(path.read_bytes())
            layouts = {name: self._layout(name, expected) for name in self._book.sheet_names}
        except fastexcel.FastExcelError as error:
            raise RkdError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
        filled = [name for name, layout in layouts.items() if layout.header]
        names = [name for name in filled if layouts[name].named] or filled or list(layouts)[:1]
        if len(names) != 1:
            raise RkdError(
                f"{path} has tables in the sheets {', '.join(map(repr, names))}. "
                "Save the one to read as a file of its own."
            )
        self._name, self.layout = names[0], layouts[names[0]]

    def _layout(self, name: str, expected: set[str]) -> Layout:
        sheet = self._book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=SAMPLE_LINES, dtypes="string"
        )
        columns = sheet.to_arrow().to_pydict().values() if sheet.visible == "visible" else ()
        text = io.StringIO()
        for row in zip(*columns, strict=True):
            csv.writer(text).writerow(" ".join((cell or "").split()) for cell in row)
        return layout_with(text.getvalue().splitlines(), ",", expected)

    def below(self, skipped: int) -> Any:
        """The rows after the first `skipped`, with typed columns."""
        sheet = self._book.load_sheet(
            self._name, header_row=None, skip_rows=skipped, schema_sample_rows=None
        )
        batch = sheet.to_arrow()
        return pa.table(list(map(_as_meant, batch.columns)), batch.column_names)


def _as_meant(cells: Any) -> Any:
    """Excel has no type for whole numbers or for times of day."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            if pc.all(pc.less(pc.abs(cells), 2.0**53)).as_py():
                return cells.cast(pa.int64())
    elif pa.types.is_timestamp(cells.type):
        days = pc.floor_temporal(cells, unit="day")
        if days.drop_null().unique().to_pylist() == [_EXCEL_DAY_ZERO]:
            return cells.cast(pa.time32("ms"))
    return cells
