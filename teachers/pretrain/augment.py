"""GraphCL's five augmentations, each applied to a whole batch of graphs at once."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array

from ..operators import adjacency_of, summing
from .corpus import Corpus
from .edges import edges_of

RATIO = 0.2
"""The share of a graph's nodes or edges that an augmentation changes."""


def _graph_of(batch: Corpus) -> Array:
    return np.repeat(np.arange(batch.num_graphs), np.diff(batch.bounds))


def _lowest(keys: Array, graph_of: Array) -> Array:
    """A mask of each graph's `RATIO` of items with the smallest keys, rounded down."""
    sizes = np.bincount(graph_of)
    order = np.lexsort((keys, graph_of))
    rank = np.empty(len(keys), np.int64)
    rank[order] = np.arange(len(keys)) - (sizes.cumsum() - sizes)[graph_of[order]]
    lowest: Array = rank < (RATIO * sizes).astype(int)[graph_of]
    return lowest


def _without_nodes(batch: Corpus, keys: Array) -> Corpus:
    kept = np.flatnonzero(~_lowest(keys, _graph_of(batch)))
    return Corpus(batch.x[kept], batch.sampler.induced(kept)[0], _graph_of(batch)[kept])


def identity(batch: Corpus, rng: np.random.Generator) -> Corpus:
    return batch


def drop_nodes(batch: Corpus, rng: np.random.Generator) -> Corpus:
    return _without_nodes(batch, rng.random(batch.num_nodes))


def perturb_edges(batch: Corpus, rng: np.random.Generator) -> Corpus:
    """Replace some edges by random ones within the same graph."""
    edges = edges_of(batch.adjacency)
    graph = _graph_of(batch)[edges[0]]
    moved = _lowest(rng.random(len(graph)), graph)
    low, high = batch.bounds[graph[moved]], batch.bounds[graph[moved] + 1]
    edges[:, moved] = rng.integers(low, high, size=(2, len(low)))
    return Corpus(batch.x, adjacency_of(edges, batch.num_nodes), batch.graph_of)


def subgraph(batch: Corpus, rng: np.random.Generator) -> Corpus:
    """Keep the nodes that a random spread from one node of each graph reaches first."""
    adjacency = summing(batch.adjacency)
    adjacency.data = rng.exponential(size=adjacency.nnz) + 1e-9
    starts = rng.integers(batch.bounds[:-1], batch.bounds[1:])
    return _without_nodes(batch, -sp.csgraph.dijkstra(adjacency, indices=starts, min_only=True))


def mask_attributes(batch: Corpus, rng: np.random.Generator) -> Corpus:
    kept = ~_lowest(rng.random(batch.num_nodes), _graph_of(batch))
    return Corpus(
        sp.diags_array(kept.astype(np.float32)) @ batch.x, batch.adjacency, batch.graph_of
    )


AUGMENTATIONS: list[Callable[[Corpus, np.random.Generator], Corpus]] = [
    identity,
    drop_nodes,
    perturb_edges,
    subgraph,
    mask_attributes,
]


def joined(batches: Sequence[Corpus]) -> Corpus:
    """Batches with equally many graphs, as one."""
    stack = sp.vstack if sp.issparse(batches[0].x) else np.vstack
    graph_of = [_graph_of(batch) + n * batch.num_graphs for n, batch in enumerate(batches)]
    adjacency = sp.block_diag([batch.adjacency for batch in batches], "csr")
    return Corpus(stack([batch.x for batch in batches]), adjacency, np.concatenate(graph_of))
