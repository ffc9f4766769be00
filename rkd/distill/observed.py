"""The part of a graph that training may read: no hidden node and no test label."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.teachers.catalog import Size

_LEAST_WEIGHT = 1e-12
"""Of the mean. A smaller one might round to 0, and leave a fold with no weight."""


@dataclass(frozen=True)
class Observed:
    """`graph` is that part, and `nodes` are its nodes' numbers in `whole`.

    `whole` has the hidden nodes too, for answering them afterwards. Neither has a test label,
    and their weights average 1.
    """

    graph: Graph
    nodes: Array
    whole: Graph

    @classmethod
    def of(cls, graph: Graph) -> "Observed":
        heard = np.r_[graph.train, graph.val]
        if graph.known_at is not None:  # a memory also hears the labels that are in no split
            heard = np.setdiff1d(np.arange(graph.num_nodes), np.r_[graph.test, graph.hidden])
        whole = replace(graph, y=graph.head.only(graph.y, heard), weights=_relative_weights(graph))
        return cls(*whole.without(whole.hidden), whole)

    @cached_property
    def size(self) -> Size:
        return Size.of(self.graph.x, self.graph.adjacency)

    @cached_property
    def measure(self) -> str:
        """The name of what chooses among models."""
        return self.graph.head.measure(self.graph.y[self.graph.val])

    @property
    def has_neighbors(self) -> bool:
        return bool(self.graph.links or self.graph.adjacency.nnz)

    def sample(self, most: int | None, seed: int) -> Array:
        """At most so many nodes of `graph`, in order. Labelled ones come first."""
        graph = self.graph
        if most is None or graph.num_nodes <= most:
            return np.arange(graph.num_nodes)
        nodes = np.random.default_rng(seed).permutation(graph.num_nodes)
        nodes = nodes[np.argsort(~graph.head.known(graph.y[nodes]), kind="stable")][:most]
        return np.union1d(nodes, np.r_[graph.train[:1], graph.val[:1]])

    def places(self, nodes: Array) -> Array:
        """The numbers in `graph` of these nodes of `whole`, or -1 for a hidden one."""
        places = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
        return np.where(self.nodes[places] == nodes, places, -1)


def _relative_weights(graph: Graph) -> Array | None:
    """A weight may give a label away, so a row whose label is not learned has the mean one."""
    if graph.weights is None:
        return None
    weights, learned = np.ones(graph.num_nodes, np.float32), np.r_[graph.train, graph.val]
    weights[learned] = graph.weights[learned] / graph.weights[learned].mean()
    return weights.clip(_LEAST_WEIGHT)
