"""What a request asks of a model's memory, as a `CHANGE`. Functions give a Triton error, or 0."""

import math
from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import bytes_at, cell_at, doubles_at, longs_at, part, stack_words
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.cells import CELL_BYTES
from rkd.runtime.schema import GAPS_ABOVE

from .. import memory_tensors as names
from . import c_api as c
from .c_api import c_string
from .constants import UNSUPPORTED
from .image import memory_of, table_of
from .log_layout import ASKING, ERASURE, EVENTS, LABELS, SKIPPING
from .reading import input_of, read_columns, split_texts, tensor_of
from .records import FORGET, GIVEN_LABEL, LABEL_TIME, OBSERVE, ONCE, POSITION

_ONE_PURPOSE = (
    f"Send at most one of {names.OBSERVE}, {names.LABEL} and {names.FORGET}; a flag must be the "
    f"same in every row, and {names.LABEL_TIME} goes with {names.LABEL}."
)
_ONE_TABLE = f"Send the columns of one table; and with a table of events, a true {names.OBSERVE}."
_ONLY_LINKS = f"With {names.FORGET}, which must be true, send one or more link columns alone."
_BAD_LABEL = f"{names.LABEL} must hold a class as the output 'label' spells it, or a finite number."
_NO_STATE = (
    "This server keeps no state for the model, so it could not remember this. Start it with "
    "rkd serve. Nothing was changed."
)
_LENGTH_BYTES = 4


@helper
def _count_true(tensor: Any, rows: int) -> int:
    count = 0
    for row in range(rows if tensor.data else 0):
        count += bytes_at(tensor.data)[row] != 0
    return count


@separate
def _cells_of(model: Any, tensors: int, slot: int, rows: int, pool: int, result: int) -> int:
    """Put the address of an input's cells in `result`, if it was sent."""
    spec, tensor = input_of(model, slot), tensor_of(tensors, slot)
    if not tensor.data:
        return 0
    cells = longs_at(result)[0] = c.allocate(pool, rows * CELL_BYTES)
    if not cells:
        return c.out_of_memory()
    if not spec.item_size:
        whole = split_texts(tensor, rows, cells, CELL_BYTES)
        return 0 if whole else c.refusal(part(spec, spec.misshapen))
    for row in range(rows):
        cell = cell_at(cells + row * CELL_BYTES)
        cell.size, cell.number = layout.NUMBER, doubles_at(tensor.data)[row]
    return 0


@helper
def _class_of(model: Any, cell: Any) -> float:
    starts, texts = longs_at(part(model, model.class_starts)), part(model, model.class_names)
    for place in range(memory_of(model).class_count):
        start = starts[place] + _LENGTH_BYTES
        if starts[place + 1] - start == cell.size and not c.memcmp(
            texts + start, cell.value, cell.size
        ):
            return float(place)
    return math.nan


@separate
def _read_labels(model: Any, tensors: int, rows: int, change: Any, pool: int) -> int:
    spec, tensor = input_of(model, GIVEN_LABEL), tensor_of(tensors, GIVEN_LABEL)
    count, cells = rows * tensor.width, c.allocate(pool, rows * CELL_BYTES)
    change.labels = c.allocate(pool, 8 * count)
    if not cells or not change.labels:
        return c.out_of_memory()
    if not spec.item_size and not split_texts(tensor, rows, cells, CELL_BYTES):
        return c.refusal(part(spec, spec.misshapen))
    for place in range(count):
        if not spec.item_size:
            value = _class_of(model, cell_at(cells + place * CELL_BYTES))
        elif spec.item_size == 1:
            value = 1.0 * (bytes_at(tensor.data)[place] != 0)
        else:
            value = doubles_at(tensor.data)[place]
        if not abs(value) < GAPS_ABOVE:
            return c.row_refusal(place // tensor.width + 1, c_string(_BAD_LABEL))
        doubles_at(change.labels)[place] = value
    times = stack_words(1)
    error = _cells_of(model, tensors, LABEL_TIME, rows, pool, times)
    change.label_times = longs_at(times)[0]
    return error


@separate
def read_change(model: Any, tensors: int, work: Any, change: Any, pool: int) -> int:
    memory, rows, columns, others = memory_of(model), work.rows, 0, 0
    for number in range(memory.table_count):
        table = table_of(model, number)
        for column in range(table.column_count):
            if tensor_of(tensors, table.first_column + column).data:
                if columns and work.table != number:
                    return c.refusal(c_string(_ONE_TABLE))
                work.table, columns = number, columns + 1
                others += not longs_at(part(table, table.hashings))[column]
    observed, forgets = _count_true(tensor_of(tensors, OBSERVE), rows), tensor_of(tensors, FORGET)
    labelled, timed = tensor_of(tensors, GIVEN_LABEL).data != 0, tensor_of(tensors, LABEL_TIME).data
    purposes = int(observed > 0) + int(labelled) + int(forgets.data != 0)
    if not rows or purposes > 1 or 0 < observed < rows or (timed and not labelled):
        return c.refusal(c_string(_ONE_PURPOSE))
    if work.table and not observed:
        return c.refusal(c_string(_ONE_TABLE))
    if forgets.data and (others or not columns or _count_true(forgets, rows) < rows):
        return c.refusal(c_string(_ONLY_LINKS))
    change.once, change.position = tensor_of(tensors, ONCE).data, tensor_of(tensors, POSITION).data
    change.kind = EVENTS if observed else LABELS if labelled else ERASURE if purposes else ASKING
    if not columns and not purposes:
        change.kind = SKIPPING if change.position else ASKING
    if change.kind != ASKING and not memory.head:
        return int(c.error_new(UNSUPPORTED, c_string(_NO_STATE)))
    if not columns and not purposes:
        return 0
    work.observes = change.kind != ASKING
    first = table_of(model, work.table).first_column
    count = table_of(model, work.table).column_count
    error = read_columns(model, tensors, first, count, work, pool, change.kind == ERASURE)
    ids = stack_words(1)
    error = error or _cells_of(model, tensors, first - 1, rows, pool, ids)
    work.ids = longs_at(ids)[0]
    return error or (_read_labels(model, tensors, rows, change, pool) if labelled else 0)
