"""A table as one tensor for each column, for a model that takes nothing else."""

import numpy as np

from rkd.base.arrays import Array
from rkd.data.tables.cells import distinct_text
from rkd.data.tables.encode import typed_values
from rkd.data.tables.frames import table_of
from rkd.data.tables.lists import as_lists, list_lengths
from rkd.data.tables.table import Table
from rkd.runtime.schema import GAPS_ABOVE, NamedTensors
from rkd.student.encoding import Column, Encoding


def column_tensors(rows: object, encoding: Encoding) -> NamedTensors:
    """Each cell is read as a local student reads it, and is sent in plain form."""
    listed = [c.name for c in encoding.columns if c.kind in {"vector", "tokens"}]
    table = table_of(rows, listed)
    return {column.name: _tensor(table, column) for column in encoding.columns}


def _tensor(table: Table, column: Column) -> Array:
    if column.kind in {"number", "vector"}:
        width = column.width if column.kind == "vector" else 1
        numbers = typed_values(table, column).astype(np.float64).reshape(table.rows, width)
        return np.where(numbers > GAPS_ABOVE, np.inf, numbers)  # too large, and not a gap
    if column.kind == "time":
        moments = (1e6 * typed_values(table, column)).round().astype("datetime64[us]")
        cells = np.where(np.isnat(moments), "", np.datetime_as_string(moments)).tolist()
    elif column.kind == "tokens":
        lists = as_lists(table, column.name)
        texts, places = distinct_text(table, column.name, lists.flatten())
        each = np.split(places, np.cumsum(list_lengths(lists)))[:-1]
        cells = ["|".join(texts[place] for place in row) for row in each]
    else:
        texts, places = distinct_text(table, column.name)
        cells = [texts[place] for place in places]
    return np.array(cells, object).reshape(table.rows, 1)
