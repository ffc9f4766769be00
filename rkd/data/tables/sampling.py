"""A sample of a table that is too large to hold, drawn as it is read once.

Rows are grouped by their label as it is written. A rare label keeps all its rows, and each row is
weighed by how many it stands for, so that every share and probability stays right.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from .cells import distinct_text
from .file import TableFile
from .lists import is_list
from .table import Table

_MOST_GROUPS = 100
"""Further labels, such as amounts, are one group."""
_COMMONEST, _UNLABELLED = 2.0, 0.1
"""How many rows these groups keep, for each one that another label does."""
_SPARE = 2
"""So many times the rows are drawn before their times are known."""
_OLDEST_CHANCE = 0.5
"""Of the mean. The chance rises evenly to the latest row."""
_ROW = re.compile(r"(?<=[Rr]ow )\d+(?= below the header)")


@dataclass(frozen=True)
class Sample:
    """The `table` has these `rows` of the `whole` count. Each had so much `chance` to be drawn."""

    table: Table
    rows: Array
    chances: Array
    groups: Array
    whole: int

    @classmethod
    def of(
        cls, file: TableFile, size: int, label: str | None, show: Callable[[float], None]
    ) -> "Sample":
        """About `_SPARE` times `size` rows, in the table's order, from which `cut` takes `size`."""
        drawing = _Drawing(file, _SPARE * size, label, show)
        table = file.read(drawing.drawn)
        rows, groups = drawing.numbers[:, 0], drawing.numbers[:, 1]
        return cls(table, rows, drawing.chances[groups], groups, int(drawing.counts.sum()))

    def cut(self, size: int, times: Array | None) -> "Sample":
        """With `times`, the later a row is the likelier it is to stay."""
        held = np.bincount(self.groups)
        chances = _chances(held, size, np.bincount(self.groups, 1 / self.chances))[self.groups]
        if times is not None:
            ranks = np.sort(times).searchsorted(times) / len(times)
            leaning = _OLDEST_CHANCE + 2 * (1 - _OLDEST_CHANCE) * ranks
            chances = np.where(chances < 1, (chances * leaning).clip(max=1), 1)
        kept = np.flatnonzero(np.random.default_rng(1).random(len(chances)) < chances)
        table = replace(self.table.take(kept, self.table.columns), first=None)
        return Sample(
            table, self.rows[kept], (self.chances * chances)[kept], self.groups[kept], self.whole
        )


@contextmanager
def renumbered(rows: Array | range) -> Iterator[None]:
    """For a table that has these `rows` of its file: an error names the file's row."""
    try:
        yield
    except RkdError as error:
        raise RkdError(
            _ROW.sub(lambda found: str(rows[int(found[0]) - 1] + 1), str(error))
        ) from None


def _chances(counts: Array, size: int, sizes: Array) -> Array:
    """For each group, so that `size` rows are kept in all. Group 0 has no label."""
    if counts.sum() <= size:
        return np.ones(len(counts))
    shares = np.r_[_UNLABELLED, np.ones(len(counts) - 1)]
    shares[1:][sizes[1:] == sizes[1:].max(initial=0)] = _COMMONEST
    # The rows kept rise with the cap, and bend where a group is whole.
    caps = np.r_[0, np.sort(counts / shares)]
    cap = np.interp(size, np.minimum(counts, np.outer(caps, shares)).sum(axis=1), caps)
    return np.asarray(np.where(counts > cap * shares, cap * shares / np.maximum(counts, 1), 1))


class _Drawing:
    """A row stays while its random lot is under its group's chance, which only falls."""

    def __init__(
        self, file: TableFile, size: int, label: str | None, show: Callable[[float], None]
    ) -> None:
        self._file, self._size, self._label, self._show = file, size, label, show
        self._groups: dict[str, int] | None = {"": 0}
        self.counts, self.chances = np.zeros(_MOST_GROUPS + 1), np.ones(_MOST_GROUPS + 1)
        self.numbers = np.empty((0, 2), np.int64)

    def drawn(self, batches: Iterable[Any]) -> list[Any]:
        rng, held, count = np.random.default_rng(0), list[tuple[Any, Array, Array]](), 0
        for batch in batches:
            groups, first = self._groups_of(batch), int(self.counts.sum())
            self.counts += np.bincount(groups, minlength=len(self.counts))
            self.chances = np.minimum(self.chances, _chances(self.counts, self._size, self.counts))
            numbers = np.c_[first + np.arange(len(batch)), groups]
            held.append(self._kept(batch, numbers, rng.random(len(batch))))
            if (count := count + len(held[-1][0])) > _SPARE * self._size:
                held = [self._kept(*part) for part in held]
                count = sum(len(part[0]) for part in held)
            self._show(self._file.done)
        tables, all_numbers, _ = zip(*(self._kept(*part) for part in held), strict=True)
        self.numbers = np.concatenate(all_numbers)
        return list(tables)

    def _kept(self, batch: Any, numbers: Array, lots: Array) -> tuple[Any, Array, Array]:
        kept = lots < self.chances[numbers[:, 1]]
        return batch.filter(kept), numbers[kept], lots[kept]

    def _groups_of(self, batch: Any) -> Array:
        table = Table(
            str(self._file.path),
            dict(zip(batch.column_names, batch.columns, strict=True)),
            len(batch),
        )
        if not self._label or self._label not in table or not table.rows:
            return np.ones(table.rows, np.int64)
        if self._groups is None or is_list(table[self._label]):
            return np.where(table[self._label].is_null(nan_is_null=True), 0, _MOST_GROUPS)
        texts, places = distinct_text(table, self._label)
        if len(self._groups.keys() | set(texts)) > _MOST_GROUPS:
            self._groups = None
            return self._groups_of(batch)
        return np.array([self._groups.setdefault(text, len(self._groups)) for text in texts])[
            places
        ]
