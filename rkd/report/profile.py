"""The statistics that a student keeps of its training rows. No hidden node or label is read."""

from dataclasses import replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array, is_sparse
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student.explain import baseline_of
from rkd.student.keys import NO_NODE
from rkd.student.network import Network
from rkd.student.operations import Heard
from rkd.training.history import recalled

from .drift import histograms

_ROWS = 10_000
_BASELINE_ROWS = 2_000


def some_of(nodes: Array, count: int) -> Array:
    """A seeded choice, in order."""
    return np.sort(np.random.default_rng(0).permutation(nodes)[:count])


def observed_nodes(graph: Graph) -> Array:
    return np.delete(np.arange(graph.num_nodes), graph.hidden)


def profile_of(graph: Graph, network: Network, held_out_logits: Array) -> dict[str, Any]:
    observed = observed_nodes(graph)
    nodes, few = some_of(observed, _ROWS), some_of(observed, _BASELINE_ROWS)
    x = graph.x[nodes]
    nonzeros = (x != 0).sum(axis=1)
    heard: Heard
    heard_by_few: Heard
    if network.recall:
        known = replace(graph, y=graph.head.only(graph.y, np.r_[graph.train, graph.val]))
        heard = recalled(known, network.recall, nodes)
        heard_by_few = heard[nodes.searchsorted(few)]
    else:
        heard, heard_by_few = (_as_new_rows_hear(graph, network, rows) for rows in (nodes, few))
    logits = Student(network).logits_with(x, heard)
    return {
        "density": round(float(nonzeros.mean()) / x.shape[1], 4),
        "nonzeros_p99": int(np.quantile(nonzeros, 0.99)) if is_sparse(x) else x.shape[1],
        "baseline": baseline_of(network, graph.x[few], heard_by_few),
        "drift": histograms(network, x, heard, logits, held_out_logits),
    }


def _as_new_rows_hear(graph: Graph, network: Network, nodes: Array) -> Heard:
    """A new row would not find a linked value that it alone has."""
    if not network.pool:
        return None
    neighbors, observed = graph.neighbors(nodes), observed_nodes(graph)
    for link in graph.links:
        values = link.values[observed]
        lone = link.keys[np.bincount(values[values >= 0], minlength=len(link.keys)) == 1]
        keys = np.where(np.isin(neighbors.keys, lone), NO_NODE, neighbors.keys)
        neighbors = replace(neighbors, keys=keys)
    return neighbors
