"""Rows held in memory, in any of the usual containers, as a table."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rkd.base.errors import RkdError
from rkd.base.limits import check_limit

from .formats import without_views
from .table import Conventions, Table, as_arrow, check_distinct, is_named, plain_name

_SOURCE = "The input"
_STREAM = "__arrow_c_stream__"
_GIVE_COLUMNS = "iloc", "get_column", "column"
"""How pandas, Polars and Arrow give one column. Any other frame is read whole, as a stream."""
_RARE_LAYOUT = re.compile(r"run_end|\w*list_view|\w*list<.*_view")
"""Arrow does not take rows from these, and its casts of a list view give wrong offsets."""
_WIDE_INTEGERS = "Int128", "UInt128"
"""Polars has them, and Arrow does not."""


def is_frame(data: Any) -> bool:
    """Of pandas, Polars or Arrow, or anything with Arrow's stream interface but a lone column."""
    named = _has(data, _STREAM, "columns", "column_names") or isinstance(data, Table)
    return named and not _has(data, "dtype")


def is_columns(data: Any) -> bool:
    """Whether it is a dict of columns, and not of a graph's tables or arrays."""
    if not isinstance(data, Mapping) or data.keys() & {"edge_index", "x_data"}:
        return False
    columns = (
        _is_sequence(c) and not is_frame(c) and not isinstance(c, Mapping) for c in data.values()
    )
    return bool(data) and all(columns) and getattr(data.get("x"), "ndim", 1) == 1


def typed_table(frame: Any, source: str, conventions: Conventions) -> Table:
    """Each column as a Parquet file would hold it. One of mixed types is text, as in a CSV file."""
    if isinstance(frame, Mapping):
        check_distinct(source, frame)
        frame = _of_columns({name: _of_numbers(_usual(cells)) for name, cells in frame.items()})
    table = _of_frame(frame, source)
    check_limit("features", len(table.names), source)
    columns, untyped = {}, set()
    for plain, name in table.names.items():
        cells = as_arrow(table.columns[name])
        if isinstance(cells, list) and len(set(map(type, cells)) - {type(None)}) == 1:
            with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
                cells = pa.array(cells)
        if isinstance(cells, list):
            cells = table[name]
            untyped.add(plain)
        columns[str(name)] = cells
    return Table(source, columns, table.rows, replace(conventions, untyped=frozenset(untyped)))


def table_of(rows: Any, list_columns: Collection[str] = ()) -> Table:
    """A frame, a dict of columns, one row, or a list of rows.

    A row is a dict, a named tuple or a pandas Series. `list_columns` have a list in each cell,
    which tells one row of them from a dict of columns.
    """
    if isinstance(rows, list | tuple) and not hasattr(rows, "_asdict"):
        return _of_rows([_as_dict(row) for row in rows])
    if names := getattr(getattr(rows, "dtype", None), "names", None):
        return _of_columns({name: rows[name].tolist() for name in names})
    if is_frame(rows):
        return _of_frame(rows, _SOURCE)
    named = _as_dict(rows)
    if named and all(isinstance(cells, Mapping) for cells in named.values()):
        index = list(dict.fromkeys(key for cells in named.values() for key in cells))
        return _of_columns({name: [cells.get(k) for k in index] for name, cells in named.items()})
    return _of_rows([named]) if _is_one_row(named, list_columns) else _of_columns(named)


def _has(value: Any, *attributes: str) -> bool:
    """Asked of the type, since a frame also gives its columns as attributes."""
    return any(hasattr(type(value), attribute) for attribute in attributes)


def _of_frame(frame: Any, source: str) -> Table:
    """The named levels of a pandas index are columns too, unless a column has that name."""
    if isinstance(frame, Table):
        return replace(frame, source=source)
    if _has(frame, "collect") and not _has(frame, _STREAM):
        frame = frame.collect()
    if _has(frame, _STREAM) and not _has(frame, *_GIVE_COLUMNS):
        try:
            frame = without_views(pa.table(frame))
        except (pa.ArrowException, OSError) as error:
            raise RkdError(f"{source} cannot be read: {error}") from None
    names = list(frame.column_names if _has(frame, "column_names") else frame.columns)
    check_distinct(source, names)
    columns = {name: frame[name] for name in names if is_named(name)}
    for level, name in enumerate(frame.index.names if _has(frame, "iloc") else ()):
        if name is not None and plain_name(name) not in map(plain_name, columns):
            columns[name] = frame.index.get_level_values(level)
    return Table(source, {name: _usual(cells) for name, cells in columns.items()}, len(frame))


def _usual(cells: Any) -> Any:
    """A column in a form that the readers of cells take."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.to_pylist() if _RARE_LAYOUT.match(str(cells.type)) else cells
    kind = getattr(cells, "dtype", None)
    if type(kind).__name__ in _WIDE_INTEGERS:
        return cells.to_list()
    if _has(getattr(kind, "categories", kind), "closed"):  # the bands that `pandas.cut` makes
        return cells.astype("category").array.rename_categories(str)
    return cells


def _of_numbers(cells: Any) -> Any:
    """A list such as `[1, 2.5]` is floats, as pandas makes it, unless that would lose digits."""
    if isinstance(cells, list) and set(map(type, cells)) - {type(None)} == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, pa.float64(), from_pandas=True)
    return cells


def _as_dict(row: Any) -> dict[Any, Any]:
    row = row._asdict() if hasattr(row, "_asdict") else row
    if not hasattr(row, "items"):
        raise RkdError(f"Expected a row with named columns, not {type(row).__name__}.")
    check_distinct(_SOURCE, (name for name, _ in row.items()))
    return dict(row.items())


def _is_sequence(value: Any) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "ndim", None) != 0
    return sized and not isinstance(value, str | bytes)


def _is_one_row(named: Mapping[Any, Any], list_columns: Collection[str]) -> bool:
    lists = set(map(plain_name, list_columns))
    others = [value for name, value in named.items() if plain_name(name) not in lists]
    if others:
        return not any(map(_is_sequence, others))
    items = [item for value in named.values() if _is_sequence(value) for item in value]
    return not any(_is_sequence(item) or str(item).startswith("[") for item in items)


def _of_rows(rows: list[dict[Any, Any]]) -> Table:
    """Only the columns that every row has, so that a forgotten one is not taken for a gap."""
    rows = [{plain_name(name): cell for name, cell in row.items()} for row in rows]
    names = [name for name in (rows[0] if rows else ()) if all(name in row for row in rows)]
    return Table(_SOURCE, {name: [row[name] for row in rows] for name in names}, len(rows))


def _of_columns(columns: dict[Any, Any]) -> Table:
    lengths = {len(cells) if _is_sequence(cells) else -1 for cells in columns.values()}
    if len(lengths) != 1 or -1 in lengths:
        raise RkdError("Each column must be a list or array, and all of one length.")
    return Table(_SOURCE, columns, lengths.pop())
