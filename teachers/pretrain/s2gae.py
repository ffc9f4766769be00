"""S2GAE (Tan et al. 2023): predict hidden edges from every pair of layers."""

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from ..encoder import Encoder
from .corpus import Corpus, Pretraining
from .edges import mask_edges, non_edges
from .losses import edge_loss

_DECODER_WIDTH = 256


class S2gae(Pretraining):
    """Each step hides `mask_rate` of the edges, and scores up to `edges_scored` of those."""

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        *,
        mask_rate: float,
        directed: bool,
        edges_scored: int,
        decoder_layers: int = 2,
        decoder_dropout: float = 0.0,
    ) -> None:
        super().__init__(encoder, corpus)
        if len(encoder.layers) < 2:
            raise RkdError(
                f"S2GAE correlates the outputs of several layers, and {encoder.architecture.kind} "
                "has only one. Choose another teacher, such as gcn."
            )
        if not corpus.adjacency.nnz:
            raise RkdError("S2GAE learns to predict edges, and this graph has none.")
        self.mask_rate, self.directed, self.edges_scored = mask_rate, directed, edges_scored
        self.decoder, width = nn.Sequential(), len(encoder.layers) ** 2 * self.width
        for _ in range(decoder_layers - 1):
            self.decoder.append(nn.Linear(width, _DECODER_WIDTH))
            self.decoder.append(nn.ReLU()).append(nn.Dropout(decoder_dropout))
            width = _DECODER_WIDTH
        self.decoder.append(nn.Linear(width, 1))

    def edge_logits(self, codes: Tensor, edges: Array) -> Tensor:
        """The cross-correlation decoder: an MLP of h_v^k * h_u^j over all layers k and j.

        `codes` is `[nodes, layers, width]` and `edges` `[2, E]`.
        """
        source, target = (codes.index_select(0, ends) for ends in self.tensor(edges))
        logits: Tensor = self.decoder((source[:, :, None] * target[:, None]).flatten(1))
        return logits[:, 0]

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch = self.batch(rng)
        visible, hidden = mask_edges(batch, self.mask_rate, self.directed, rng)
        positive = rng.permutation(hidden, axis=1)[:, : self.edges_scored]
        negative = non_edges(batch, positive[0], rng)
        codes = torch.stack(visible.encoded(self.encoder), dim=1)
        logits = self.edge_logits(codes, np.c_[positive, negative])
        return edge_loss(logits[: positive.shape[1]], logits[positive.shape[1] :])
