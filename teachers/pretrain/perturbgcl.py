"""PerturbGCL (thesis ch. 3): contrast two perturbed copies of one encoder."""

import numpy as np
from torch import Tensor
from torch.func import functional_call

from ..encoder import Encoder
from ..sparse import as_features
from .corpus import Corpus, Pretraining
from .losses import info_nce, projection_head
from .s2gae import mask_edges


def weight_prune(weight: Tensor, share: float) -> Tensor:
    """W * M, where M drops the `share` of entries of smallest magnitude (eq. 3.6)."""
    sizes, dropped = weight.detach().abs(), int(share * weight.numel())
    if not dropped:
        return weight
    threshold = np.partition(sizes.cpu().numpy().ravel("K"), dropped - 1)[dropped - 1]
    return weight * (sizes > float(threshold))


class PerturbGcl(Pretraining):
    """Both branches use randMP (eq. 3.4), and the second also weightPrune.

    `edge_dropout`, like the encoder's input dropout, follows the authors' code and not their text.
    """

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        pruned: float = 0.5,
        most_repeats: int = 3,
        temperature: float = 0.25,
        edge_dropout: float = 0.4,
    ) -> None:
        super().__init__(encoder, corpus)
        self.pruned, self.most_repeats = pruned, most_repeats
        self.temperature, self.edge_dropout = temperature, edge_dropout
        self.projector = projection_head(self.width, 256, 128)

    def _branch(
        self, batch: Corpus, weights: dict[str, Tensor], rng: np.random.Generator
    ) -> Tensor:
        adjacency = mask_edges(batch.adjacency, self.edge_dropout, False, rng)[0]
        x, repeats = as_features(batch.x, self.encoder.device), rng.integers(self.most_repeats) + 1
        codes = functional_call(
            self.encoder, weights, (x, self.encoder.hops(adjacency), int(repeats))
        )
        projected: Tensor = self.projector(codes if batch.graph_of is None else batch.pooled(codes))
        return projected

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch = self.corpus.batch(rng)
        pruned = {
            name: weight_prune(weight, self.pruned)
            for name, weight in self.encoder.named_parameters()
            if weight.dim() == 2
        }
        return info_nce(
            self._branch(batch, {}, rng), self._branch(batch, pruned, rng), self.temperature
        )
