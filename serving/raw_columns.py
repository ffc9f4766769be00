"""A table as one tensor for each column, for a model that takes nothing else."""

import numpy as np

from rkd.base.arrays import Array
from rkd.data.tables.cells import distinct_text
from rkd.data.tables.encode import times_of, typed_values
from rkd.data.tables.frames import table_of
from rkd.data.tables.lists import as_lists, list_lengths
from rkd.data.tables.table import Table
from rkd.runtime.schema import NamedTensors
from rkd.student.encoding import Column, Encoding

from .protocol import number_tensor, time_tensor


def column_tensors(rows: object, encoding: Encoding) -> NamedTensors:
    """Each cell is read as a local student reads it, and is sent in plain form."""
    table = _table(rows, encoding)
    return {column.name: _tensor(table, column) for column in encoding.columns}


def timed_tensors(rows: object, encoding: Encoding) -> tuple[NamedTensors, Array]:
    """The columns and any ids, with the rows' times."""
    table = _table(rows, encoding)
    ids = [Column(encoding.id_column, "category", 0)] * (encoding.id_column in table)
    columns = *encoding.columns, *(ids if encoding.id_column else ())
    return {column.name: _tensor(table, column) for column in columns}, times_of(table, encoding)


def _table(rows: object, encoding: Encoding) -> Table:
    return table_of(rows, [c.name for c in encoding.columns if c.kind in {"vector", "tokens"}])


def _tensor(table: Table, column: Column) -> Array:
    if column.kind in {"number", "vector"}:
        width = column.width if column.kind == "vector" else 1
        numbers = typed_values(table, column).astype(np.float64).reshape(table.rows, width)
        return number_tensor(numbers)
    if column.kind == "time":
        return time_tensor(typed_values(table, column))
    if column.kind == "tokens":
        lists = as_lists(table, column.name)
        texts, places = distinct_text(table, column.name, lists.flatten())
        each = np.split(places, np.cumsum(list_lengths(lists)))[:-1]
        cells = ["|".join(texts[place] for place in row) for row in each]
    else:
        texts, places = distinct_text(table, column.name)
        cells = [texts[place] for place in places]
    return np.array(cells, object).reshape(table.rows, 1)
