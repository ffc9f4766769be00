"""S2GAE (thesis ch. 5): predict hidden edges from every pair of layers."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array, Csr

from ..encoder import Encoder
from ..operators import adjacency_of
from ..sparse import as_features
from .corpus import Corpus, Pretraining
from .losses import edge_loss

_MOST_EDGES_SCORED = 4096


def edges_of(adjacency: Csr, directed: bool = False) -> Array:
    """`[2, E]`: each edge both ways if `directed`, else once."""
    return np.array((adjacency if directed else sp.triu(adjacency)).nonzero(), np.int64)


def mask_edges(
    adjacency: Csr, rate: float, directed: bool, rng: np.random.Generator
) -> tuple[Csr, Array]:
    """What is left of the graph, and the hidden edges `[2, M]`.

    Directed masking hides each direction separately, so an edge may stay visible one way.
    """
    edges = edges_of(adjacency, directed)
    hidden = rng.permutation(edges.shape[1]) < rate * edges.shape[1]
    return adjacency_of(edges[:, ~hidden], adjacency.shape[0], symmetric=not directed), edges[
        :, hidden
    ]


class S2gae(Pretraining):
    def __init__(
        self, encoder: Encoder, corpus: Corpus, mask_rate: float = 0.7, directed: bool = True
    ) -> None:
        super().__init__(encoder, corpus)
        if len(encoder.layers) < 2:
            raise ValueError(
                f"S2GAE correlates the outputs of several layers, and {encoder.architecture.kind} "
                "has only one. Choose another teacher, such as gcn."
            )
        self.mask_rate, self.directed = mask_rate, directed
        self.decoder = nn.Sequential(
            nn.Linear(len(encoder.layers) ** 2 * self.width, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def encode(self, x: Array, adjacency: Csr) -> Tensor:
        """`[nodes, layers, width]`."""
        encoder = self.encoder
        return torch.stack(
            encoder.layer_outputs(as_features(x, encoder.device), encoder.hops(adjacency)), dim=1
        )

    def edge_logits(self, codes: Tensor, edges: Array) -> Tensor:
        """The cross-correlation decoder: MLP of h_v^k * h_u^j over all layers k and j."""
        source, target = (codes.index_select(0, ends) for ends in self.tensor(edges))
        logits: Tensor = self.decoder((source[:, :, None] * target[:, None]).flatten(1))
        return logits[:, 0]

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch = self.corpus.batch(rng)
        visible, hidden = mask_edges(batch.adjacency, self.mask_rate, self.directed, rng)
        hidden = hidden[:, rng.permutation(hidden.shape[1])[:_MOST_EDGES_SCORED]]
        # Negatives come from the source's own graph, or they would be told apart by graph alone.
        graph = np.searchsorted(batch.bounds, hidden[0], "right")
        negative = np.stack([hidden[0], rng.integers(batch.bounds[graph - 1], batch.bounds[graph])])
        logits = self.edge_logits(self.encode(batch.x, visible), np.c_[hidden, negative])
        return edge_loss(*logits.view(2, hidden.shape[1]))
