"""A table's `Encoding` as ONNX nodes. A new kind of column is a line in `KINDS` or `_WHY_NOT`."""

from collections.abc import Callable, Mapping

import numpy as np

from rkd.base.errors import RkdError
from rkd.student.encoding import DAY, Column, Encoding
from rkd.student.keys import FIRST_HASHED_KEY, NO_NODE
from rkd.student.operations import Pool
from rkd.student.time_cells import TICKS

from .builder import Value
from .categories import matches, one_hot
from .dates import cut, seconds

_WHY_NOT = {
    "link": "ONNX cannot hash its values, and could match them only by holding them in the clear",
    "text": "ONNX cannot split text into the student's words",
    "tokens": "ONNX cannot split its lists as the student does",
}
_INSTEAD = "Serve raw columns with --backend native, or export --inputs dense or sparse."


def _filled(column: Column, block: Value) -> Value:
    """Narrow float64 features, fill their gaps, and add the flag for a gap if there is one."""
    block = block.cast(np.float32)
    gaps = block.op("IsNaN")
    parts = [gaps.where(np.array(column.fill, np.float32), block)]
    if column.width > len(column.fill):
        parts.append(gaps.slice(0, 1).cast(np.float32))
    return block.graph.concat(parts)


def _without_placeholders(column: Column, values: Value) -> Value:
    for low, high in np.array(column.placeholders, np.float64):
        values = ((values < low) | (values > high)).where(values, np.float64("nan"))
    return values


def _held(values: Value, span: float) -> Value:
    """Between 0 and `span`. ONNX's Clip may lose a NaN."""
    low, high = np.float64(0), np.float64(span)
    return (values < low).where(low, (values > high).where(high, values))


def _numbers(column: Column, cells: Value) -> Value:
    values, step = _without_placeholders(column, cells), np.float64(column.step)
    values = (values / step).op("Floor") * step if step else values
    values = values - np.float64(column.origin) if column.origin else values
    if column.span:
        cells.graph.refuse(cells.cast(np.float32).op("IsInf"))
        values = _held(values, column.span)
    return _filled(column, values)


def _time(column: Column, cells: Value) -> Value:
    moment = _without_placeholders(column, seconds(cells, TICKS.get(column.unit or "")))
    parts = [_held((moment - np.float64(column.origin)) / np.float64(DAY), column.span)]
    if column.periods:
        turns = moment / np.repeat(np.array(column.periods, np.float64), 2)
        quarter = np.tile([0, 0.25], len(column.periods))  # a cosine is a sine a quarter turn on
        parts.append(((turns - turns.op("Floor") + quarter) * np.float64(2 * np.pi)).op("Sin"))
    return _filled(column, cells.graph.concat(parts))


KINDS: dict[str, Callable[[Column, Value], Value]] = {
    "number": _numbers,
    "vector": _numbers,
    "time": _time,
    "category": one_hot,
}


def encoded(encoding: Encoding, inputs: Mapping[str, Value]) -> Value:
    """float32 `[batch, features]`. Every column that cannot be reproduced exactly is named."""
    blocks, refusals = [], []
    for column in encoding.columns:
        try:
            if column.kind not in KINDS:
                raise RkdError(_WHY_NOT[column.kind])
            blocks.append(KINDS[column.kind](column, inputs[column.name]))
        except RkdError as reason:
            refusals.append(f"Column {column.name!r} is refused: {reason}.")
    if refusals:
        raise RkdError(" ".join([*refusals, _INSTEAD]))
    return blocks[0].graph.concat(blocks)


def keys_of(ids: Value, encoding: Encoding, pool: Pool) -> Value:
    """`node_key`, for a store of whole numbers, to which any other id is unknown."""
    if any(table.keys.max() >= FIRST_HASHED_KEY for table in pool.store.tables):
        raise RkdError(
            f"Column {encoding.id_column!r} is refused: ONNX can look up neighbours only by ids "
            f"that are plain whole numbers. {_INSTEAD}"
        )
    zeros = "0*" if encoding.id_digits else ""
    whole = rf"{zeros}(?:0|[1-9][0-9]{{0,17}}|[1-8][0-9]{{18}})(?:\.0+)?"
    plain = ids.op("RegexFullMatch", pattern=whole)
    ids.graph.refuse(matches(ids, [whole]) & ~plain)  # ONNX cannot trim
    return cut(plain.where(ids, str(NO_NODE)), ".")[0].cast(np.int64)
