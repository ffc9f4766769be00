"""The stakes and the groups of a table that a saved student answers."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.tables.encode import typed_values
from rkd.data.tables.numbers import as_numbers
from rkd.data.tables.table import Table
from rkd.data.tables.time_order import time_order
from rkd.data.weights import checked_weights
from rkd.predict.inputs import Reader
from rkd.student.encoding import time_of

from .groups import Groups
from .named_stakes import NamedStakes
from .scored_rows import Scored
from .stakes import Stakes, check_losses
from .threshold import NEEDS_DATES, check_costs
from .wording import listing


class SideColumns:
    """Columns that the student need not read, for every row of a reader's table.

    `named` has the columns that the user `told`, or else those of training that the table has.
    """

    def __init__(
        self,
        reader: Reader,
        told: NamedStakes,
        trained: NamedStakes,
        others: Iterable[str | None] = (),
    ) -> None:
        self._reader, self._tables = reader, list[Table]()
        asked = [name for name in (told.weight_column, told.loss_column, *others) if name]
        names = [*asked, *filter(None, (trained.weight_column, trained.loss_column))]
        for batch in reader.batches() if names else ():
            if isinstance(table := batch.rows, Table):
                parts = (part for name in names for part in (name, *name.split(",")))
                present = [part for part in parts if part in table]
                self._tables.append(table.take(np.arange(table.rows), present))
            elif asked:
                raise RkdError(f"{reader.source} is not a table, so has no column {asked[0]!r}.")
        self.named = told.or_else(trained, next(iter(self._tables), None))
        if self.named.loss_column or told.review_cost is not None:
            check_costs(reader.network.head, self.named.loss_column, self.named.review_cost)
        self.notes = []
        if weights := self.named.weight_column:
            self.notes.append(f"Each row counts by its weight in {listing([weights])}.")
        elif trained.weight_column:
            self.notes.append("Each row counts once, though those of training had weights.")

    def stakes(self, scored: Scored, positive: object) -> Stakes:
        """For the whole table. The rows that were `scored` must have theirs."""
        head, stakes = scored.head, Stakes()
        if name := self.named.weight_column:
            labelled = self._marked(scored, head.known(scored.y))
            where = self._column(name)
            weights = checked_weights(
                self._numbers(name),
                labelled,
                lambda row: f"{where}: row {row + 1} below the header",
            )
            stakes = Stakes(weights)
        if name := self.named.loss_column:
            losses, positives = self._numbers(name), head.having(scored.y, head.place(positive))
            check_losses(losses, self._marked(scored, positives), self._column(name))
            stakes = replace(stakes, losses=losses, review_cost=self.named.review_cost or 0.0)
        return stakes

    def groups(self, column: str) -> Groups:
        self._column(column)
        return Groups.in_tables(self._tables, column)

    def times(self) -> Array:
        """In seconds. The options' time column must have been among the `others`."""
        reader = self._reader
        first = self._tables[0].first if self._tables else None
        order = first and time_order(first, reader.options, reader.network.encoding)
        if not order or order.columns[0].kind != "time":
            raise RkdError(NEEDS_DATES)
        parts = ([typed_values(table, one) for one in order.columns] for table in self._tables)
        times = np.concatenate([time_of(*values) for values in parts])
        if len(gaps := np.flatnonzero(np.isnan(times))):
            raise self._tables[0].error(
                order.name, f"row {gaps[0] + 1} below the header has no time"
            )
        return times

    def _column(self, name: str) -> str:
        """For an error. It refuses a column that the table lacks."""
        first = self._tables[0].first
        assert first is not None
        return f"{first.source}, column {first.written(name)!r}"

    def _numbers(self, name: str) -> Array:
        self._column(name)
        return np.concatenate([as_numbers(table, name) for table in self._tables])

    @staticmethod
    def _marked(scored: Scored, own: Array) -> Array:
        """For every row of the table, from a flag for each that was kept."""
        marked = np.zeros(scored.rows, bool)
        marked[scored.kept] = own
        return marked
