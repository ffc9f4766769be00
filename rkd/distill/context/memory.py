"""What each example recalls: the table is replayed through the kernel that production runs."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.student.operations import Recall
from rkd.training.history import AGED, AGED_AGAIN, NIGHTLY, recalled

from ..examples import Examples
from . import Context, Passes

_EXTREME_SHARE = 0.0005


@dataclass(frozen=True)
class Replay:
    """`recall` has the student's inputs, and `read_by_trees` are those and more readings."""

    recall: Recall
    read_by_trees: Array

    def heard_by(self, examples: Examples, graph: Graph, rows: Array) -> Examples:
        """Example i is node `rows[i]` of `graph`, and hears a memory that is fed as rows come."""
        statistics = recalled(graph, Recall.unbounded(self.recall.memory, self.read_by_trees), rows)
        own = statistics[:, self.read_by_trees.searchsorted(self.recall.kept)]
        heard = own.clip(self.recall.low, self.recall.high)
        context = Context(self.recall, Passes(1, lambda _: heard, self.recall.kept))
        return replace(
            examples,
            context=context,
            statistics=Passes(1, lambda _: statistics, self.read_by_trees),
        )

    def of_several_ages(self, examples: Examples, graph: Graph, rows: Array) -> Context:
        """With stale versions, from which a student learns how far to trust an unfed memory.

        In the last, only the labels are late; and with tables of events, in one more, only they
        are on time.
        """
        context, memory = examples.context, self.recall.memory
        assert context is not None
        readings = [memory.readings[place] for place in self.recall.kept]
        of_others = np.array(
            [one.track in ("table", "lookup") or one.what == "table" for one in readings]
        )
        of_events = np.array(["events" in (one.track, one.what) for one in readings])
        on_time = [False, False, of_others | of_events, *[of_others] * bool(memory.tables)]

        feeding = NIGHTLY, AGED, AGED_AGAIN, AGED_AGAIN

        def version(number: int) -> Array:
            stale = recalled(graph, self.recall, rows, feeding[number])
            return np.where(on_time[number], context.heard.of(np.arange(len(rows)), 0), stale)

        return replace(context, stale=Passes(len(on_time), version))


def held_in_range(recall: Recall, kept: Array, readings: Array) -> Recall:
    """With these inputs, each held to its range in `readings` `[rows, all]`.

    That of a memory's staleness is wider than live rows show, and is bounded by the memory itself.
    """
    memory = recall.memory
    low, high = np.quantile(readings[:, kept], [_EXTREME_SHARE, 1 - _EXTREME_SHARE], axis=0)
    stale = np.array([memory.readings[place].track == "clock" for place in kept])
    high[stale] = np.log1p(memory.oldest / memory.half_lives[0])
    return Recall(memory, kept, low.astype(np.float32), high.astype(np.float32))
