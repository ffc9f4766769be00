"""A sample of a table that is too large to hold, drawn as it is read.

Rows are grouped by their label as it is written. A rare label keeps all its rows, and each row is
weighed by how many it stands for, so that every share and probability stays right. Test rows are
drawn apart from the others, so that their labels have no say in what is learned.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.progress import Progress

from .cells import distinct_text
from .file import TableFile
from .lists import is_list
from .splits import given_splits
from .table import Table
from .time_order import TimeOrder

_MOST_GROUPS = 100
"""Further labels, such as amounts, are one group."""
_COMMONEST, _UNLABELLED = 2.0, 0.1
"""How many rows these groups keep, for each one that another label does."""
_TESTED_SHARE = 0.15
"""The test rows that are drawn, for each of the others."""
_SPARE = 2
"""So many times a sample's rows are held before those whose chance has fallen are dropped."""
_OLDEST_CHANCE = 0.5
"""Of the mean. The chance rises evenly to the latest row."""
_ROW = re.compile(r"(?<=[Rr]ow )\d+(?= below the header)")


class Survey(NamedTuple):
    """What an even sample shows of a table in time: where tests start, and the `order`
    of some of its times, which are sorted.
    """

    order: TimeOrder
    tested_from: float


@dataclass(frozen=True)
class Drawn:
    """The `table` has these `rows` of the `whole` count. Each had so much `chance` to be drawn.

    `tested` are the places in it of the test rows.
    """

    table: Table
    rows: Array
    chances: Array
    tested: Array
    whole: int

    @classmethod
    def evenly(cls, file: TableFile, size: int, show: Progress) -> "Drawn":
        """About `size` rows, in the table's order."""
        return _Drawing(file, size, None, None, show).result()

    @classmethod
    def by_label(
        cls,
        file: TableFile,
        size: int,
        label: str,
        survey: Survey | None,
        show: Progress,
    ) -> "Drawn":
        """About `size` rows and some test rows. With a `survey`, later rows are the likelier."""
        return _Drawing(file, size, label, survey, show).result()


@contextmanager
def renumbered(rows: Array | range) -> Iterator[None]:
    """For a table that has these `rows` of its file: an error names the file's row."""
    try:
        yield
    except RkdError as error:
        raise RkdError(
            _ROW.sub(lambda found: str(rows[int(found[0]) - 1] + 1), str(error))
        ) from None


class _Quotas:
    """The chance of each group, so that `size` rows are kept. It only falls as rows are counted.

    Group 0 has no label.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._groups: dict[str, int] | None = {"": 0}
        self._counts, self.chances = np.zeros(_MOST_GROUPS + 1), np.ones(_MOST_GROUPS + 1)

    def count(self, table: Table, label: str | None) -> Array:
        """Gives each row's group."""
        groups = self._groups_of(table, label)
        counts = self._counts = self._counts + np.bincount(groups, minlength=len(self._counts))
        if counts.sum() > self._size:
            shares = np.r_[_UNLABELLED, np.ones(_MOST_GROUPS)]
            shares[1:][counts[1:] == counts[1:].max()] = _COMMONEST
            # The rows kept rise with the cap, and bend where a group is whole.
            caps = np.r_[0, np.sort(counts / shares)]
            kept = np.minimum(counts, np.outer(caps, shares)).sum(axis=1)
            quotas = np.interp(self._size, kept, caps) * shares
            self.chances = np.minimum(self.chances, quotas / np.maximum(counts, 1e-9))
        return groups

    def _groups_of(self, table: Table, label: str | None) -> Array:
        if not label or label not in table or not table.rows:
            return np.ones(table.rows, np.int64)
        if self._groups is not None and not is_list(table[label]):
            texts, places = distinct_text(table, label)
            if len(self._groups.keys() | set(texts)) <= _MOST_GROUPS:
                numbers = [self._groups.setdefault(text, len(self._groups)) for text in texts]
                return np.asarray(np.array(numbers)[places])
            self._groups = None
        return np.where(table[label].is_null(nan_is_null=True), 0, _MOST_GROUPS)


_LOT = np.dtype([("row", "i8"), ("tested", "i1"), ("group", "i1"), ("lean", "f4"), ("draw", "f8")])
"""A row stays while its random `draw` is under its group's chance, times its `lean`."""


class _Drawing:
    def __init__(
        self,
        file: TableFile,
        size: int,
        label: str | None,
        survey: Survey | None,
        show: Progress,
    ) -> None:
        self._file, self._size, self._label, self._survey = file, size, label, survey
        self._quotas = _Quotas(size), _Quotas(round(_TESTED_SHARE * size))
        self._held: list[tuple[Any, Array]] = []
        self._show, self._whole = show, 0

    def result(self) -> Drawn:
        table = self._file.read(self._drawn)
        lots = np.concatenate([lots for _, lots in self._held])
        tested = np.flatnonzero(lots["tested"])
        return Drawn(table, lots["row"].copy(), self._chances(lots), tested, self._whole)

    def _drawn(self, batches: Iterable[Any]) -> list[Any]:
        rng = np.random.default_rng(0)
        for batch in batches:
            rows = range(self._whole, self._whole + len(batch))
            lots, self._whole = np.zeros(len(rows), _LOT), rows.stop
            lots["row"], lots["draw"] = np.arange(rows.start, rows.stop), rng.random(len(rows))
            with renumbered(rows):
                self._place(batch, lots)
            self._held.append(self._kept(batch, lots))
            if sum(len(lots) for _, lots in self._held) > _SPARE * self._size:
                self._held = [self._kept(*part) for part in self._held]
            self._show(self._file.done)
        self._held = [self._kept(*part) for part in self._held]
        return [batch for batch, _ in self._held]

    def _place(self, batch: Any, lots: Array) -> None:
        table, label, lots["lean"] = self._file.table(batch), self._label, 1
        if label and table.rows:
            numbers = pa.array(lots["row"] + 1)
            lots["tested"][given_splits(table, numbers).get("test", [])] = True
        if self._survey and table.rows:
            order, start = self._survey
            times = order.times_in(table)
            ranks = np.interp(times, order.times, np.linspace(0, 1, len(order.times)))
            lots["lean"] = _OLDEST_CHANCE + 2 * (1 - _OLDEST_CHANCE) * ranks
            lots["tested"] |= times >= start
        names = [label] if label and label in table else []
        for tested, quotas in enumerate(self._quotas):
            own = np.flatnonzero(lots["tested"] == tested)
            lots["group"][own] = quotas.count(table.take(own, names), label)

    def _chances(self, lots: Array) -> Array:
        """A group that is whole stays so, however its rows lean."""
        chances = np.stack([one.chances for one in self._quotas])[lots["tested"], lots["group"]]
        return np.where(chances < 1, (chances * lots["lean"]).clip(max=1), 1)

    def _kept(self, batch: Any, lots: Array) -> tuple[Any, Array]:
        kept = lots["draw"] < self._chances(lots)
        return batch.filter(kept), lots[kept]
