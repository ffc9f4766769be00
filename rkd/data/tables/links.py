"""Link columns: their cells' keys, whether case tells their values apart, and placeholders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.runtime.columns import FEWEST_ENCODED, plain_encoded
from rkd.student.encoding import Column
from rkd.student.keys import NO_NODE
from rkd.student.plain_cells import VALUELESS
from rkd.student.spelling import Folding, linked

from .cells import distinct_cells, read_each
from .table import Cells, Table

_FOLDINGS: dict[str, Folding] = {"merge": "full", "keep": "cased"}
_MOST_COMPARED = 5_000
_NAME = re.compile(r"\b[^\W\d_]{3}")
_PLACEHOLDER = re.compile(
    r"[-0 ]+|-?9{3,}|-1|x{3,}|\*+|(guest|anon|unknown|none|no|not|default|dummy)(ymous)?([\W_]\D*)?"
)
_COMMON, _DOMINANT = 0.02, 0.2
"""The shares of the rows from which a value is remarked on: if it looks a placeholder, or not."""
_TIMES_AS_COMMON = 4


def link_keys(table: Table, link: Column) -> Array:
    """int64 `[rows]`, as `link.key` gives them."""
    texts, places = distinct_cells(table, link.name)
    return _keys(table, link, texts)[places]


def _keys(table: Table, link: Column, texts: Cells) -> Array:
    if len(texts) >= FEWEST_ENCODED and (found := plain_encoded(texts, link)):
        return found[1][:, 0]
    return np.array(read_each(table, link.name, link.key, texts.to_pylist()), np.int64)


def fit_link(
    table: Table, name: str, gaps: Sequence[str], case: str | None
) -> tuple[Column, list[str]]:
    """With the values `gaps` as its placeholders, and notes on what may surprise."""
    link, notes = Column(name, "link", 0), []
    texts, places = distinct_cells(table, name)
    if case:
        link = replace(link, folding=_FOLDINGS[case])
    elif _has_cased_ids(table, link, texts):
        link = replace(link, folding="cased")
        notes.append(
            f"Link {name!r} has ids that differ only in case, and they are kept apart. "
            "Pass --link-case merge if they are the same."
        )
    link = replace(link, values=sorted({linked(gap, link.folding) for gap in gaps}))
    return link, notes + _placeholder_notes(link, texts, places, _keys(table, link, texts))


def _has_cased_ids(table: Table, link: Column, texts: Cells) -> bool:
    """Whether values differ only in case, and are mostly codes rather than retyped names."""
    if pc.ascii_lower(texts).equals(texts):
        return False
    keys = _keys(table, link, texts)
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    shared = np.flatnonzero((sizes[group] > 1) & (keys != NO_NODE))
    shared = shared[np.argsort(keys[shared], kind="stable")][:_MOST_COMPARED]
    spellings = defaultdict(set)
    for key, text in zip(keys[shared].tolist(), texts.take(shared).to_pylist(), strict=True):
        spellings[key].add(text)
    differing = [s for s in spellings.values() if len({linked(text, "cased") for text in s}) > 1]
    return 2 * sum(map(_are_one_name, differing)) < len(differing)


def _are_one_name(spellings: set[str]) -> bool:
    """People write a word in capitals, in small letters, with one capital, or in its own way."""
    words = {word for text in spellings for word in re.findall(r"[^\W_]+", text)}
    odd = [word for word in words if word not in (word.lower(), word.upper(), word.capitalize())]
    if not all(map(str.isalpha, odd)) or len(set(map(str.lower, odd))) < len(odd):
        return False
    return any(_NAME.search(text) or not text.isascii() for text in spellings)


def _placeholder_notes(link: Column, texts: Cells, places: Array, keys: Array) -> list[str]:
    """A real value is never named, since notes are saved in the report."""
    counts = np.bincount(places, minlength=len(texts)) * (keys != NO_NODE)
    if np.count_nonzero(counts) < 2:
        return []
    first, *others = np.argsort(-counts, kind="stable")[: int(1 / _COMMON)]
    least = max(_COMMON * len(places), _TIMES_AS_COMMON * np.median(counts[counts > 0]))
    for place in (one for one in (first, *others) if counts[one] >= least):
        text, share = texts[int(place)].as_py(), counts[place] / len(places)
        if text.lower() in VALUELESS or _PLACEHOLDER.fullmatch(text.lower()):
            value, flag = repr(text), f"{link.name}={text}"
        elif share >= _DOMINANT and counts[place] >= _TIMES_AS_COMMON * counts[others[0]]:
            row = int(np.argmax(places == place)) + 1
            value, flag = f"the value that row {row} has", f"{link.name}=VALUE"
        else:
            continue
        return [
            f"In link {link.name!r}, {share:.0%} of the rows have {value}, and so are neighbours. "
            f"If it is a placeholder, pass --gap {flag if ' ' not in flag else repr(flag)}."
        ]
    return []
