"""What each example recalls: the table is replayed through the kernel that production runs."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.history import History
from rkd.student.encoding import DAY
from rkd.student.operations import Recall

from ..examples import Examples
from . import Context, Passes

_MOST_NIGHTS, _FEW_FEEDS = 300, 8
_EXTREME_SHARE = 0.0005


@dataclass(frozen=True)
class Replay:
    """`recall` has the student's inputs, and `read_by_trees` are the readings that trees get."""

    recall: Recall
    read_by_trees: Array

    def heard_by(self, examples: Examples, graph: Graph, rows: Array) -> Examples:
        """Example i is node `rows[i]` of `graph`, and hears a memory that is fed as rows come."""
        everything = Recall.of_everything(self.recall.memory)
        readings = History.of(graph, everything).recalled(rows)
        heard = readings[:, self.recall.kept].clip(self.recall.low, self.recall.high)
        statistics = readings[:, self.read_by_trees]
        context = Context(self.recall, Passes(1, lambda _: heard, self.recall.kept))
        return replace(
            examples,
            context=context,
            statistics=Passes(1, lambda _: statistics, self.read_by_trees),
        )

    def of_several_ages(self, examples: Examples, graph: Graph, rows: Array) -> Context:
        """With stale versions: the memory is fed nightly, or seldom, or only seldom with labels.

        A student thus learns how much to trust a memory that has not been fed.
        """
        assert examples.context is not None and graph.times is not None
        history = cache(lambda: History.of(graph, self.recall))
        first, span = graph.times.min(), float(np.ptp(graph.times))
        night = max(span / _MOST_NIGHTS, DAY * self.recall.memory.dated, 1e-9)
        nightly = np.arange(first // night + 1, (first + span) // night + 1) * night
        seldom = first + span * np.arange(1, _FEW_FEEDS) / _FEW_FEEDS
        ages = [(nightly, False), (seldom, False), (seldom, True)]
        stale = Passes(len(ages), lambda number: history().recalled(rows, *ages[number]))
        return replace(examples.context, stale=stale)


def held_in_range(recall: Recall, kept: Array, readings: Array) -> Recall:
    """With these inputs, each held to its range in `readings` `[rows, all]`.

    That of a memory's staleness is wider than live rows show, and is bounded by the memory itself.
    """
    memory = recall.memory
    low, high = np.quantile(readings[:, kept], [_EXTREME_SHARE, 1 - _EXTREME_SHARE], axis=0)
    stale = np.array([memory.readings[place].track == "clock" for place in kept])
    high[stale] = np.log1p(memory.oldest / memory.half_lives[0])
    return Recall(memory, kept, low.astype(np.float32), high.astype(np.float32))
