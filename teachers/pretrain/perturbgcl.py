"""PerturbGCL: contrast two perturbed copies of one encoder."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..encoder import Encoder
from ..sparse import Features, Sparse
from .corpus import Corpus, Pretraining
from .edges import mask_edges
from .losses import CONTRAST_BLOCK, info_nce, projection_head


def weight_prune(weights: Mapping[str, Tensor], share: float) -> dict[str, Tensor]:
    """W * M, where M drops the `share` of all their entries that are smallest."""
    sizes = torch.cat([weight.detach().abs().flatten() for weight in weights.values()])
    dropped = int(share * len(sizes))
    threshold = float(np.partition(sizes.cpu().numpy(), dropped)[dropped])
    return {name: weight * (weight.abs() >= threshold) for name, weight in weights.items()}


def _mask_columns(x: Features, rate: float) -> Features:
    kept = torch.rand(x.shape[1], device=x.device) >= rate
    if isinstance(x, Sparse):
        return x.with_values(x.values * kept.index_select(0, x.pattern.indices))
    return x * kept


class _LayerOutputs(nn.Module):
    """`Encoder.layer_outputs` as a module's `forward`, which is what `functional_call` runs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Features, hops: Sequence[Sparse], steps: Sequence[int]) -> list[Tensor]:
        return self.encoder.layer_outputs(x, hops, steps)


class PerturbGcl(Pretraining):
    """In both branches each layer propagates 1 to `most_steps` times (randMP). The second also
    loses the share `pruned` of its weights (weightPrune): of each matrix, or with
    `one_threshold` of all together, which can empty a small layer.

    Three things follow the authors' code and not their text: the pruned branch passes no gradient
    to the encoder, only sets of graphs have a projection head, and each branch may lose feature
    columns and edges.
    """

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        *,
        pruned: float,
        temperature: float,
        most_steps: int,
        masked_columns: float = 0.0,
        masked_edges: float = 0.0,
        one_threshold: bool = False,
        block: int = CONTRAST_BLOCK,
    ) -> None:
        super().__init__(encoder, corpus)
        self.steady_shapes = corpus.is_one_batch
        self.pruned, self.temperature, self.most_steps = pruned, temperature, most_steps
        self.masked_columns, self.masked_edges, self.block = masked_columns, masked_edges, block
        self.one_threshold = one_threshold
        self.projector: nn.Module = nn.Identity()
        if corpus.is_set:
            self.projector = projection_head(len(encoder.layers) * self.width, self.width)

    def _pruned_weights(self) -> dict[str, Tensor]:
        matrices = {name: w for name, w in self.encoder.named_parameters("encoder") if w.dim() == 2}
        if self.one_threshold:
            return weight_prune(matrices, self.pruned)
        return {name: weight_prune({name: w}, self.pruned)[name] for name, w in matrices.items()}

    def _branch(
        self, batch: Corpus, weights: dict[str, Tensor], rng: np.random.Generator
    ) -> Tensor:
        encoder = self.encoder
        x = _mask_columns(batch.features(encoder.device), self.masked_columns)
        seen = mask_edges(batch, self.masked_edges, True, rng)[0] if self.masked_edges else batch
        steps = rng.integers(1, self.most_steps + 1, len(encoder.layers)).tolist()
        layers: list[Tensor] = functional_call(
            _LayerOutputs(encoder), weights, (x, seen.hops(encoder), steps)
        )
        return batch.pooled(layers) if batch.is_set else layers[-1]

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch = self.batch(rng)
        with torch.no_grad():
            target = self._branch(batch, self._pruned_weights(), rng)
        online = self._branch(batch, {}, rng)
        return info_nce(
            self.projector(online), self.projector(target), self.temperature, self.block
        )
