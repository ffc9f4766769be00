"""METIS clusters."""

import numpy as np

from rkd.base.arrays import Array, Csr
from rkd.base.errors import require

from .sampling import Sampler

_MOST_EDGES = 4_000_000


def partition(adjacency: Csr, parts: int, seed: int) -> list[Array]:
    """The nodes of each non-empty cluster. Large graphs are cut by a sample of their edges."""
    pymetis, count = require("pymetis", "metis"), adjacency.shape[0]
    if adjacency.nnz > _MOST_EDGES:
        fanout = max(1, _MOST_EDGES // (2 * count))
        rng = np.random.default_rng(seed)
        _, (sample,) = Sampler(adjacency).neighborhood(np.arange(count), [fanout], rng)
        adjacency = sample + sample.T
    graph = pymetis.CSRAdjacency(
        adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)
    )
    result = pymetis.part_graph(parts, graph, options=pymetis.Options(seed=seed % (1 << 31)))
    cluster = np.asarray(result.vertex_part)
    clusters = np.split(np.argsort(cluster, kind="stable"), np.bincount(cluster).cumsum()[:-1])
    return [nodes for nodes in clusters if len(nodes)]
