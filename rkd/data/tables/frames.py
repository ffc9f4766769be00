"""Rows held in memory, in any of the usual containers, as a table."""

from collections.abc import Collection, Mapping
from typing import Any

from rkd.base.errors import RkdError

from .table import Table, check_distinct, plain_name

_SOURCE = "The input"


def table_of(rows: Any, list_columns: Collection[str] = ()) -> Table:
    """A pandas, Polars or Arrow frame, a dict of columns, one row, or a list of rows.

    A row is a dict, a named tuple or a pandas Series. `list_columns` have a list in each cell,
    which tells one row of them from a dict of columns.
    """
    if hasattr(rows, "collect"):
        rows = rows.collect()
    if isinstance(rows, list | tuple) and not hasattr(rows, "_asdict"):
        return _of_rows([_as_dict(row) for row in rows])
    if names := getattr(getattr(rows, "dtype", None), "names", None):
        return _of_columns({name: rows[name].tolist() for name in names})
    for attribute in ("column_names", "columns"):
        if hasattr(type(rows), attribute):
            names = list(getattr(rows, attribute))
            check_distinct(_SOURCE, names)
            return _of_columns({name: rows[name] for name in names})
    named = _as_dict(rows)
    if named and all(isinstance(cells, Mapping) for cells in named.values()):
        index = list(dict.fromkeys(key for cells in named.values() for key in cells))
        return _of_columns({name: [cells.get(k) for k in index] for name, cells in named.items()})
    return _of_rows([named]) if _is_one_row(named, list_columns) else _of_columns(named)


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
