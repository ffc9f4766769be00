"""A caller's events, labels and erasures as the tensors of a model that remembers."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime.predictor import is_table
from rkd.runtime.schema import NamedTensors
from rkd.runtime.timed_rows import label_times_given, values_given
from rkd.student import plain_cells
from rkd.student.encoding import Column, Encoding, time_of
from rkd.student.head import Head
from rkd.student.plain_cells import UnusualCell

from . import memory_tensors as names
from .batches import RowsToSend
from .protocol import Request, number_tensor, raw_texts, time_tensor

_PLAIN_INPUTS = (names.OBSERVE, "BOOL", (1, 1)), (names.ONCE, "INT64", (1, 1))


@dataclass(frozen=True)
class Change:
    """Tensors `[rows, width]`, and the time by which each row takes its turn."""

    tensors: NamedTensors
    times: Array

    def only(self, rows: Array) -> "Change":
        return Change(
            {name: tensor[rows] for name, tensor in self.tensors.items()}, self.times[rows]
        )

    def requests(self, max_batch: int) -> Iterator[tuple[Array, NamedTensors]]:
        """Each one's row numbers and tensors. Several are in order of time."""
        count = len(self.times)
        if count == 1:
            yield np.zeros(1, int), self.tensors
            return
        parts = list(RowsToSend(count, dict(self.tensors)).requests(max_batch, {}, {}))
        if len(parts) < 2:
            yield from parts
            return
        if np.isnan(self.times).any():
            raise RkdError(
                f"Row {np.isnan(self.times).argmax() + 1} has no time. Nothing was sent."
            )
        order = np.argsort(self.times, kind="stable")
        ordered = RowsToSend(count, dict(self.only(order).tensors))
        yield from ((order[rows], tensors) for rows, tensors in ordered.requests(max_batch, {}, {}))


def plain_event(request: Request, row: Mapping[str, Any], id_column: str) -> Request | None:
    """One row's plain cells, made into an event."""
    given = row.get(id_column)
    if type(given) not in (str, int, type(None)):
        return None
    inputs, data = request.inputs + _PLAIN_INPUTS, [*request.data, b"\1", secrets.token_bytes(8)]
    if id_column and given is not None:
        return Request((*inputs, (id_column, "BYTES", (1, 1))), [*data, raw_texts([str(given)])])
    return Request(inputs, data)


def _tensor(column: Column, typed: list[Any]) -> Array:
    if column.kind == "time":
        return time_tensor(np.array(typed))
    if column.kind in {"number", "vector"}:
        return number_tensor(np.array(typed, np.float64).reshape(len(typed), -1))
    return np.array(list(map("|".join, typed)) if column.kind == "tokens" else typed, object)[
        :, None
    ]


def _timed_tensors(rows: Any, encoding: Encoding) -> tuple[NamedTensors, Array]:
    """A few dicts are sooner read here than made into a table."""
    dicts = [rows] if isinstance(rows, Mapping) else rows
    if isinstance(dicts, list) and not dicts:
        return {}, np.empty(0)
    if isinstance(dicts, list) and all(isinstance(row, Mapping) for row in dicts):
        with suppress(UnusualCell, KeyError):  # the table's readers say what is wrong
            typed = {c.name: [c.typed(row[c.name]) for row in dicts] for c in encoding.columns}
            tensors = {
                column.name: _tensor(column, typed[column.name]) for column in encoding.columns
            }
            if encoding.id_column:
                ids = [plain_cells.text(row.get(encoding.id_column)) for row in dicts]
                tensors[encoding.id_column] = np.array(ids, object)[:, None]
            return tensors, time_of(*(np.array(typed[c.name]) for c in encoding.time_columns))
    if not is_table(rows):
        raise RkdError(
            "A student with a memory takes raw rows, with their times and linked values."
        )
    from .raw_columns import timed_tensors

    return timed_tensors(rows, encoding)


def _rows(rows: Any, encoding: Encoding, table: str | None = None) -> Change:
    """Each gets a random mark, so that one with no id counts once however often it is sent."""
    tensors, times = _timed_tensors(rows, encoding.timed[encoding.table_number(table)])
    tensors = {names.tensor_name(table, name): tensor for name, tensor in tensors.items()}
    marks = np.frombuffer(secrets.token_bytes(8 * len(times)), np.int64)
    return Change(tensors | {names.ONCE: marks[:, None]}, times)


def events(rows: Any, encoding: Encoding, table: str | None = None) -> Change:
    change = _rows(rows, encoding, table)
    observed = np.ones((len(change.times), 1), bool)
    return replace(change, tensors=change.tensors | {names.OBSERVE: observed})


def labels(rows: Any, given: Any, at: Any, encoding: Encoding, head: Head) -> Change:
    """Without the rows whose label is a gap."""
    change, y = _rows(rows, encoding), head.y_of(given)
    if len(y) != len(change.times):
        raise RkdError(f"Got {len(y)} labels for {len(change.times)} rows.")
    if at is None:  # all are known at the clock, in the order given
        change = replace(change, times=np.zeros(len(y)))
    else:
        times = label_times_given(at, change.times, encoding)
        cells = _tensor(encoding.time_columns[0], times.tolist())
        change = Change(change.tensors | {names.LABEL_TIME: cells}, times)
    if head.exclusive:
        values = np.array(list(map(str, head.names)), object)[y, None]
    else:
        values = y > 0 if head.names else y[:, None]
    return replace(change, tensors=change.tensors | {names.LABEL: values}).only(head.known(y))


def erasures(values: Mapping[str, Any], encoding: Encoding) -> Change:
    texts = {link.name: given for link, given in values_given(values, encoding)}
    count = max(map(len, texts.values()), default=0)
    tensors = {
        name: np.array([*given, *[""] * (count - len(given))], object).reshape(count, 1)
        for name, given in texts.items()
    }
    return Change(tensors | {names.FORGET: np.ones((count, 1), bool)}, np.zeros(count))
