"""GPA (Zhang et al. 2022), with its baselines: GraphCL, and GraphCL with random pairs."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from ..adam import Adam
from ..encoder import Encoder
from .augment import AUGMENTATIONS, drop_nodes, joined, subgraph
from .corpus import GRAPHS_IN_A_BATCH, Corpus, Pretraining
from .losses import graph_contrast, projection_head

_KINDS = len(AUGMENTATIONS)
_VIEWS = 2 * _KINDS
PAIRS = np.array(list(combinations_with_replacement(range(_KINDS), 2))) + np.array([0, _KINDS])
"""The 15 pairs, `[15, 2]`, as places among the views: each augmentation is drawn twice."""
_LOCAL_GRAPH_SIZE = 16
_SELECTOR_WIDTH = 128
_HELD_OUT_SHARE, _FEWEST_TO_CONTRAST = 0.1, 2


class GraphCl(Pretraining):
    """One fixed pair for every graph: node dropping and subgraph.

    Its items are a set's graphs, or the local graph around each node of one graph.
    """

    def __init__(self, encoder: Encoder, corpus: Corpus, *, temperature: float) -> None:
        super().__init__(encoder, corpus)
        self.temperature = temperature
        self.projector = projection_head(len(encoder.layers) * self.width, self.width)
        self.items = torch.randperm(
            corpus.num_graphs if corpus.is_set else corpus.num_nodes
        ).numpy()

    def drawn(self, items: Array, count: int, rng: np.random.Generator) -> Corpus:
        chosen = rng.choice(items, min(len(items), count), replace=False)
        if self.corpus.is_set:
            return self.corpus.graphs(chosen)
        return self.corpus.local_graphs(chosen, _LOCAL_GRAPH_SIZE)

    def embed(self, graphs: Corpus) -> Tensor:
        projected: Tensor = self.projector(graphs.pooled(graphs.encoded(self.encoder)))
        return projected

    def pairs(self, batch: Corpus, rng: np.random.Generator) -> Corpus:
        """Each graph's first view, then each graph's second."""
        return joined([drop_nodes(batch, rng), subgraph(batch, rng)])

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        batch = self.drawn(self.items, GRAPHS_IN_A_BATCH, rng)
        first, second = self.embed(self.pairs(batch, rng)).chunk(2)
        return graph_contrast(first, second, self.temperature).mean()


def _all_views(batch: Corpus, rng: np.random.Generator) -> Corpus:
    """Ten views of each graph, view by view."""
    return joined([augment(batch, rng) for augment in AUGMENTATIONS * 2])


class RandomPairs(GraphCl):
    def choose(self, views: Corpus, rng: np.random.Generator) -> Array:
        """Each graph's two views, `[graphs, 2]`."""
        return rng.choice(PAIRS, views.num_graphs // _VIEWS)

    def pairs(self, batch: Corpus, rng: np.random.Generator) -> Corpus:
        views = _all_views(batch, rng)
        chosen = self.choose(views, rng).T * batch.num_graphs + np.arange(batch.num_graphs)
        return views.graphs(chosen.ravel())


def hypergradient(
    train_loss: Callable[[], Tensor],
    val_loss: Callable[[], Tensor],
    inner: Sequence[Tensor],
    outer: Sequence[Tensor],
    rate: float,
    radius: float = 0.01,
) -> list[Tensor]:
    """d val_loss(w - rate * d train_loss / dw, theta) / d theta, as in DARTS (Liu et al. 2019).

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


class Gpa(RandomPairs):
    """A selector picks each graph's pair, and learns on a held-out tenth of the graphs.

    Before each epoch it takes `selector_steps` bi-level steps, on `selector_batch` graphs each.
    """

    def __init__(
        self,
        encoder: Encoder,
        corpus: Corpus,
        *,
        temperature: float,
        selector_steps: int,
        selector_batch: int,
        selector_rate: float = 1e-3,
    ) -> None:
        super().__init__(encoder, corpus, temperature=temperature)
        held = max(_FEWEST_TO_CONTRAST, int(_HELD_OUT_SHARE * len(self.items)))
        if len(self.items) < held + _FEWEST_TO_CONTRAST:
            raise RkdError(f"GPA needs at least {held + _FEWEST_TO_CONTRAST} nodes or graphs.")
        self.val_items, self.items = self.items[:held], self.items[held:]
        self.selector_steps, self.selector_batch = selector_steps, selector_batch
        self.selector_rate = selector_rate
        self.selector = nn.Sequential(
            nn.Linear(2 * self.width, _SELECTOR_WIDTH), nn.ReLU(), nn.Linear(_SELECTOR_WIDTH, 1)
        )
        self.selector_optimizer = Adam(self.selector.parameters(), selector_rate)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.projector.parameters()]

    def own_optimizers(self) -> list[Adam]:
        return [self.selector_optimizer]

    def _scored_pairs(self, views: Corpus) -> tuple[Tensor, Tensor, Tensor]:
        """Both views of every pair `[15, graphs, width]`, and their scores `[15, graphs]`."""
        by_view = self.embed(views).view(_VIEWS, -1, self.width)
        first, second = (by_view.index_select(0, side) for side in self.tensor(PAIRS.T))
        return first, second, self.selector(torch.cat([first, second], dim=2))[..., 0].softmax(0)

    def relaxed_loss(self, views: Corpus) -> Tensor:
        """Every pair's loss, weighted by its score."""
        first, second, scores = self._scored_pairs(views)
        return (scores * graph_contrast(first, second, self.temperature)).sum(0).mean()

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self.eval()  # a finite difference needs the same function on both sides
        outer = list(self.selector.parameters())
        for _ in range(self.selector_steps):
            train_loss, val_loss = (
                partial(
                    self.relaxed_loss, _all_views(self.drawn(items, self.selector_batch, rng), rng)
                )
                for items in (self.items, self.val_items)
            )
            gradients = hypergradient(
                train_loss, val_loss, self.trained_parameters(), outer, self.selector_rate
            )
            for parameter, gradient in zip(outer, gradients, strict=True):
                parameter.grad = gradient
            self.selector_optimizer.step()

    @torch.no_grad()
    def choose(self, views: Corpus, rng: np.random.Generator) -> Array:
        pairs: Array = PAIRS[self._scored_pairs(views)[2].argmax(0).cpu().numpy()]
        return pairs
