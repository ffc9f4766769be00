"""A table's own rows: their ids, a stray row of totals, and plain values for requests."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.student.encoding import DENSE_KINDS, Column, Encoding

from .cells import as_ids, as_text, is_text, positions_in
from .encode import typed_values
from .lists import as_lists, list_lengths
from .table import Cells, Table

_TOTALS = {"total", "totals", "grand total", "sum", "subtotal"}


def unique_ids(table: Table, name: str, digits: int = 0) -> Cells:
    ids = as_ids(table, name, digits)
    if (empty := pc.index(ids, "").as_py()) >= 0:
        raise table.error(name, f"the id in row {empty + 1} below the header is empty")
    if len(repeats := ids.filter(positions_in(ids, ids) != np.arange(len(ids)))):
        repeated = repeats[0].as_py()
        splits = as_text(table, "split").filter(pc.equal(ids, repeated)) if "split" in table else []
        overlap = ", so the splits overlap" if len(set(splits)) > 1 else ""
        raise table.error(name, f"id {repeated!r} is repeated{overlap}")
    return ids


def check_no_totals(table: Table, id_column: str) -> None:
    """Refuse a last row that a spreadsheet added: named so, with a gap or among numbered ids."""
    name = id_column if id_column in table else next(iter(table.names), None)
    if not table.rows or name is None or not is_text(cells := table[name]):
        return
    *before, last = as_text(table, name, cells[-2:]).to_pylist()
    if last.lower().rstrip(":") in _TOTALS and last not in before:
        row = (table[other][-1].as_py() for other in table.names)
        if any(cell in (None, "") for cell in row) or any(map(str.isdigit, "".join(before))):
            raise table.error(
                name, f"the last row, {last!r}, looks like a row of totals; remove it"
            )


@dataclass(frozen=True)
class RawRows:
    """The table that a graph was read from. Node n is its row `places[n]`."""

    table: Table
    encoding: Encoding
    places: Array

    def of(self, nodes: Array) -> "RawRows":
        return replace(self, places=self.places[nodes])

    def dicts(self) -> list[dict[str, Any]]:
        """Floats or None, ISO dates, text and lists, as a request would hold them."""
        names = [column.name for column in self.encoding.columns]
        table = self.table.take(self.places, names)
        columns = [_plain_values(table, column) for column in self.encoding.columns]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain_values(table: Table, column: Column) -> list[Any]:
    if column.kind == "tokens":
        lists = as_lists(table, column.name)
        items = iter(as_text(table, column.name, lists.flatten()).to_pylist())
        return [[next(items) for _ in range(length)] for length in list_lengths(lists)]
    if column.kind not in DENSE_KINDS:
        return list(as_text(table, column.name).to_pylist())
    values: list[Any] = typed_values(table, column).tolist()
    if column.kind == "vector":
        return values
    plain = _iso if column.kind == "time" else float
    return [None if math.isnan(value) else plain(value) for value in values]


def _iso(seconds: float) -> str:
    return str(np.datetime64(round(seconds * 1e6), "us")).removesuffix(".000000")
