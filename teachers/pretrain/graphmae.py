"""GraphMAE2 (Hou et al. 2023), and GraphMAE (Hou et al. 2022) as its special case."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..encoder import Encoder
from ..layers import Gat, attend
from ..noise import dropout
from ..operators import with_loops
from ..sparse import Features, Sparse
from .corpus import Corpus, Pretraining
from .losses import scaled_cosine_error

_DECODER_DROPOUT, _DECODER_ATTENTION_DROPOUT = 0.2, 0.1
_PROJECTOR_WIDTH = 256
_LATENT_NODES = 512
"""The latent loss is a mean over nodes, which this many estimate at a fraction of its cost."""
_RELU_GAIN = 2**0.5


@dataclass(frozen=True)
class Corruption:
    """Row v becomes `token` where `masked[v]` is 1, and otherwise row `sources[v]`."""

    masked: Tensor
    token: Tensor
    sources: Tensor | None = None

    def of_rows(self, rows: Tensor, token: Tensor) -> Tensor:
        rows = rows if self.sources is None else rows.index_select(0, self.sources)
        return torch.lerp(rows, token, self.masked[:, None])

    def __call__(self, x: Features) -> Features:
        return _Corrupted(x, self) if isinstance(x, Sparse) else self.of_rows(x, self.token)


class _Corrupted(Sparse):
    """Sparse rows that are corrupted after their first product, so that none is made dense."""

    def __init__(self, x: Sparse, corruption: Corruption) -> None:
        super().__init__(x.pattern, x.values)
        self.corruption = corruption

    def with_values(self, values: Tensor) -> Sparse:
        return _Corrupted(super().with_values(values), self.corruption)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.corruption.of_rows(super().__matmul__(dense), self.corruption.token @ dense)


class Decoder(nn.Module):
    """A one-head GAT back to the features, of which only the cosine with the truth is computed.

    With x_hat = W h, the cosine needs x . x_hat = (W' x) . h and |x_hat|^2 = h' (W' W) h. Neither
    has a `[nodes, features]` term, which would dominate on wide, sparse features.
    """

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.gat = Gat(width, features)

    def cosines(self, views: list[Tensor], hop: Sparse, x: Features, nodes: Tensor) -> Tensor:
        """`[views, len(nodes)]`: between the decoded codes of `nodes` and their rows of `x`."""
        conv = self.gat.conv
        weight, bias = conv.lin.weight, conv.bias
        halves = torch.cat([conv.att_src[0], conv.att_dst[0]]) @ weight
        gathered = []
        for view in views:
            codes = dropout(view, _DECODER_DROPOUT * self.training)
            as_source, as_target = (codes @ halves.T).chunk(2, dim=1)
            (head,) = attend(hop, as_source, as_target, _DECODER_ATTENTION_DROPOUT * self.training)
            gathered.append((head @ codes).index_select(0, nodes))
        hidden = torch.stack(gathered)
        if isinstance(x, Tensor):
            decoded = functional.linear(hidden, weight, bias)
            return functional.cosine_similarity(decoded, x[nodes][None], dim=2)
        dots = (hidden * (x @ weight).index_select(0, nodes)).sum(2) + (x @ bias[:, None])[nodes].T
        squares = (functional.linear(hidden, weight.T @ weight, 2 * bias @ weight) * hidden).sum(2)
        lengths = (x.with_values(x.values.square()) @ torch.ones_like(bias)[:, None])[nodes]
        cosines: Tensor = dots * ((squares + bias @ bias) * lengths.T).clamp(min=1e-24).rsqrt()
        return cosines


class GraphMae(Pretraining):
    """Reconstruct the features of masked nodes from codes that are masked again.

    The share `replaced` of the masked nodes get another node's features in place of the token.
    With `authors_start`, the first weights are drawn as the authors draw them, and not as PyG does.
    """

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        *,
        gamma: float,
        mask_rate: float = 0.5,
        replaced: float = 0.0,
        authors_start: bool = False,
    ) -> None:
        super().__init__(encoder, corpus)
        self.steady_shapes = corpus.is_one_batch
        self.gamma, self.mask_rate, self.replaced = gamma, mask_rate, replaced
        self.token = nn.Parameter(torch.zeros(encoder.in_channels))
        self.to_decoder = nn.Linear(self.width, self.width, bias=False)
        self.decoder = Decoder(self.width, encoder.in_channels)
        if authors_start:
            for weight in self.parameters():
                if weight.dim() > 1:
                    nn.init.xavier_normal_(weight, _RELU_GAIN)

    def views(self, codes: Tensor, kept: Tensor) -> list[Tensor]:
        """What is decoded: the codes of the `kept` nodes, and zeros for the masked ones."""
        projected = self.to_decoder(codes.index_select(0, kept))
        return [torch.zeros_like(codes).index_copy_(0, kept, projected)]

    def latent_loss(self, codes: Tensor, batch: Corpus) -> Tensor | float:
        return 0.0

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch, device = self.batch(rng), self.encoder.device
        x, order = batch.features(device), torch.randperm(batch.num_nodes, device=device)
        nodes, kept = order.tensor_split([max(1, int(self.mask_rate * len(order)))])
        masked = torch.zeros(len(order), device=device).index_fill_(0, nodes, 1)
        corruption = Corruption(masked, self.token)
        if count := int(self.replaced * len(nodes)):
            sources = torch.arange(len(order), device=device)
            sources.index_copy_(0, nodes[:count], order[-count:])
            corruption = Corruption(masked.index_fill(0, nodes[:count], 0), self.token, sources)
        codes = self.encoder(corruption(x), batch.hops(self.encoder))
        views = self.views(codes, kept)
        cosines = self.decoder.cosines(views, batch.hop(with_loops, device), x, nodes)
        return scaled_cosine_error(cosines, self.gamma) + self.latent_loss(codes, batch)


class GraphMae2(GraphMae):
    """Also predicts the codes that a moving average of the encoder gives the unmasked graph.

    It decodes `random_views` views, each re-masked at random, or with none GraphMAE's one view.
    """

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        *,
        gamma: float,
        random_views: int,
        latent_weight: float,
        momentum: float,
        latent_width: int,
        remask_rate: float = 0.5,
        authors_start: bool = False,
    ) -> None:
        super().__init__(encoder, corpus, gamma=gamma, authors_start=authors_start)
        self.random_views, self.remask_rate = random_views, remask_rate
        self.latent_weight, self.momentum = latent_weight, momentum
        self.code_token = nn.Parameter(torch.zeros(self.width))
        hidden = min(_PROJECTOR_WIDTH, latent_width)
        self.projector = nn.Sequential(
            nn.Linear(self.width, hidden), nn.PReLU(), nn.Linear(hidden, latent_width)
        )
        self.predictor = nn.Sequential(nn.PReLU(), nn.Linear(latent_width, latent_width))
        self.target_encoder = copy.deepcopy(encoder).requires_grad_(False)
        self.target_projector = copy.deepcopy(self.projector).requires_grad_(False)

    def views(self, codes: Tensor, kept: Tensor) -> list[Tensor]:
        if not self.random_views:
            return super().views(codes, kept)
        codes = self.to_decoder(codes)
        masks = torch.rand(self.random_views, len(codes), 1, device=codes.device) < self.remask_rate
        return [torch.lerp(codes, self.code_token, mask) for mask in masks.float()]

    def latent_loss(self, codes: Tensor, batch: Corpus) -> Tensor:
        nodes = torch.randperm(len(codes), device=codes.device)[:_LATENT_NODES]
        with torch.no_grad():
            target = self.target_projector(batch.encoded(self.target_encoder)[-1][nodes])
        predicted = self.predictor(self.projector(codes.index_select(0, nodes)))
        cosines = functional.cosine_similarity(predicted, target)
        return self.latent_weight * scaled_cosine_error(cosines, 1.0)

    @torch.no_grad()
    def after_update(self) -> None:
        pairs = (self.target_encoder, self.encoder), (self.target_projector, self.projector)
        for target, online in pairs:
            for old, new in zip(target.parameters(), online.parameters(), strict=True):
                old.lerp_(new, 1 - self.momentum)
