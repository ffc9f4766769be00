"""What an initialiser learns from, and how that is cut into batches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from rkd.base.arrays import Array, Csr, Matrix

from ..encoder import Encoder
from ..loop import Objective
from ..sampling import Sampler
from ..sparse import Sparse

MOST_NODES_IN_ONE_BATCH = 8_192
GRAPHS_IN_A_BATCH = 128
_CLUSTER_SIZE = 64


@dataclass(frozen=True)
class Corpus:
    """One graph, or a set of them side by side with `graph_of` `[nodes]` in ascending order."""

    x: Matrix
    adjacency: Csr
    graph_of: Array | None = None

    @property
    def num_nodes(self) -> int:
        return int(self.x.shape[0])

    @property
    def num_graphs(self) -> int:
        return 1 if self.graph_of is None else int(self.graph_of[-1]) + 1

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.adjacency)

    @cached_property
    def bounds(self) -> Array:
        """Graph g has nodes `bounds[g]` to `bounds[g + 1]`."""
        graph_of = np.zeros(self.num_nodes) if self.graph_of is None else self.graph_of
        return np.searchsorted(graph_of, np.arange(self.num_graphs + 1))

    @cached_property
    def pooling(self) -> Csr:
        """`[graphs, nodes]`: sums each graph's rows."""
        nodes = np.arange(self.num_nodes, dtype=np.int32)
        return sp.csr_array((np.ones(len(nodes), np.float32), nodes, self.bounds.astype(np.int32)))

    def pooled(self, rows: Tensor) -> Tensor:
        return Sparse.of(self.pooling, rows.device) @ rows

    def graphs(self, chosen: Array) -> "Corpus":
        """Distinct graphs of a set, in the order given."""
        members = self.pooling[chosen]
        graph_of = np.repeat(np.arange(len(chosen)), np.diff(members.indptr))
        return Corpus(self.x[members.indices], self.sampler.induced(members.indices)[0], graph_of)

    def local_graphs(self, seeds: Array, size: int) -> "Corpus":
        """Each seed's PPR cluster, as a graph of its own."""
        clusters = [row[row >= 0] for row in self.sampler.local_clusters(seeds, size)[0]]
        adjacency = sp.block_diag([self.sampler.induced(nodes)[0] for nodes in clusters], "csr")
        graph_of = np.repeat(np.arange(len(seeds)), [len(nodes) for nodes in clusters])
        return Corpus(self.x[np.concatenate(clusters)], adjacency, graph_of)

    def batch(self, rng: np.random.Generator) -> "Corpus":
        """Some graphs of a set, a small graph whole, or a union of a large one's local clusters."""
        if self.graph_of is not None:
            return self.graphs(rng.permutation(self.num_graphs)[:GRAPHS_IN_A_BATCH])
        if self.num_nodes <= MOST_NODES_IN_ONE_BATCH:
            return self
        seeds = rng.integers(self.num_nodes, size=MOST_NODES_IN_ONE_BATCH // (2 * _CLUSTER_SIZE))
        nodes = np.setdiff1d(self.sampler.local_clusters(seeds, _CLUSTER_SIZE)[0], [-1])
        return Corpus(self.x[nodes], self.sampler.induced(nodes)[0])


class Pretraining(Objective):
    """Trains `encoder` on `corpus`, without labels."""

    steps_per_epoch = 10

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        super().__init__()
        self.encoder, self.corpus = encoder, corpus
        self.width = encoder.architecture.hidden_channels

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.encoder.device)
