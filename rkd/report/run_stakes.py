"""The stakes and the groups of a run's nodes, from the columns that its settings name."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.data.tables.numbers import as_numbers
from rkd.data.tables.rows import RawRows
from rkd.data.tables.time_order import time_order
from rkd.student.encoding import WEEK
from rkd.student.head import Head
from rkd.training.settings import Settings

from .groups import Groups
from .stakes import Stakes, check_losses, rows_a_day
from .threshold import NEEDS_DATES, Aim, aim_for, check_aim, telling_labels, with_positive

_RARELY = 0.1
"""A column that negative rows have so much less often than positive ones follows the outcome."""


@dataclass(frozen=True)
class RunStakes:
    """`head` has its positive class, and `labels` are the known ones that say how rare it is."""

    graph: Graph
    head: Head
    labels: Array
    aim: Aim | None
    whole: Stakes
    groups: Groups | None

    @classmethod
    def of(cls, graph: Graph, settings: Settings, head: Head) -> "RunStakes":
        """Refuses settings that do not fit the graph. `head` is the graph's or its student's."""
        check_aim(head, settings)
        known, whole, groups = np.r_[graph.train, graph.val], Stakes(graph.weights), None
        labels = telling_labels(head, graph.y[known], whole.of(known))
        head, aim = with_positive(head, settings.positive, labels), aim_for(head, settings, labels)
        if settings.loss_column and settings.review_cost is not None:
            losses = _losses(graph, settings.loss_column, settings.loss_is_feature, head)
            whole = replace(whole, losses=losses, review_cost=settings.review_cost)
        if settings.report_by:
            raw = _table_for("report-by", graph)
            groups = Groups.in_tables([raw.table], settings.report_by).of(raw.places)
        stakes = cls(graph, head, labels, aim, whole, groups)
        if aim and aim.kind == "alerts":
            order = time_order(_table_for("aim alerts", graph).table, settings, graph.encoding)
            if graph.times is None or not order or order.columns[0].kind != "time":
                raise RkdError(NEEDS_DATES)
            for nodes in filter(len, (graph.val, graph.test)):  # refuses before any training
                stakes.on(nodes)
        return stakes

    def on(self, nodes: Array) -> Stakes:
        """A day brings all the rows of their time, labelled or not, over a week at least."""
        stakes, times = self.whole.of(nodes), self.graph.times
        if not self.aim or self.aim.kind != "alerts" or times is None:
            return stakes
        first, last = times[nodes].min(), times[nodes].max()
        rows = (times >= min(first, last - WEEK)) & (times <= last)
        return replace(stakes, rows_a_day=rows_a_day(times[rows], self.whole.of(rows).weights))


def _table_for(flag: str, graph: Graph) -> RawRows:
    if graph.raw is None:
        raise RkdError(f"--{flag} is for a table, and {graph.name} is not one.")
    return graph.raw


def _losses(graph: Graph, name: str, is_feature: bool, head: Head) -> Array:
    raw = _table_for("loss-column", graph)
    name = raw.table.written(name)
    losses, positive = as_numbers(raw.table, name)[raw.places], head.flagged(graph.y)
    known, split = np.r_[graph.train, graph.val], np.zeros(graph.num_nodes, bool)
    split[np.r_[known, graph.test]] = True
    check_losses(losses, positive & split, f"{raw.table.source}, column {name!r}")
    if name in raw.encoding.slices:
        filled = [np.mean(losses[known[positive[known] == side]] > 0) for side in (False, True)]
        if not is_feature or filled[0] < _RARELY * filled[1]:
            raise raw.table.error(
                name,
                f"is above 0 in {filled[1]:.0%} of positive rows and {filled[0]:.0%} of the "
                "others. A loss that is known only afterwards cannot be a feature, so leave out "
                "--loss-is-feature",
            )
    return losses
