"""The label column: what kind of target it holds, and each row's label."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.data.options import DataOptions
from rkd.student.encoding import Column
from rkd.student.head import Classes, Head, Labels, Regression
from rkd.student.spelling import GAPS, canonical_id

from .cells import among, as_text, distinct_text, is_numeric, is_text, matches
from .lists import are_wrapped, as_lists, is_list, list_lengths
from .numbers import as_numbers, numeric_share
from .table import Cells, Table

_NO_LABEL = {"", r"\N", "NaN", "nan", "<NA>", "#N/A"}
_MAYBE_NO_LABEL = (GAPS - _NO_LABEL) | {"?", "-1"}
_FEW_NUMBERS, _MOST_CLASS_NUMBERS = 20, 100
"""Whole numbers are classes if they are few, or up to a hundred that count up from 0 or 1."""


def fit_labels(table: Table, options: DataOptions, strict: bool = True) -> tuple[Array, Head]:
    """`y`, with a head that has every class in the column.

    Unless `strict`, a column that leaves doubt gives no labels, and is not refused.
    """
    try:
        y, head = _fit_labels(table, options)
    except RkdError:
        if strict:
            raise
        return no_labels(table.rows, Classes([])), Classes([])
    if strict and isinstance(head, Classes | Labels) and head.width < 2:
        found = head.names or "it is empty"
        raise table.error(options.label_column, f"has fewer than two classes: {found}")
    return y, head


def no_labels(count: int, head: Head) -> Array:
    if isinstance(head, Labels):
        return np.full((count, head.width), np.nan, np.float32)
    return np.full(count, head.unlabelled)


def _fit_labels(table: Table, options: DataOptions) -> tuple[Array, Head]:
    name = options.label_column
    task = options.task or _task_of(table, name)
    if task == Regression.task:
        return _numbers(table, name, options.unlabelled), Regression()
    rows, texts, places = _cells(table, name, task == Labels.task)
    spellings = defaultdict(list)
    for text in set(texts) - _gaps(table, name, texts, options.unlabelled, task):
        spellings[_identity(text, options.label_case)].append(unicodedata.normalize("NFC", text))
    check_limit("classes", len(spellings), f"{table.source}, column {name!r},")
    names = sorted(min(same, key=lambda text: (len(text), text)) for same in spellings.values())
    if not options.label_case:
        _check_case(table, name, names)
    numbers = {_identity(text, options.label_case): n for n, text in enumerate(names)}
    found = [numbers.get(_identity(text, options.label_case), -1) for text in texts]
    head = Labels(names) if task == Labels.task else Classes(names)
    return _y(head, table.rows, rows, np.array(found, np.int64)[places]), head


def read_labels(table: Table, name: str, head: Head, unlabelled: Collection[str] = ()) -> Array:
    """`y` for a trained head. A class that it lacks is number `head.width`; a label is dropped."""
    if not isinstance(head, Classes | Labels):
        return _numbers(table, name, unlabelled)
    known = Column(name, "category", head.width, values=list(map(str, head.names)))
    gaps = {*_NO_LABEL, *_MAYBE_NO_LABEL, *map(canonical_id, unlabelled)}

    def number(text: str) -> int:
        place = known.place(text) if text not in _NO_LABEL or text in known.values else -1
        return place if place >= 0 or canonical_id(text) in gaps else head.width

    rows, texts, places = _cells(table, name, isinstance(head, Labels))
    return _y(head, table.rows, rows, np.array(list(map(number, texts)), np.int64)[places])


def _cells(table: Table, name: str, several: bool) -> tuple[Array, list[str], Array]:
    """Each label's row, the distinct labels, and each label's place among those."""
    if not several:
        return np.arange(table.rows), *distinct_text(table, name)
    lists = as_lists(table, name)
    rows = np.repeat(np.arange(table.rows), list_lengths(lists))
    texts, places = distinct_text(table, name, lists.flatten())
    if set(map(canonical_id, texts)) == {"0", "1"} and list_lengths(lists).max() > 2:
        raise table.error(name, "holds a 0 or 1 for each label; list the labels' names instead")
    return rows, texts, places


def _y(head: Head, count: int, rows: Array, numbers: Array) -> Array:
    if isinstance(head, Classes):
        return numbers
    y = no_labels(count, head)
    y[rows[numbers >= 0]] = 0
    known = (numbers >= 0) & (numbers < head.width)
    y[rows[known], numbers[known]] = 1
    return y


def _numbers(table: Table, name: str, unlabelled: Collection[str]) -> Array:
    if not any(unlabelled):
        return as_numbers(table, name)
    text = as_text(table, name)
    kept = np.flatnonzero(~among(text, [*unlabelled, *(f"{word}.0" for word in unlabelled)]))
    y = np.full(table.rows, np.nan)
    y[kept] = as_numbers(table.take(kept, [name]), name)
    return y


def _identity(text: str, case: str | None) -> str:
    text = canonical_id(unicodedata.normalize("NFC", text))
    if case != "merge":
        return text
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") or text


def _task_of(table: Table, name: str) -> str:
    cells = table[name]
    if is_list(cells):
        return Labels.task
    if is_numeric(cells):
        _check_class_numbers(table, name)
        return Classes.task
    texts = distinct_text(table, name)[0]
    distinct = pa.array(texts, pa.large_string())
    if are_wrapped(distinct) and not any(text.startswith("(") for text in texts):
        return Labels.task
    if joined := [text for text in texts if "|" in text]:
        parts = Counter(part for text in texts for part in text.split("|"))
        if any(parts[part] > 1 for text in joined for part in text.split("|")):
            return Labels.task
        raise table.error(
            name,
            f"{joined[0]!r} could be one class or several labels. "
            "Pass --task classification or --task multilabel",
        )
    if len(texts) > 2 and numeric_share(distinct) == 1:
        _check_class_numbers(table, name)
    return Classes.task


def _check_class_numbers(table: Table, name: str) -> None:
    values = np.unique(as_numbers(table, name))
    values = values[~np.isnan(values)]
    if len(values) <= 2:
        return
    counting = values[0] in (-1, 0, 1) and np.ptp(values) < 1.1 * len(values)
    most = _MOST_CLASS_NUMBERS if counting else _FEW_NUMBERS
    if len(values) > most or (values % 1).any():
        raise table.error(
            name,
            f"holds {len(values):,} different numbers, which could be amounts or classes. "
            "Pass --task regression or --task classification",
        )


def _gaps(
    table: Table, name: str, texts: list[str], unlabelled: Collection[str], task: str
) -> set[str]:
    """The texts that mean no label. Beside empty labels, `NA` and `-1` are classes.

    So is `NA` in a file that leaves its other gaps empty, since R writes them all as `NA`.
    """
    told = {*_NO_LABEL, *map(canonical_id, unlabelled)}
    values = set(map(canonical_id, texts))
    doubtful = sorted(values & _MAYBE_NO_LABEL)
    if doubtful == ["NA"] and any(map(_has_empty_cells, map(table.__getitem__, table.names))):
        doubtful = []
    if doubtful and not (
        unlabelled or "" in values or values == {"-1", "1"} or task == Labels.task
    ):
        raise table.error(
            name,
            f"{doubtful[0]!r} could be a class or a missing label. Pass "
            f"--unlabelled={doubtful[0]} if it is missing, or --unlabelled '' if it is a class",
        )
    return {text for text in texts if canonical_id(text) in told}


def _has_empty_cells(cells: Cells) -> bool:
    return cells.null_count > 0 or (is_text(cells) and bool(matches(cells, "^ *$").any()))


def _check_case(table: Table, name: str, names: list[str]) -> None:
    first: dict[str, str] = {}
    for text in names:
        if (other := first.setdefault(_identity(text, "merge"), text)) != text:
            raise table.error(
                name,
                f"{other!r} and {text!r} differ only in case or form. Pass --label-case merge if "
                "they are one class, or --label-case keep if they are two",
            )
