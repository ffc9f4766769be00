"""Each initialiser's settings: the defaults and its authors', for one graph and for a set."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..encoder import Architecture, Encoder
from .corpus import MOST_NODES_IN_ONE_BATCH, Corpus, Pretraining
from .gpa import Gpa, GraphCl, RandomPairs
from .graphmae import GraphMae, GraphMae2
from .perturbgcl import PerturbGcl
from .s2gae import S2gae


@dataclass(frozen=True, kw_only=True)
class Initialiser:
    objective: Callable[[Encoder, Corpus], Pretraining]
    objective_on_clusters: Callable[[Encoder, Corpus], Pretraining] | None = None
    """In its place, on a graph too large to be one batch."""
    architecture: Architecture
    batches: int = 0
    passes: int = 0
    """Over a set of graphs. If given, `initialiser_for` works out `batches` from it."""
    learning_rate: float
    weight_decay: float = 0.0
    decayed_features: float = math.inf
    """With more features than this, `weight_decay` shrinks in proportion."""
    anneal: bool = True
    all_layers: bool = False
    """Embed a node by every layer's output, not the last one's."""
    others: tuple["Initialiser", ...] = ()
    """Settings that validation labels may prefer to these, on a graph that is one batch."""
    stand_in: "Initialiser | None" = None
    """Quicker settings that are tried in place of these in that choice."""
    smoothing: tuple[int, ...] = (0,)
    """The numbers of further steps (x + Ax) / 2 on the embeddings, among which a probe chooses."""

    def varied(self, objective: dict[str, float], **changes: Any) -> "Initialiser":
        """With other keywords for the objective, and other fields."""
        return replace(self, objective=partial(self.objective, **objective), **changes)

    def or_else(self, *others: "Initialiser") -> "Initialiser":
        return replace(self, others=others)


def _with_baselines(
    gpa: Initialiser, temperature: float, selector_steps: int, selector_batch: int
) -> dict[str, Initialiser]:
    """GPA and its two baselines, which differ from it only in how they choose pairs."""
    objectives: dict[str, Callable[..., Pretraining]] = {
        "gpa": partial(Gpa, selector_steps=selector_steps, selector_batch=selector_batch),
        "gpa-random": RandomPairs,
        "graphcl": GraphCl,
    }
    return {
        name: replace(gpa, objective=partial(objective, temperature=temperature))
        for name, objective in objectives.items()
    }


_GRAPHMAE2_ON_CLUSTERS = partial(
    GraphMae2, gamma=3, random_views=3, latent_weight=0.15, momentum=0.99
)
"""Its authors re-mask at random on large graphs, and on small ones as GraphMAE does."""
_GAT = Architecture(
    kind="gat",
    hidden_channels=512,
    activation="prelu",
    dropout=0.2,
    input_dropout=0.2,
    attention_dropout=0.1,
    unit_sums=True,
)
_WIDE_GCN = Architecture(
    kind="gcn", hidden_channels=512, dropout=0.0, unit_sums=True, activate_embeddings=False
)
_SMALL_GCN = Architecture(
    kind="gcn", hidden_channels=256, activation="prelu", dropout=0.2, input_dropout=0.5
)
_GIN = Architecture(kind="gin", hidden_channels=128, num_layers=3, norm="batch", dropout=0.0)

# Weight decay sets the rank of a masked autoencoder's embeddings, and a probe does best near 25.
# With the authors' decay and small inputs, a few hundred batches reach a rank of only 4 or so.
_SHORT_GRAPHMAE = Initialiser(
    objective=partial(GraphMae, gamma=3, replaced=0.05),
    architecture=replace(_GAT, hidden_channels=256, input_dropout=0.6, unit_sums=False),
    batches=300,
    learning_rate=5e-3,
    weight_decay=1e-4,
    decayed_features=1500,
)
_SHORT_GRAPHMAE2 = replace(
    _SHORT_GRAPHMAE,
    objective=partial(
        GraphMae2, gamma=3, random_views=0, latent_weight=0.15, momentum=0.9, latent_width=64
    ),
    objective_on_clusters=partial(_GRAPHMAE2_ON_CLUSTERS, latent_width=64),
)
_PLAIN_COSINE = {"gamma": 1.0}

_PAPER_GRAPHMAE = Initialiser(
    objective=partial(GraphMae, gamma=3, replaced=0.05, authors_start=True),
    architecture=_GAT,
    batches=1500,
    learning_rate=1e-3,
    weight_decay=2e-4,
    stand_in=_SHORT_GRAPHMAE,
)
_PAPER_GRAPHMAE2 = Initialiser(
    objective=partial(
        GraphMae2,
        gamma=3,
        random_views=0,
        latent_weight=0.15,
        momentum=0,
        latent_width=1024,
        authors_start=True,
    ),
    objective_on_clusters=partial(_GRAPHMAE2_ON_CLUSTERS, latent_width=256),
    architecture=replace(_GAT, hidden_channels=1024, heads=8),
    batches=2000,
    learning_rate=1e-3,
    weight_decay=2e-4,
    stand_in=_SHORT_GRAPHMAE2,
)
_PAPER_PERTURBGCL = Initialiser(
    objective=partial(
        PerturbGcl,
        pruned=0.9,
        temperature=0.5,
        most_steps=2,
        masked_columns=0.5,
        masked_edges=0.4,
        one_threshold=True,
        block=MOST_NODES_IN_ONE_BATCH,
    ),
    architecture=_WIDE_GCN,
    batches=100,
    learning_rate=5e-4,
    weight_decay=1e-5,
    anneal=False,
    smoothing=(0, 1, 2, 4, 8),
)

PAPER = {
    "graphmae2": _PAPER_GRAPHMAE2.or_else(
        _PAPER_GRAPHMAE2.varied(
            _PLAIN_COSINE | {"momentum": 1, "latent_weight": 0.1},
            architecture=replace(_GAT, hidden_channels=1024),
            batches=500,
            learning_rate=5e-4,
            weight_decay=1e-4,
            stand_in=_SHORT_GRAPHMAE2.varied(_PLAIN_COSINE),
        )
    ),
    "graphmae": _PAPER_GRAPHMAE.or_else(
        _PAPER_GRAPHMAE.varied(
            _PLAIN_COSINE | {"replaced": 0.1},
            architecture=replace(_GAT, heads=2),
            batches=300,
            weight_decay=2e-5,
            stand_in=_SHORT_GRAPHMAE.varied(_PLAIN_COSINE),
        )
    ),
    "s2gae": Initialiser(
        objective=partial(
            S2gae,
            mask_rate=0.8,
            directed=True,
            edges_scored=1024,
            decoder_layers=3,
            decoder_dropout=0.5,
        ),
        architecture=Architecture(kind="gcn", hidden_channels=128, dropout=0.5),
        batches=1000,
        learning_rate=1e-3,
        anneal=False,
        all_layers=True,
    ),
    "perturbgcl": _PAPER_PERTURBGCL.or_else(
        *(_PAPER_PERTURBGCL.varied({"pruned": share}) for share in (0.7, 0.5))
    ),
}
"""The GraphMAEs' authors' settings for Cora, or else for CiteSeer. PerturbGCL's authors search."""

DEFAULT = {
    "graphmae2": _SHORT_GRAPHMAE2.or_else(_SHORT_GRAPHMAE2.varied(_PLAIN_COSINE)),
    "graphmae": _SHORT_GRAPHMAE.or_else(_SHORT_GRAPHMAE.varied(_PLAIN_COSINE)),
    "s2gae": Initialiser(
        objective=partial(S2gae, mask_rate=0.7, directed=True, edges_scored=4096),
        architecture=_SMALL_GCN,
        batches=100,
        learning_rate=3e-3,
        all_layers=True,
    ),
    "perturbgcl": Initialiser(
        objective=partial(
            PerturbGcl,
            pruned=0.5,
            temperature=0.5,
            most_steps=2,
            masked_columns=0.3,
            masked_edges=0.4,
        ),
        architecture=Architecture(
            kind="gcn", hidden_channels=512, activation="prelu", dropout=0.0, unit_rows=True
        ),
        batches=100,
        learning_rate=5e-4,
        weight_decay=1e-5,
        anneal=False,
    ),
    **_with_baselines(
        Initialiser(objective=Pretraining, architecture=_SMALL_GCN, batches=60, learning_rate=5e-4),
        temperature=0.2,
        selector_steps=5,
        selector_batch=16,
    ),
}

_ON_SETS = Initialiser(
    objective=Pretraining, architecture=_GIN, batches=100, learning_rate=1e-3, all_layers=True
)

PAPER_ON_SETS = {
    "perturbgcl": replace(
        _ON_SETS,
        objective=partial(
            PerturbGcl, pruned=0.7, temperature=0.5, most_steps=3, one_threshold=True
        ),
        architecture=replace(_GIN, num_layers=2),
        passes=20,
        learning_rate=1e-4,
        anneal=False,
    ),
    **_with_baselines(
        replace(_ON_SETS, passes=20, anneal=False),
        temperature=0.2,
        selector_steps=10,
        selector_batch=128,
    ),
}

DEFAULT_ON_SETS = {
    "graphmae2": replace(_ON_SETS, objective=DEFAULT["graphmae2"].objective),
    "graphmae": replace(_ON_SETS, objective=DEFAULT["graphmae"].objective),
    "s2gae": replace(
        _ON_SETS, objective=partial(S2gae, mask_rate=0.5, directed=False, edges_scored=2048)
    ),
    "perturbgcl": replace(
        _ON_SETS, objective=partial(PerturbGcl, pruned=0.5, temperature=0.05, most_steps=2)
    ),
    **_with_baselines(_ON_SETS, temperature=0.2, selector_steps=5, selector_batch=16),
}
