"""Deciding what each column of a training table is."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import LIMITS, check_limit
from rkd.data.options import DataOptions
from rkd.student.encoding import DAY, WEEK, YEAR, Column
from rkd.student.spelling import GAPS, canonical, terms

from .cells import (
    as_text,
    canonical_ids,
    distinct_text,
    is_numeric,
    is_text,
    matches,
    valueless,
    whole_numbers,
)
from .lists import are_bare_numbers, are_wrapped, as_lists, as_vectors, is_list, list_lengths
from .numbers import as_numbers, marks_shown, numeric_share, table_marks
from .table import Cells, Table, plain_name
from .times import as_times, day_first, is_time, time_share
from .tokens import TOKENS_COLUMN

_MOST_UNUSED_IDS = 65_536
"""Feature ids are feature numbers, unless they are so scattered that most would be unused."""
_MOST_TERMS = 50_000
_SAMPLE_ROWS = 20_000
"""So many rows, spread over the table, say what kind a column is."""
_LARGE = 1e4
"""From this size on, float32 keeps fewer than three decimals."""
_FEW_CATEGORIES = 20
_JOINED_SHARE = 0.2
"""With a bar in more of its cells, a column is lists of names."""


class _LeftOut(Exception):
    """The column is no feature; the argument says why."""


def fit_columns(
    table: Table, names: Sequence[str], observed: Array, options: DataOptions
) -> tuple[list[Column], list[str]]:
    """The encodings learned from the `observed` rows, and a note for each column left out."""
    columns, notes = [], []
    categorical, text = (set(map(plain_name, told)) for told in (options.categorical, options.text))
    for name in map(table.written, names):
        seen = table.take(observed, [name])
        try:
            if plain_name(name) in text:
                columns.append(_text(seen, name))
            elif plain_name(name) in categorical:
                columns.append(_declared_category(seen, name))
            else:
                columns.append(_inferred(seen, name))
        except _LeftOut as reason:
            notes.append(f"Column {name!r} is left out: {reason}.")
    check_limit("features", sum(column.width for column in columns), table.source)
    return columns, notes


def _declared_category(table: Table, name: str) -> Column:
    if is_list(table[name]) or are_wrapped(as_text(table, name)):
        return _tokens(table, name, as_lists(table, name))
    return _category(table, name, _category_counts(table, name))


def _inferred(table: Table, name: str) -> Column:
    cells = table[name]
    if is_list(cells):
        return _list(table, name)
    if is_numeric(cells):
        return _number(table, name)
    if is_time(cells):
        return _time(table, name)
    if pa.types.is_nested(cells.type):
        raise _LeftOut(f"it holds {cells.type}")
    text = as_text(table, name, cells[:: 1 + len(cells) // _SAMPLE_ROWS])
    if valueless(text).all():
        text = as_text(table, name)
        text = text.filter(~valueless(text))
    if are_wrapped(text):
        return _list(table, name)
    padded = matches(text, r"^0\d").any() and (matches(text, r"^\d+$") | valueless(text)).all()
    if not padded:
        if time_share(text) > 0.5:
            return _time(table, name)
        if numeric_share(text, table.conventions.decimal) < 1 and _are_bare_lists(table, text):
            return _list(table, name)
        if numeric_share(text) > 0.5:
            _check_commas(table, name, text)
            return _number(table, name)
    return _words(table, name, text)


def _are_bare_lists(table: Table, text: Cells) -> bool:
    """Against `--decimal .`, `28,18` is two numbers; beside a decimal comma, a comma joins none."""
    commas = matches(text, r"\d,\d").any() and table.conventions.decimal != "."
    return are_bare_numbers(text) and not (commas and numeric_share(text) > 0.5)


def _check_commas(table: Table, name: str, text: Cells) -> None:
    known = table.conventions
    unclear = not known.decimal and not known.semicolons and is_text(table[name])
    if unclear and marks_shown(text) == {","} and "." in table_marks(table.first or table):
        example = text.filter(matches(text, ","))[0].as_py()
        raise table.error(
            name,
            f"{example!r} could be one number or two, since other columns have a decimal point. "
            "Pass --decimal . if it is a list, or write every number with the same mark",
        )


def _number(table: Table, name: str) -> Column:
    values = as_numbers(table, name)
    present = _present(values)
    median, spread = float(np.median(present)), float(present.std())
    far = abs(median) > (4 if abs(median) > _LARGE else 1000) * spread > 0
    origin = median if far else 0.0
    fill = [float(np.float32(median - origin))]
    return Column(name, "number", 1 + (len(present) < len(values)), fill, origin=origin)


def _present(values: Array) -> Array:
    present: Array = values[~np.isnan(values)]
    if not len(present):
        raise _LeftOut("it is empty")
    return present


def _time(table: Table, name: str) -> Column:
    """A cycle is kept if the times go round it, and do not all fall at one place in it."""
    values = as_times(table, name)
    present = _present(values)
    origin, span = float(present.min()), float(np.ptp(present))
    periods = [p for p in (DAY, WEEK, YEAR) if span >= 0.9 * p and np.ptp(present % p) > 0]
    fill = [(float(np.median(present)) - origin) / DAY, *[0.0] * (2 * len(periods))]
    column = Column(name, "time", len(fill) + (len(present) < len(values)), fill)
    order = None if is_time(table[name]) else day_first(table, name)
    return replace(column, origin=origin, span=span / DAY, periods=periods, day_first=order)


def _category_counts(table: Table, name: str, cells: Cells | None = None) -> Counter[str]:
    texts, places = distinct_text(table, name, cells)
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(places).tolist(), strict=True):
        counts[canonical(text)] += count
    return counts


def _repeated(counts: Counter[str]) -> list[str]:
    """A value seen once teaches nothing, and would put that node's text into the student."""
    values = sorted(value for value, count in counts.items() if count > 1)
    if not any(values):
        raise _LeftOut("its values are all or mostly different")
    return values


def _category(table: Table, name: str, counts: Counter[str]) -> Column:
    values = _repeated(counts)
    if len(values) > LIMITS["categories"]:
        raise RkdError(
            f"{table.source}, column {name!r}, has {len(values):,} categories; the limit is "
            f"{LIMITS['categories']:,}. Name it in --link, --text or --ignore."
        )
    return Column(name, "category", len(values), values=values)


def _words(table: Table, name: str, sample: Cells) -> Column:
    """Names joined by bars, free text, a category, or a code that teaches nothing."""
    counts = _category_counts(table, name)
    distinct, present = len(counts.keys() - {""}), counts.total() - counts[""]
    mostly_distinct = distinct > max(_FEW_CATEGORIES, present / 2)
    examples = pc.unique(sample)
    breaks = pc.mean(pc.count_substring_regex(examples, " +|[\u3040-\u9fff]")).as_py() or 0
    if breaks < 2 and matches(sample, r"\w\|\w").mean() > _JOINED_SHARE:
        return _tokens(table, name, as_lists(table, name))
    if (mostly_distinct and breaks >= 2) or (distinct > 50 and breaks >= 5):
        return _text(table, name)
    if mostly_distinct:
        raise _LeftOut("its values are all or mostly different")
    return _category(table, name, counts)


def _text(table: Table, name: str) -> Column:
    """The commonest terms that two rows or more have, weighted by inverse document frequency."""
    rows = Counter[str]()
    for text in as_text(table, name).to_pylist():
        rows.update(set() if text in GAPS else set(terms(text)))
    shared = sorted((term for term, count in rows.items() if count > 1))
    values = sorted(sorted(shared, key=rows.__getitem__, reverse=True)[:_MOST_TERMS])
    if not values:
        raise _LeftOut("no two rows share a word")
    weights = [round(1 + math.log((1 + table.rows) / (1 + rows[term])), 3) for term in values]
    return Column(name, "text", len(values), values=values, weights=weights)


def _list(table: Table, name: str) -> Column:
    lists = as_lists(table, name)
    lengths, items = list_lengths(lists), lists.flatten()
    if not len(items):
        raise _LeftOut("it is empty")
    if pa.types.is_nested(items.type):
        raise _LeftOut(f"it holds lists of {items.type}")
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    if not pa.types.is_floating(items.type):
        text = as_text(table, name, items[:_SAMPLE_ROWS])
        uneven = (lengths[lengths > 0] != width).any() or name.lower() == TOKENS_COLUMN
        if (uneven and whole_numbers(text).min() >= 0) or numeric_share(text) <= 0.5:
            return _tokens(table, name, lists)
    check_limit("features", width, f"{table.source}, column {name!r},")
    means = np.ma.masked_invalid(as_vectors(table, name, width, lists)).mean(axis=0).filled(0)
    return Column(name, "vector", width, means.astype(np.float32).tolist())


def _tokens(table: Table, name: str, lists: Cells) -> Column:
    items, had_gaps = lists.flatten(), lists.null_count > 0
    numbers = whole_numbers(canonical_ids(pc.unique(as_text(table, name, items)), 0))
    if len(numbers) and 0 <= numbers.min() <= numbers.max() < max(
        _MOST_UNUSED_IDS, 4 * len(numbers)
    ):
        return Column(name, "tokens", int(numbers.max()) + 1, had_gaps=had_gaps)
    values = _repeated(_category_counts(table, name, items))
    return Column(name, "tokens", len(values), values=values, had_gaps=had_gaps)
