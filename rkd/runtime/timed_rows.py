"""Raw rows as a memory needs them: with their times and their ids."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array, Matrix, as_list
from rkd.base.errors import RkdError
from rkd.student import plain_cells
from rkd.student.encoding import DAY, Column, Encoding, time_of
from rkd.student.keys import NO_NODE, node_key

from .cells import require_table_readers
from .predictor import is_table

_TIME_OF_DAY = re.compile(r":|\dT\d|\d{9}")


class TimedRows(NamedTuple):
    """Features, link keys `[rows, links]`, float64 times, and the keys of any ids."""

    x: Matrix
    links: Array
    times: Array
    ids: Array | None


def timed_rows(rows: Any, encoding: Encoding) -> TimedRows:
    """Of anything that `predict` takes, but for bare features."""
    dicts = [rows] if isinstance(rows, Mapping) else rows
    if isinstance(dicts, list) and all(isinstance(row, Mapping) for row in dicts):
        try:
            return _of_dicts(dicts, encoding)
        except plain_cells.UnusualCell as error:
            require_table_readers(f"{error} Reading it as a table")
    elif not is_table(rows):
        raise RkdError(
            "A student with a memory takes raw rows, with their times and linked values."
        )
    require_table_readers()
    from rkd.data.tables.encode import encode, ids_of, times_of
    from rkd.data.tables.frames import table_of

    table = table_of(rows, [c.name for c in encoding.columns if c.kind in ("vector", "tokens")])
    encoded = encode(table, encoding, encoding.width)
    return TimedRows(
        encoded.x, encoded.link_keys, times_of(table, encoding), ids_of(table, encoding)
    )


def _of_dicts(rows: list[Mapping[str, Any]], encoding: Encoding) -> TimedRows:
    x, links = encoding.encode(rows)
    parts = (np.array([c.typed(row[c.name]) for row in rows], float) for c in encoding.time_columns)
    texts = (plain_cells.text(row.get(encoding.id_column)) for row in rows)
    ids = [node_key(text, encoding.id_digits) if text else NO_NODE for text in texts]
    return TimedRows(x, links, time_of(*parts), np.array(ids, np.int64))


def values_in(rows: Any, link: Column) -> list[str]:
    """A link's cells as text. Rows that lack it, or are no rows, give none."""
    if isinstance(rows, Mapping) and type(cell := rows.get(link.name)) in (str, int):
        return [str(cell).strip()]
    if not is_table(rows):
        return []
    if isinstance(rows, list) and all(type(row) is dict and link.name in row for row in rows):
        with suppress(plain_cells.UnusualCell):
            return [plain_cells.text(row[link.name]) for row in rows]
    require_table_readers()
    from rkd.data.tables.cells import distinct_text
    from rkd.data.tables.frames import table_of

    table = table_of(rows)
    return list(distinct_text(table, link.name)[0]) if link.name in table else []


def features_at(time: float, encoding: Encoding) -> Array:
    """`[1, width]`, of a question that has no feature but its time."""
    x, (*dates, last) = np.zeros((1, encoding.width), np.float32), encoding.time_columns
    for column, value in (
        *((date, time // DAY * DAY) for date in dates),
        (last, time % DAY if dates else time),
    ):
        x[:, encoding.slices[column.name]] = column.dense(np.array([value]))
    return x


def times_given(at: Any, count: int, encoding: Encoding) -> Array:
    """One time for all rows or one for each, written as the time column is."""
    if len(cells := _cells(at)) not in (1, count):
        raise RkdError(f"Got {len(cells)} times for {count} rows.")
    try:
        return np.resize([encoding.time_columns[0].typed(cell) for cell in cells], count)
    except plain_cells.UnusualCell as error:
        raise RkdError(f"at: {error}.") from None


def _cells(at: Any) -> list[Any]:
    if isinstance(at, np.ndarray):  # whose `tolist` makes whole numbers of fine times
        return list(at.ravel())
    return [at] if isinstance(at, str) or not hasattr(at, "__len__") else as_list(at)


def _is_date(cell: Any) -> bool:
    """Whether a time is written with no time of day."""
    return not isinstance(cell, int | float | np.number) and not _TIME_OF_DAY.search(str(cell))


def label_times_given(at: Any, times: Array, encoding: Encoding) -> Array:
    """When the labels of rows of these `times` became known."""
    known_at = times_given(at, len(times), encoding)
    if encoding.time_columns[0].kind == "time":  # as in a table, a date alone is that day's end
        known_at += DAY * (
            np.resize(np.array(list(map(_is_date, _cells(at))), bool), len(times))
            & (times % DAY > 0)
        )
    if (early := known_at < times).any():
        raise RkdError(f"The label of row {early.argmax() + 1} is dated before the row.")
    return known_at


def values_given(values: Mapping[str, Any], encoding: Encoding) -> list[tuple[Column, list[str]]]:
    """From link columns' names, each with a value or a list of them."""
    links, found = {link.name: link for link in encoding.links}, []
    if not isinstance(values, Mapping):
        raise RkdError(f"Name a link and its value, as in {{{next(iter(links))!r}: 'c-1041'}}.")
    for name, given in values.items():
        if name not in links:
            raise RkdError(f"{name!r} is not a link of this student; it has {', '.join(links)}.")
        alone = isinstance(given, str | bytes) or not hasattr(given, "__len__")
        found.append(
            (links[name], list(map(plain_cells.text, [given] if alone else as_list(given))))
        )
    return found


def keys_given(values: Mapping[str, Any], encoding: Encoding) -> Array:
    keys = [link.key(text) for link, texts in values_given(values, encoding) for text in texts]
    return np.setdiff1d(np.array(keys, np.int64), NO_NODE)
