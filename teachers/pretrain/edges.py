"""Listing, hiding and sampling edges."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr

from ..operators import adjacency_of
from .corpus import Corpus

_DRAWS_FOR_A_NON_EDGE = 8


def edges_of(adjacency: Csr, directed: bool = False) -> Array:
    """`[2, E]`: each edge both ways if `directed`, else once."""
    return np.array((adjacency if directed else sp.triu(adjacency)).nonzero(), np.int64)


def mask_edges(
    corpus: Corpus, rate: float, directed: bool, rng: np.random.Generator
) -> tuple[Corpus, Array]:
    """What is left of the graph, and the hidden edges `[2, M]`.

    Directed masking hides each direction separately, so an edge may stay visible one way.
    """
    edges = edges_of(corpus.adjacency, directed)
    hidden = rng.permutation(edges.shape[1]) < rate * edges.shape[1]
    visible = adjacency_of(edges[:, ~hidden], corpus.num_nodes, symmetric=not directed)
    return replace(corpus, adjacency=visible), edges[:, hidden]


def non_edges(corpus: Corpus, sources: Array, rng: np.random.Generator) -> Array:
    """`[2, M]`: for each source, a random other node of its own graph that it is not joined to.

    Nodes of other graphs could be told from neighbours by their graph alone. A source that is
    joined to nearly all of its graph may be left out.
    """
    graph = np.searchsorted(corpus.bounds, sources, "right")
    low, high = corpus.bounds[graph - 1], corpus.bounds[graph]
    targets, wanting = sources.copy(), np.arange(len(sources))
    for _ in range(_DRAWS_FOR_A_NON_EDGE):
        if len(wanting):
            own, drawn = sources[wanting], rng.integers(low[wanting], high[wanting])
            targets[wanting] = drawn
            wanting = wanting[(drawn == own) | corpus.adjacency[own, drawn]]
    return np.delete(np.stack([sources, targets]), wanting, axis=1)
