"""What an initialiser learns from, and how that is cut into batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from rkd.base.arrays import Array, Csr, Matrix

from ..encoder import Encoder
from ..loop import Objective
from ..sampling import Sampler
from ..sparse import Features, Sparse, as_features

MOST_NODES_IN_ONE_BATCH = 8_192
"""A graph of up to this many nodes is trained on whole."""
GRAPHS_IN_A_BATCH = 128
BATCHES_IN_AN_EPOCH = 10
_CLUSTER_SIZE, _CLUSTERS_IN_A_BATCH = 64, 64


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
    def is_set(self) -> bool:
        return self.graph_of is not None

    @property
    def is_one_batch(self) -> bool:
        return not self.is_set and self.num_nodes <= MOST_NODES_IN_ONE_BATCH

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

    # A small graph is every step's batch, so what is made for a device is made once.

    @cached_property
    def features(self) -> Callable[[torch.device], Features]:
        return cache(partial(as_features, self.x))

    @cached_property
    def hop(self) -> Callable[[Callable[[Csr], Csr], torch.device], Sparse]:
        """The propagation matrix of an operator from `operators`."""
        adjacency = self.adjacency
        return cache(lambda operator, device: Sparse.of(operator(adjacency), device))

    @cached_property
    def _pooling_on(self) -> Callable[[torch.device], Sparse]:
        return cache(partial(Sparse.of, self.pooling))

    def hops(self, encoder: Encoder) -> list[Sparse]:
        return [self.hop(encoder.operator, encoder.device)] * encoder.num_hops

    def encoded(self, encoder: Encoder) -> list[Tensor]:
        """Every layer's output, `[nodes, width]`."""
        return encoder.layer_outputs(self.features(encoder.device), self.hops(encoder))

    def pooled(self, layers: list[Tensor]) -> Tensor:
        """Each graph's sum of every layer's output, `[graphs, layers * width]`."""
        return torch.cat([self._pooling_on(rows.device) @ rows for rows in layers], dim=1)

    def graphs(self, chosen: Array) -> "Corpus":
        """Distinct graphs of a set, in the order given."""
        members = self.pooling[chosen]
        graph_of = np.repeat(np.arange(len(chosen)), np.diff(members.indptr))
        return Corpus(self.x[members.indices], self.sampler.induced(members.indices)[0], graph_of)

    def local_graphs(self, seeds: Array, size: int) -> "Corpus":
        """Each seed's top nodes by personalised PageRank, as a graph of its own."""
        clusters = [row[row >= 0] for row in self.sampler.local_clusters(seeds, size)[0]]
        adjacency = sp.block_diag([self.sampler.induced(nodes)[0] for nodes in clusters], "csr")
        graph_of = np.repeat(np.arange(len(seeds)), [len(nodes) for nodes in clusters])
        return Corpus(self.x[np.concatenate(clusters)], adjacency, graph_of)


class Pretraining(Objective):
    """Trains `encoder` on `corpus`, without labels."""

    steps_per_epoch = BATCHES_IN_AN_EPOCH

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        super().__init__()
        self.encoder, self.corpus = encoder, corpus
        self.width = encoder.architecture.hidden_channels

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.encoder.device)

    def batch(self, rng: np.random.Generator) -> Corpus:
        """Some graphs of a set, a small graph whole, or a union of a large one's local clusters."""
        corpus = self.corpus
        if corpus.is_set:
            # Not shared among workers: a graph's negatives are the others of its batch.
            return corpus.graphs(rng.permutation(corpus.num_graphs)[:GRAPHS_IN_A_BATCH])
        if corpus.is_one_batch:
            return corpus
        seeds = rng.integers(corpus.num_nodes, size=self.my_share(_CLUSTERS_IN_A_BATCH))
        nodes = np.setdiff1d(corpus.sampler.local_clusters(seeds, _CLUSTER_SIZE)[0], [-1])
        return Corpus(corpus.x[nodes], corpus.sampler.induced(nodes)[0])
