"""The label column: what kind of target it holds, and each row's label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.data.options import DataOptions
from rkd.student.head import COMMA_ZERO, JOINER, Classes, Head, Labels, Named, Names, Regression
from rkd.student.spelling import GAPS, canonical_id

from .cells import among, as_text, distinct_text, is_numeric, is_text, matches
from .lists import are_wrapped, as_lists, is_list, list_lengths
from .numbers import as_numbers, numeric_share
from .table import Cells, Table

_NO_LABEL = {"", r"\N", "NaN", "nan", "<NA>", "#N/A"}
_MAYBE_NO_LABEL = (GAPS - _NO_LABEL) | {"?", "-1"}
_FEW_NUMBERS, _MOST_CLASS_NUMBERS = 20, 100
"""Whole numbers are classes if they are few, or up to a hundred that count up from 0 or 1."""
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]*)")
_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,7})\.[0-9]{1,7}|-?[1-9][0-9]{0,14}\.0")
_TRUTHS = {"false": False, "true": True}
_Found = tuple[Array, list[str], Array]
"""Each label's row, the distinct labels, and each label's place among those."""


def fit_labels(
    table: Table, options: DataOptions, strict: bool = True, untyped: bool = False
) -> tuple[Array, Head]:
    """`y`, with a head that has every class in the column.

    Unless `strict`, a column that leaves doubt gives no labels, and is not refused. An `untyped`
    column is text only because its file has no types, so it may stand for numbers or truth values.
    """
    try:
        return _fit_labels(table, options, strict, untyped)
    except RkdError:
        if strict:
            raise
        return Classes([]).no_labels(table.rows), Classes([])


def _fit_labels(
    table: Table, options: DataOptions, strict: bool, untyped: bool
) -> tuple[Array, Head]:
    name = options.label_column
    task = options.task or _task_of(table, name)
    if task == Regression.task:
        return _numbers(table, name, options.unlabelled), Regression()
    rows, texts, places = _label_sets(table, name) if task == Labels.task else _single(table, name)
    spellings = defaultdict(list)
    for text in set(texts) - _gaps(table, name, texts, options.unlabelled, task):
        spellings[_identity(text, options.label_case)].append(unicodedata.normalize("NFC", text))
    check_limit("classes", len(spellings), f"{table.source}, column {name!r},")
    names = sorted(min(same, key=lambda text: (len(text), text)) for same in spellings.values())
    if not options.label_case:
        _check_case(table, name, names)
    cells = table[name].flatten() if is_list(table[name]) else table[name]
    values: Names = names if is_text(cells) and not untyped else _typed(names, task)
    order = np.argsort(np.array(values, object)).tolist()
    numbers = {_identity(names[place], options.label_case): n for n, place in enumerate(order)}
    found = [numbers.get(_identity(text, options.label_case), -1) for text in texts]
    values.sort()
    if strict and len(values) < 2:
        raise table.error(name, f"has fewer than two classes: {values or 'it is empty'}")
    head = Labels(values) if task == Labels.task else Classes(values)
    return head.y_of_places(table.rows, rows, np.array(found, np.int64)[places]), head


def _typed(names: list[str], task: str) -> Names:
    """As truth values or numbers, if all are such and none is lost by it, as `007` would be.

    `2.0` stays a float and `2` an integer, since answers' columns are named after them. Only a
    flag, which has just 0 and 1, gives integers however it is written.
    """
    texts = names
    if task == Classes.task:  # among several labels, a comma may divide two
        texts = [COMMA_ZERO.sub(".0", text) for text in texts]
    wholes = list(map(canonical_id, texts))
    values: Names = names
    if all(text.lower() in _TRUTHS for text in texts):
        values = [_TRUTHS[text.lower()] for text in texts]
    elif set(wholes) == {"0", "1"}:
        values = list(map(int, wholes))
    elif all(_WHOLE.fullmatch(text) and abs(float(text)) < 2**63 for text in texts):
        values = list(map(int, texts))
    elif all(_FRACTION.fullmatch(text if "." in text else f"{text}.0") for text in wholes):
        values = [float(text) if "." in text else int(text) for text in texts]
    return values if len(set(values)) == len(names) else names


def read_labels(table: Table, name: str, head: Head, unlabelled: Collection[str] = ()) -> Array:
    """`y` for a trained head. A class that it lacks is number `head.width`; a label is dropped."""
    return _READERS[type(head)](table, name, head, unlabelled)


def _read_classes(table: Table, name: str, head: Classes, unlabelled: Collection[str]) -> Array:
    return _placed(head, table.rows, _single(table, name), unlabelled)


def _read_label_sets(table: Table, name: str, head: Labels, unlabelled: Collection[str]) -> Array:
    found = _divided(table, name, _items(table, name), head.listed_in)
    return _placed(head, table.rows, found, unlabelled)


_READERS: dict[type, Callable[[Table, str, Any, Collection[str]], Array]] = {
    Classes: _read_classes,
    Labels: _read_label_sets,
    Regression: lambda table, name, head, unlabelled: _numbers(table, name, unlabelled),
}


def _placed(head: Named, count: int, found: _Found, unlabelled: Collection[str]) -> Array:
    gaps = {*_NO_LABEL, *_MAYBE_NO_LABEL, *map(canonical_id, unlabelled)}

    def number(text: str) -> int:
        place = head.place(text) if text not in _NO_LABEL or text in head.names else -1
        return place if place >= 0 or canonical_id(text) in gaps else head.width

    rows, texts, places = found
    return head.y_of_places(count, rows, np.array(list(map(number, texts)), np.int64)[places])


def _single(table: Table, name: str) -> _Found:
    return np.arange(table.rows), *distinct_text(table, name)


def _items(table: Table, name: str) -> _Found:
    """Of lists, or of names joined by bars."""
    lists = as_lists(table, name)
    rows = np.repeat(np.arange(table.rows), list_lengths(lists))
    texts, places = distinct_text(table, name, lists.flatten())
    if set(map(canonical_id, texts)) == {"0", "1"} and list_lengths(lists).max() > 2:
        raise table.error(name, "holds a 0 or 1 for each label; list the labels' names instead")
    return rows, texts, places


def _divided(table: Table, name: str, found: _Found, parts: Callable[[str], list[str]]) -> _Found:
    rows, texts, places = found
    lists = pa.array(list(map(parts, texts)), pa.large_list(pa.large_string())).take(places)
    return np.repeat(rows, list_lengths(lists)), *distinct_text(table, name, lists.flatten())


def _label_sets(table: Table, name: str) -> _Found:
    """Without lists or bars, commas or semicolons divide labels, if their parts recur."""
    rows, texts, _ = found = _items(table, name)
    if is_list(table[name]) or are_wrapped(as_text(table, name)):
        return found
    marks = set(JOINER.findall("".join(texts)))
    if len(np.unique(rows)) < len(rows):
        doubtful = _made_of_others(texts, JOINER)
    elif len(marks) == 1 and _parts_recur(texts, JOINER):
        return _divided(table, name, found, JOINER.split)
    else:
        doubtful = next(filter(JOINER.search, texts), None) or _made_of_others(texts, r"\W+")
    if doubtful:
        raise table.error(
            name,
            f"{doubtful!r} could be one label or several. Join each row's labels with |, "
            """or list them as ["a", "b"]""",
        )
    return found


def _parts_recur(texts: list[str], between: re.Pattern[str] | str) -> bool:
    """Whether a part of some joined text is in another text too."""
    divided = [[part.strip() for part in re.split(between, text)] for text in texts]
    counts = Counter(part for parts in divided for part in parts)
    return any(counts[part] > 1 for parts in divided if len(parts) > 1 for part in parts)


def _made_of_others(texts: list[str], between: re.Pattern[str] | str) -> str | None:
    """A text whose parts are all among `texts` by themselves."""
    alone = set(texts) - {""}
    divided = ((text, [part.strip() for part in re.split(between, text)]) for text in texts)
    return next((t for t, parts in divided if len(parts) > 1 and alone.issuperset(parts)), None)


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
        if not table.is_categorical(name):
            _check_class_numbers(table, name)
        return Classes.task
    texts = distinct_text(table, name)[0]
    distinct = pa.array(texts, pa.large_string())
    if are_wrapped(distinct) and not any(text.startswith("(") for text in texts):
        return Labels.task
    if _parts_recur(texts, r"\|"):
        return Labels.task
    if len(texts) > 2 and numeric_share(distinct) == 1:
        _check_class_numbers(table, name)
    if joined := next((t for t in texts if "|" in t), None) or _made_of_others(texts, JOINER):
        raise table.error(
            name,
            f"{joined!r} could be one class or several labels. "
            "Pass --task classification or --task multilabel",
        )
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
    signs = values in ({"-1", "1"}, {"-1", "+1"})
    if doubtful and not (unlabelled or "" in values or signs or task == Labels.task):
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
