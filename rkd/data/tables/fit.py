"""Deciding what each column of a training table is."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.limits import check_limit
from rkd.data.tables import cells as read
from rkd.student.encoding import Column

from .encode import vectors_of
from .table import Cells, Table
from .tokens import TOKENS_COLUMN

_MOST_UNUSED_IDS = 65_536
"""Feature ids are feature numbers, unless they are so scattered that most would be unused."""


class _LeftOut(Exception):
    """The column is no feature; the argument says why."""


def fit_columns(
    table: Table, names: Sequence[str], observed: Array, categorical: Collection[str]
) -> tuple[list[Column], list[str]]:
    """The encodings learned from the `observed` rows, and a note for each column left out."""
    columns, notes = [], []
    for name in names:
        try:
            columns.append(_fit(table, name, observed, name in categorical))
        except _LeftOut as reason:
            notes.append(f"Column {table.names[name].strip()!r} is left out: {reason}.")
    check_limit("features", sum(column.width for column in columns), table.source)
    return columns, notes


def _fit(table: Table, name: str, observed: Array, categorical: bool) -> Column:
    cells, written = table[name], table.names[name].strip()
    if pa.types.is_nested(cells.type) and not hasattr(cells.type, "value_type"):
        raise _LeftOut(f"it holds {cells.type}")
    lists = read.as_lists(table, name)
    if lists is not None:
        return _fit_lists(table, written, lists, observed)
    if read.is_numeric(cells) and not categorical:
        return _fit_number(table, written, observed)
    text = read.as_text(table, name).take(observed)
    codes = pc.all(pc.match_substring_regex(text, r"^\d*$")).as_py()
    codes = codes and pc.any(pc.match_substring_regex(text, r"^0\d")).as_py()
    if not categorical and not codes and read.numeric_share(text) > 0.5:
        return _fit_number(table, written, observed)
    return _fit_category(table, written, text, categorical)


def _fit_number(table: Table, name: str, observed: Array) -> Column:
    values = read.as_numbers(table, name)[observed]
    present = values[~np.isnan(values)]
    if not len(present):
        raise _LeftOut("it is empty")
    return Column(name, "number", 1 + (len(present) < len(values)), [float(np.median(present))])


def _repeated(text: Cells) -> list[str]:
    """A value seen once teaches nothing, and would put that node's text into the student."""
    counts = pc.value_counts(text)
    return sorted(counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist())


def _fit_category(table: Table, name: str, text: Cells, declared: bool) -> Column:
    present = text.filter(pc.not_equal(text, ""))
    distinct = pc.unique(present)
    wordy = pc.mean(pc.count_substring(distinct, " ")).as_py() or 0
    values = _repeated(text)
    mostly_distinct = len(distinct) > max(20, len(present) / 2)
    if not any(values) or (not declared and mostly_distinct):
        raise _LeftOut("its values are all or mostly different")
    if not declared and wordy >= 5 and len(distinct) > 50:
        raise _LeftOut("it is free text")
    check_limit("categories", len(values), f"{table.source}, column {name!r},")
    return Column(name, "category", len(values), values=values)


def _fit_lists(table: Table, name: str, lists: Cells, observed: Array) -> Column:
    lists = lists.take(observed)
    lengths, items = read.list_lengths(lists), lists.flatten()
    if not len(items):
        raise _LeftOut("it is empty")
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    even = bool((lengths[lengths > 0] == width).all())
    if not pa.types.is_floating(items.type):
        text = read.as_text(table, name, items)
        numbers = read.whole_numbers(text)
        whole = numbers.min() >= 0
        if (
            (whole and not even)
            or (whole and name.lower() == TOKENS_COLUMN)
            or read.numeric_share(text) <= 0.5
        ):
            if whole and numbers.max() < max(_MOST_UNUSED_IDS, 4 * len(np.unique(numbers))):
                return Column(name, "tokens", int(numbers.max()) + 1, had_gaps=lists.null_count > 0)
            if not (values := _repeated(text)):
                raise _LeftOut("its values are all different")
            return Column(name, "tokens", len(values), values=values, had_gaps=lists.null_count > 0)
    check_limit("features", width, f"{table.source}, column {name!r},")
    vectors = np.ma.masked_invalid(vectors_of(table, name, width)[observed])
    return Column(name, "vector", width, vectors.mean(axis=0).filled(0).tolist())
