"""GPA (thesis ch. 2), with its baselines: GraphCL, and GraphCL with random pairs."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array

from ..encoder import Encoder
from ..sparse import as_features
from .augment import AUGMENTATIONS, drop_nodes, joined, subgraph
from .corpus import GRAPHS_IN_A_BATCH, Corpus, Pretraining
from .losses import graph_contrast, projection_head

_KINDS = len(AUGMENTATIONS)
PAIRS = np.array(list(combinations_with_replacement(range(_KINDS), 2))) + np.array([0, _KINDS])
"""The 15 pairs, `[15, 2]`, as places among the views: each augmentation is drawn twice."""
_LOCAL_GRAPH_SIZE = 16
_TEMPERATURE = 0.2


class GraphCl(Pretraining):
    """One fixed pair for every graph: node dropping and subgraph. One graph gives PPR subgraphs."""

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        super().__init__(encoder, corpus)
        self.projector = projection_head(len(encoder.layers) * self.width, self.width, self.width)
        count = corpus.num_nodes if corpus.graph_of is None else corpus.num_graphs
        self.items = torch.randperm(count).numpy()

    def views(self, items: Array, rng: np.random.Generator) -> Corpus:
        """Ten views of each graph of a batch drawn from `items`, view by view."""
        chosen = rng.choice(items, min(len(items), GRAPHS_IN_A_BATCH), replace=False)
        if self.corpus.graph_of is None:
            batch = self.corpus.local_graphs(chosen, _LOCAL_GRAPH_SIZE)
        else:
            batch = self.corpus.graphs(chosen)
        return joined([augment(batch, rng) for augment in AUGMENTATIONS * 2])

    def embed(self, graphs: Corpus) -> Tensor:
        encoder = self.encoder
        layers = encoder.layer_outputs(
            as_features(graphs.x, encoder.device), encoder.hops(graphs.adjacency)
        )
        projected: Tensor = self.projector(torch.cat([graphs.pooled(h) for h in layers], dim=1))
        return projected

    def choose(self, views: Corpus, step: int, rng: np.random.Generator) -> Array:
        """Each graph's two views, `[graphs, 2]`."""
        pair = AUGMENTATIONS.index(drop_nodes), _KINDS + AUGMENTATIONS.index(subgraph)
        return np.tile(pair, (views.num_graphs // (2 * _KINDS), 1))

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        views = self.views(self.items, rng)
        pairs = self.choose(views, step, rng)
        chosen = views.graphs((pairs.T * len(pairs) + np.arange(len(pairs))).ravel())
        first, second = self.embed(chosen).chunk(2)
        return graph_contrast(first, second, _TEMPERATURE).mean()


class RandomPairs(GraphCl):
    def choose(self, views: Corpus, step: int, rng: np.random.Generator) -> Array:
        return rng.choice(PAIRS, views.num_graphs // (2 * _KINDS))


def hypergradient(
    train_loss: Callable[[], Tensor],
    val_loss: Callable[[], Tensor],
    inner: Sequence[Tensor],
    outer: Sequence[Tensor],
    rate: float,
    radius: float = 0.01,
) -> list[Tensor]:
    """d val_loss(w - rate * d train_loss / dw, theta) / d theta, by thesis eq. 2.8 and 2.9.

    `inner` is w and `outer` theta. The second derivative is a central difference over `radius`.
    """
    origin = [weight.detach().clone() for weight in inner]

    def gradient(
        loss: Callable[[], Tensor], of: Sequence[Tensor], direction: Sequence[Tensor], step: float
    ) -> tuple[Tensor, ...]:
        with torch.no_grad():
            for weight, start, change in zip(inner, origin, direction, strict=True):
                weight.copy_(start + step * change)
        return torch.autograd.grad(loss(), of, materialize_grads=True)

    descent = gradient(train_loss, inner, origin, 0.0)
    both = gradient(val_loss, [*inner, *outer], descent, -rate)
    direction, direct = both[: len(inner)], both[len(inner) :]
    step = radius / max(float(nn.utils.get_total_norm(direction)), 1e-12)
    above, below = (gradient(train_loss, outer, direction, sign * step) for sign in (1, -1))
    with torch.no_grad():
        for weight, start in zip(inner, origin, strict=True):
            weight.copy_(start)
    return [d - rate * (a - b) / (2 * step) for d, a, b in zip(direct, above, below, strict=True)]


class Gpa(GraphCl):
    """A selector picks each graph's pair, and learns once an epoch on a tenth of the graphs."""

    def __init__(self, encoder: Encoder, corpus: Corpus, rate: float = 1e-3) -> None:
        super().__init__(encoder, corpus)
        self.selector = nn.Sequential(nn.Linear(2 * self.width, 128), nn.ReLU(), nn.Linear(128, 1))
        held = max(2, len(self.items) // 10)
        self.val_items, self.items, self.rate = self.items[:held], self.items[held:], rate
        self.selector_optimizer = torch.optim.Adam(self.selector.parameters(), lr=rate)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.projector.parameters()]

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.selector_optimizer]

    def _scored_pairs(self, views: Corpus) -> tuple[Tensor, Tensor, Tensor]:
        """Both views of every pair `[15, graphs, width]`, and eq. 2.1's scores `[15, graphs]`."""
        by_view = self.embed(views).view(2 * _KINDS, -1, self.width)
        first, second = (by_view.index_select(0, side) for side in self.tensor(PAIRS.T))
        return first, second, self.selector(torch.cat([first, second], dim=2))[..., 0].softmax(0)

    def relaxed_loss(self, views: Corpus) -> Tensor:
        """Eq. 2.5: every pair's loss, weighted by its score."""
        first, second, scores = self._scored_pairs(views)
        return (scores * graph_contrast(first, second, _TEMPERATURE)).sum(0).mean()

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self.eval()  # a finite difference needs the same function on both sides
        train, val = self.views(self.items, rng), self.views(self.val_items, rng)
        outer = list(self.selector.parameters())
        gradients = hypergradient(
            lambda: self.relaxed_loss(train),
            lambda: self.relaxed_loss(val),
            self.trained_parameters(),
            outer,
            self.rate,
        )
        for parameter, gradient in zip(outer, gradients, strict=True):
            parameter.grad = gradient
        self.selector_optimizer.step()

    @torch.no_grad()
    def choose(self, views: Corpus, step: int, rng: np.random.Generator) -> Array:
        pairs: Array = PAIRS[self._scored_pairs(views)[2].argmax(0).cpu().numpy()]
        return pairs
