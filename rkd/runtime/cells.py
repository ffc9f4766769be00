"""Raw rows that are not plain dicts, turned into what the kernel reads."""

import datetime
import importlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import Column, Encoding
from rkd.student.plain_cells import UnusualCell

from . import layout

if TYPE_CHECKING:
    from rkd.data.tables.table import Table

LISTED_KINDS = "vector", "tokens"
_EPOCH = datetime.datetime(1970, 1, 1)
_MOST_ROWS_AS_DICTS = 64
"""Beyond this many rows, reading a frame by columns is quicker."""


def only_lists(encoding: Encoding) -> bool:
    return all(column.kind in LISTED_KINDS for column in encoding.columns)


def converter(column: Column) -> Callable[[Any], Any]:
    """For a cell of a type that the kernel does not know: its typed value, or `NotImplemented`."""
    return partial(_converted, column)


def _converted(column: Column, cell: Any) -> Any:
    kind = type(cell).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if column.kind == "time" and isinstance(cell, datetime.datetime):
        if cell.tzinfo or kind == "Timestamp":  # pandas takes a time without a zone as UTC too
            return cell.timestamp()
        return (cell - _EPOCH).total_seconds()
    if column.kind == "vector" and isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
        return cell.astype(np.float64, order="C")
    try:
        return column.typed(cell)
    except UnusualCell:
        return NotImplemented


@cache
def dict_reader(kind: type) -> Callable[[Any], Any]:
    """What turns a row or a few rows of this type into a list of dicts, or else gives None."""
    if any(base.__module__.startswith("pandas") for base in kind.__mro__) and hasattr(kind, "iloc"):
        return _of_pandas if hasattr(kind, "columns") else _of_series
    if hasattr(kind, "height"):
        return _of_polars
    if hasattr(kind, "column_names") and hasattr(kind, "to_pylist"):
        return _of_arrow
    return dict if issubclass(kind, Mapping) else _of_sequence


def _named(names: list[Any], rows: Iterable[Iterable[Any]]) -> list[dict[Any, Any]] | None:
    dicts = [dict(zip(names, row, strict=True)) for row in rows]
    return dicts if dicts and len(dicts[0]) == len(names) else None


def _of_pandas(frame: Any) -> Any:
    """One row is read from pandas' blocks of like columns, since `iloc` is far slower."""
    if (count := len(frame.index)) > _MOST_ROWS_AS_DICTS:
        return None
    if count != 1:
        return _named(frame.columns.tolist(), frame.to_numpy(object).tolist())
    names, row = _listed(frame.columns.array), dict[Any, Any]()
    for block in frame._mgr.blocks:
        values, places = block.values, block.mgr_locs.as_array.tolist()
        if type(values) is np.ndarray:
            row.update(zip(map(names.__getitem__, places), values.ravel().tolist(), strict=True))
        elif values.ndim == 1:
            row[names[places[0]]] = _listed(values)[0]
        else:
            row.update((names[place], values[n, 0]) for n, place in enumerate(places))
    return [row] if len(row) == len(names) else None


def _listed(values: Any) -> list[Any]:
    """Arrow lists its own text several times sooner than pandas does."""
    arrow = type(values).__name__ == "ArrowStringArray"
    listed: list[Any] = values.__arrow_array__().to_pylist() if arrow else values.tolist()
    return listed


def _of_series(row: Any) -> Any:
    return _named(row.index.tolist(), [row.tolist()])


def _of_polars(frame: Any) -> Any:
    return _named(frame.columns, frame.rows()) if frame.height <= _MOST_ROWS_AS_DICTS else None


def _of_arrow(table: Any) -> Any:
    few = table.num_rows <= _MOST_ROWS_AS_DICTS
    return table.to_pylist() if few and len(set(table.column_names)) == table.num_columns else None


def _of_sequence(rows: Any) -> Any:
    mappings = isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows)
    return list(map(dict, rows)) if mappings else None


def require_table_readers(needed_for: str = "Reading a data frame") -> None:
    """An install for dicts and arrays alone leaves them out."""
    try:
        importlib.import_module("pyarrow")
    except ImportError as error:
        raise RkdError(
            f"{needed_for} needs pyarrow. Install rkd with its 'tables' extra: "
            "pip install '.[tables]'"
        ) from error


def cells_of(x: Any, encoding: Encoding) -> tuple[Array, list[Any]] | None:
    """`cells_of_table` for a pandas, Polars or Arrow frame, and None for anything else."""
    if not hasattr(type(x), "columns") and not hasattr(type(x), "column_names"):
        return None
    require_table_readers()
    from rkd.data.tables.frames import table_of

    return cells_of_table(table_of(x), encoding)


def cells_of_table(table: "Table", encoding: Encoding) -> tuple[Array, list[Any]] | None:
    """`layout.CELL` `[rows, columns]`, and the buffers that those point into.

    Numbers, times and vectors are read first, so that any spelling will do. A table with tokens is
    left to the reference.
    """
    import pyarrow as pa

    from rkd.data.tables.cells import as_text
    from rkd.data.tables.encode import typed_values

    if not table.rows or any(column.kind == "tokens" for column in encoding.columns):
        return None
    # Filled column by column, and turned once.
    sizes, values = np.empty((2, len(encoding.columns), table.rows), np.int64)
    kept = []
    for column, size, value in zip(encoding.columns, sizes, values, strict=True):
        if column.kind == "vector":
            kept.append(numbers := np.ascontiguousarray(typed_values(table, column), np.float64))
            size[:] = layout.DOUBLES - column.width
            value[:] = numbers.ctypes.data + 8 * column.width * np.arange(table.rows)
        elif column.kind in ("number", "time"):
            size[:] = layout.NUMBER if column.kind == "number" else layout.SECONDS
            value.view(np.float64)[:] = typed_values(table, column)
        elif _is_plain(cells := table.carried(column.name), pa.int64()):
            size[:], value[:] = layout.INTEGER, np.asarray(cells)
        else:
            if not _is_plain(cells, pa.large_string()):
                cells = as_text(table, column.name, cells)
            size[:], value[:], text = text_spans(cells)
            kept.append(text)
    cells = np.empty((table.rows, len(encoding.columns)), layout.CELL)
    cells["size"], cells["value"] = sizes.T, values.T
    return cells, kept


def text_spans(text: Any) -> tuple[Array, Array, Any]:
    """Each size and address of Arrow text, a null being empty, and the array that holds them."""
    text = (text.fill_null("") if text.null_count else text).cast("large_string")
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.diff(bounds), bounds[:-1] + (data.address if data else 0), text


def _is_plain(cells: Any, arrow_type: Any) -> bool:
    return getattr(cells, "type", None) == arrow_type and not cells.null_count
