"""From a graph's edges and links to what each example hears, as a matrix for each pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.student.node_vectors import LabelCode
from rkd.student.operations import Pool

from ..examples import Examples
from ..observed import Observed
from . import Context, Passes
from .entities import Entities
from .episodes import Episode, arrivals, by_row, episodes
from .groups import Pooled
from .statistics import Statistics


@dataclass(frozen=True)
class Neighborhoods:
    """Example i is row `rows[i]` of the entities' graph. `one_pass(n)` makes each a query once."""

    entities: Entities
    rows: Array
    statistics: Statistics
    passes: int
    one_pass: Callable[[int], Iterator[Episode]]

    @classmethod
    def of(
        cls, observed: Observed, examples: Examples, refits: bool, passes: int, seed: int
    ) -> "Neighborhoods":
        """Rows hear the validation labels only if the run `refits`."""
        graph, inputs = observed.graph, examples.inputs
        code = LabelCode.fitted(graph.head.targets(graph.y[graph.train]))
        entities = Entities(_heard_labels(graph, refits), code, inputs.features.scaling)
        rows = observed.places(examples.nodes)

        def one_pass(number: int) -> Iterator[Episode]:
            return episodes(entities, rows, number, np.random.default_rng([seed, number]))

        return cls(entities, rows, Statistics.fitted(entities, inputs.gain > 0), passes, one_pass)

    def of_arrivals(self, observed: Observed, nodes: Array, refits: bool) -> "Neighborhoods":
        """For sorted `nodes` of the whole graph, which hear only what training had."""
        entities = replace(self.entities, graph=_heard_labels(observed.whole, refits))
        statistics = replace(self.statistics, entities=entities)
        return Neighborhoods(
            entities, nodes, statistics, 1, lambda _: arrivals(entities, nodes, observed.nodes)
        )

    def heard_by(self, examples: Examples, pool: Pool | None) -> Examples:
        """With what trees read, and what `pool` gives if there is one."""
        statistics = Passes(self.passes, lambda n: by_row(self.one_pass(n), self.statistics))
        return replace(
            examples, statistics=statistics, context=self.context(pool) if pool else None
        )

    def context(self, pool: Pool) -> Context:
        return Context(pool, Passes(self.passes, lambda n: Pooled.of(pool, self.one_pass(n))))


def _heard_labels(graph: Graph, refits: bool) -> Graph:
    return graph if refits else replace(graph, y=graph.head.only(graph.y, graph.train))
