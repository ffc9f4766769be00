"""GraphMAE2 (Hou et al. 2023), and GraphMAE (Hou et al. 2022) as its special case."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..encoder import Encoder
from ..layers import Gat, attend
from ..operators import with_loops
from ..sparse import Features, Pattern, Sparse, as_features, scale_rows
from .corpus import Corpus, Pretraining
from .losses import projection_head, scaled_cosine_error


class _WithToken(Sparse):
    """Sparse rows plus `token` on the `masked` ones, without making those rows dense."""

    def __init__(self, pattern: Pattern, values: Tensor, masked: Tensor, token: Tensor) -> None:
        super().__init__(pattern, values)
        self.masked, self.token = masked, token

    def with_values(self, values: Tensor) -> Sparse:
        return _WithToken(self.pattern, values, self.masked, self.token)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.addr(super().__matmul__(dense), self.masked, self.token @ dense)


def with_token(x: Features, masked: Tensor, token: Tensor) -> Features:
    """Replace the rows where `masked` `[nodes]` is 1 by `token`."""
    x = scale_rows(x, 1 - masked)
    if isinstance(x, Sparse):
        return _WithToken(x.pattern, x.values, masked, token)
    return torch.addr(x, masked, token)


class Decoder(nn.Module):
    """A one-head GAT back to the features, of which only the cosine with the truth is computed.

    With x_hat = W h, the cosine needs x . x_hat = (W' x) . h and |x_hat|^2 = h' (W' W) h. Neither
    has a `[nodes, features]` term, which would dominate on wide, sparse features.
    """

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.gat = Gat(width, features)

    def cosines(self, views: list[Tensor], hop: Sparse, nodes: Tensor, truth: Features) -> Tensor:
        """`[views, len(nodes)]`. `hop` has the rows of `nodes`, and `truth` their features."""
        conv = self.gat.conv
        weight, bias = conv.lin.weight, conv.bias
        halves = torch.cat([conv.att_src[0], conv.att_dst[0]]) @ weight
        gathered = []
        for codes in views:
            as_source, as_target = (codes @ halves.T).chunk(2, dim=1)
            gathered.append(attend(hop, as_source, as_target[nodes], 0.0)[0] @ codes)
        hidden = torch.stack(gathered)
        if isinstance(truth, Tensor):
            return functional.cosine_similarity(
                functional.linear(hidden, weight, bias), truth[None], dim=2
            )
        dots = (hidden * (truth @ weight)).sum(2) + (truth @ bias[:, None]).T
        squares = (functional.linear(hidden, weight.T @ weight, 2 * bias @ weight) * hidden).sum(2)
        lengths = truth.with_values(truth.values.square()) @ torch.ones_like(bias)[:, None]
        cosines: Tensor = dots * ((squares + bias @ bias) * lengths.T).clamp(min=1e-12).rsqrt()
        return cosines


class GraphMae(Pretraining):
    """Reconstruct the features of masked nodes from codes that are masked again."""

    def __init__(
        self, encoder: Encoder, corpus: Corpus, mask_rate: float = 0.5, gamma: float = 2.0
    ) -> None:
        super().__init__(encoder, corpus)
        self.mask_rate, self.gamma = mask_rate, gamma
        self.token = nn.Parameter(torch.zeros(encoder.in_channels))
        self.decoder = Decoder(self.width, encoder.in_channels)

    def remasked(self, codes: Tensor, masked: Tensor) -> list[Tensor]:
        return [codes * (1 - masked)[:, None]]

    def latent_loss(self, codes: Tensor, x: Features, hops: list[Sparse]) -> Tensor | float:
        return 0.0

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch, device = self.corpus.batch(rng), self.encoder.device
        chosen = rng.permutation(batch.num_nodes) < self.mask_rate * batch.num_nodes
        masked, nodes = self.tensor(chosen).float(), np.flatnonzero(chosen)
        x, hops = as_features(batch.x, device), self.encoder.hops(batch.adjacency)
        codes = self.encoder(with_token(x, masked, self.token), hops)
        hop = Sparse.of(with_loops(batch.adjacency)[nodes], device)
        truth = as_features(batch.x[nodes], device)
        cosines = self.decoder.cosines(self.remasked(codes, masked), hop, self.tensor(nodes), truth)
        return scaled_cosine_error(cosines, self.gamma) + self.latent_loss(codes, x, hops)


class GraphMae2(GraphMae):
    """Adds random re-masking in several views, and predicts a moving-average target's codes."""

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        views: int = 3,
        remask_rate: float = 0.5,
        latent_weight: float = 0.15,
        momentum: float = 0.99,
        **masking: float,
    ) -> None:
        super().__init__(encoder, corpus, **masking)
        self.views, self.remask_rate = views, remask_rate
        self.latent_weight, self.momentum = latent_weight, momentum
        self.code_token = nn.Parameter(torch.zeros(self.width))
        self.projector = projection_head(self.width, 128, 128)
        self.predictor = nn.Sequential(nn.PReLU(), nn.Linear(128, 128))
        self.target_encoder = copy.deepcopy(encoder).requires_grad_(False)
        self.target_projector = copy.deepcopy(self.projector).requires_grad_(False)

    def remasked(self, codes: Tensor, masked: Tensor) -> list[Tensor]:
        masks = (torch.rand(self.views, len(codes)) < self.remask_rate).to(codes)
        return [torch.addr(codes * (1 - mask)[:, None], mask, self.code_token) for mask in masks]

    def latent_loss(self, codes: Tensor, x: Features, hops: list[Sparse]) -> Tensor:
        with torch.no_grad():
            target = self.target_projector(self.target_encoder.eval()(x, hops))
        cosines = functional.cosine_similarity(self.predictor(self.projector(codes)), target)
        return self.latent_weight * scaled_cosine_error(cosines, 1.0)

    @torch.no_grad()
    def after_update(self) -> None:
        pairs = (self.target_encoder, self.encoder), (self.target_projector, self.projector)
        for target, online in pairs:
            for old, new in zip(
                target.state_dict().values(), online.state_dict().values(), strict=True
            ):
                if old.is_floating_point():
                    old.lerp_(new, 1 - self.momentum)
