"""What the table recipe and the trees may read of a graph."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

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

    @classmethod
    def of_own_columns(cls, graph: Graph, refits: bool) -> "Visible":
        """As if no row had a neighbour."""
        no_edges = sp.csr_array(graph.adjacency.shape, dtype=bool)
        return cls.of(replace(graph, adjacency=no_edges, typed_edges=(), links=()), refits)

    @property
    def has_context(self) -> bool:
        return bool(self.graph.links or self.graph.adjacency.nnz)
