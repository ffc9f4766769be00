"""What the table recipe and the trees may read of a graph."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph


@dataclass(frozen=True)
class Visible:
    """`whole` has every node but only the labels that may be learned. `graph` has just `nodes`."""

    whole: Graph
    graph: Graph
    nodes: Array
    refits: bool

    @classmethod
    def of(cls, graph: Graph, refits: bool) -> "Visible":
        learned = np.r_[graph.train, graph.val] if refits else graph.train
        whole = replace(graph, y=graph.head.only(graph.y, learned))
        return cls(whole, *whole.without(graph.hidden), refits)

    @property
    def has_context(self) -> bool:
        return bool(self.graph.links or self.graph.adjacency.nnz)
