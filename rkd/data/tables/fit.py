"""Deciding what each column of a training table is."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import LIMITS, check_limit
from rkd.data.options import DataOptions
from rkd.student.encoding import Column
from rkd.student.spelling import UNSPACED, canonical

from .cells import (
    as_text,
    canonical_ids,
    distinct_text,
    is_numeric,
    is_text,
    is_time,
    matches,
    spread,
    valueless,
    whole_numbers,
)
from .fit_dense import LeftOut, fit_number, fit_time
from .lists import are_bare_numbers, are_wrapped, as_lists, as_vectors, is_list, list_lengths
from .numbers import are_plain_numbers, marks_shown, number_column, numeric_share, table_marks
from .table import Cells, Table, plain_name
from .terms import commonest_terms
from .times import time_share, timed_column
from .tokens import TOKENS_COLUMN

_MOST_UNUSED_IDS = 65_536
"""Feature ids are feature numbers, unless they are so scattered that most would be unused."""
_MOST_TERMS = 50_000
_MOST_TEXTS = 200_000
"""So many rows, spread over the table, say which terms are common."""
_SAMPLE_ROWS = 20_000
"""So many rows, spread over the table, say what kind a column is."""
_FEW_CATEGORIES = 20
_JOINED_SHARE = 0.2
"""With a bar in more of its cells, a column is lists of names."""
_USUAL_LENGTH_SHARE = 0.9
"""With so many lists of one length, a column is vectors, and a list of another is a mistake."""
_LIKE_AN_AMOUNT = r"^\D{0,6}\d[\d,.' ]*[.,]\d\d\D{0,8}$"


def fit_columns(
    table: Table,
    names: Sequence[str],
    observed: Array,
    options: DataOptions,
    timed: Sequence[Column],
    gaps: Mapping[str, list[str]],
) -> tuple[list[Column], list[str]]:
    """The encodings learned from the `observed` rows, and notes on what was left out.

    `timed` are the conventions of the time column, and `gaps` the placeholders by plain name.
    """
    columns, notes = [], []
    categorical, text = (set(map(plain_name, told)) for told in (options.categorical, options.text))
    ordering = {column.name: column for column in timed}
    for name in map(table.written, names):
        seen, placeholders = table.take(observed, [name]), gaps.get(plain_name(name), [])
        try:
            if plain_name(name) in text:
                column = _text(seen, name)
            elif plain_name(name) in categorical:
                column = _declared_category(seen, name)
            else:
                column = ordering.get(name) or _inferred(seen, name)
            if column.kind == "number":
                column = fit_number(seen, column, placeholders, held=name in ordering)
            elif column.kind == "time":
                column, found = fit_time(seen, column, placeholders)
                notes += [f"In column {name!r}, {day} is read as a gap." for day in found]
            elif placeholders:
                raise table.error(name, "holds no numbers, dates or links, which --gap is for")
            columns.append(column)
        except LeftOut as reason:
            notes.append(f"Column {name!r} is left out: {reason}.")
    check_limit("features", sum(column.width for column in columns), table.source)
    return columns, notes


def placeholders_told(table: Table, options: DataOptions) -> dict[str, list[str]]:
    """The values that `--gap` names, by their column's plain name."""
    gaps: dict[str, list[str]] = {}
    for told in options.gap:
        name, equals, value = told.partition("=")
        if not equals:
            raise RkdError(f"--gap takes COLUMN=VALUE, as in --gap card=0, not {told!r}.")
        gaps.setdefault(plain_name(table.written(name)), []).append(value.strip())
    return gaps


def _declared_category(table: Table, name: str) -> Column:
    if is_list(table[name]) or are_wrapped(as_text(table, name)):
        return _tokens(table, name, as_lists(table, name))
    return _category(table, name, _category_counts(table, name))


def _inferred(table: Table, name: str) -> Column:
    """A number or a time has only its conventions so far, which the whole table shows."""
    cells, whole = table[name], table.first or table
    if is_list(cells):
        return _list(table, name)
    if is_numeric(cells):
        return _number(table, name)
    if is_time(cells):
        return timed_column(whole, name)
    if pa.types.is_nested(cells.type):
        raise LeftOut(f"it holds {cells.type}")
    try:
        text = as_text(table, name, spread(cells, _SAMPLE_ROWS))
    except RkdError:
        raise LeftOut(f"it holds {cells.type} that is not text") from None
    if valueless(text).all():
        text = as_text(table, name)
        text = text.filter(~valueless(text))
    if are_wrapped(text):
        return _list(table, name)
    padded = matches(text, r"^0\d").any() and (matches(text, r"^\d+$") | valueless(text)).all()
    if not len(text):
        raise LeftOut("it is empty")
    if not padded:
        if are_plain_numbers(text):
            return _number(table, name)
        if time_share(text) > 0.5:
            return timed_column(whole, name)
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
    whole = table.first or table
    if whole.is_categorical(name):
        return _category(table, name, _category_counts(table, name))
    return number_column(whole, name)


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
        raise LeftOut("its values are all or mostly different")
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
    breaks = pc.mean(pc.count_substring_regex(examples, f" +|{UNSPACED}")).as_py() or 0
    if breaks < 2 and matches(sample, r"\w\|\w").mean() > _JOINED_SHARE:
        return _tokens(table, name, as_lists(table, name))
    if (mostly_distinct and breaks >= 2) or (distinct > 50 and breaks >= 5):
        return _text(table, name)
    if mostly_distinct:
        if (amounts := matches(sample, _LIKE_AN_AMOUNT)).mean() > 0.5:
            raise table.error(
                name,
                f"{sample.filter(amounts)[0].as_py()!r} looks like an amount, with a sign or unit "
                "that rkd does not know. Write it as a plain number, or name it in --ignore",
            )
        raise LeftOut("its values are all or mostly different")
    return _category(table, name, counts)


def _text(table: Table, name: str) -> Column:
    """The commonest terms that two rows or more have, weighted by inverse document frequency."""
    text = spread(as_text(table, name), _MOST_TEXTS)
    rows = commonest_terms(text, _MOST_TERMS)
    if not rows:
        raise LeftOut("no two rows share a word")
    weights = [round(1 + math.log((1 + len(text)) / (1 + count)), 3) for count in rows.values()]
    return Column(name, "text", len(rows), values=list(rows), weights=weights)


def _list(table: Table, name: str) -> Column:
    lists = as_lists(table, name)
    lengths, items = list_lengths(lists), lists.flatten()
    if not len(items):
        raise LeftOut("it is empty")
    if pa.types.is_nested(items.type):
        raise LeftOut(f"it holds lists of {items.type}")
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    usual = np.mean(lengths[lengths > 0] == width)
    if not pa.types.is_floating(items.type):
        text = as_text(table, name, items[:_SAMPLE_ROWS])
        uneven = usual < 1 or name.lower() == TOKENS_COLUMN
        are_ids = (whole_numbers(text) >= 0) | valueless(text)
        if (uneven and are_ids.all()) or numeric_share(text) <= 0.5:
            return _tokens(table, name, lists)
    if usual < _USUAL_LENGTH_SHARE:
        raise LeftOut("its lists of numbers have different lengths")
    check_limit("features", width, f"{table.source}, column {name!r},")
    means = np.ma.masked_invalid(as_vectors(table, name, width, lists)).mean(axis=0).filled(0)
    return Column(name, "vector", width, means.astype(np.float32).tolist())


def _tokens(table: Table, name: str, lists: Cells) -> Column:
    items, had_gaps = lists.flatten().drop_null(), lists.null_count > 0
    numbers = whole_numbers(canonical_ids(pc.unique(as_text(table, name, items)), 0))
    if len(numbers) and 0 <= numbers.min() <= numbers.max() < max(
        _MOST_UNUSED_IDS, 4 * len(numbers)
    ):
        return Column(name, "tokens", int(numbers.max()) + 1, had_gaps=had_gaps)
    values = _repeated(_category_counts(table, name, items))
    return Column(name, "tokens", len(values), values=values, had_gaps=had_gaps)
