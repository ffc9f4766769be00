"""What `rkd bench accuracy` can measure: settings, students, and ways to spoil a graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.data.graph import Graph
from rkd.data.load import load_graph
from rkd.data.splits import SPLITS, few_label_masks, rank_in_class
from rkd.teachers.catalog import FULL_BATCH
from rkd.teachers.operators import adjacency_of
from rkd.teachers.pretrain.registry import INITIALISERS
from rkd.training.settings import Settings

ABLATIONS: dict[str, tuple[str, bool]] = {
    "unrefined": ("glnn", False),
    "policy-unrefined": ("rkd", False),
    "refined": ("glnn", True),
    "policy": ("rkd", True),
    "policy-iso": ("rkd-iso", True),
    "policy-rand": ("rkd-rand", True),
}
"""Each one's method, and whether its soft labels are refined. They have one design and are not
calibrated, so that nothing else differs. Any other student is `context` or a method's name."""


@dataclass(frozen=True)
class Variant:
    """Students that share their teachers."""

    settings: dict[str, Any]
    students: tuple[str, ...]
    spoil: Callable[[Graph, np.random.Generator], Graph] | None = None
    labels_per_class: int | None = None
    garbled: float = 0.0
    """With more than 0, the teacher is a given GCN, of whose answers this share is shuffled."""


def with_flipped_labels(graph: Graph, rng: np.random.Generator) -> Graph:
    """A fifth of the training and validation labels become another class."""
    known, y = np.r_[graph.train, graph.val], graph.y.copy()
    flipped = rng.permutation(known)[: len(known) // 5]
    y[flipped] = (y[flipped] + rng.integers(1, graph.head.width, len(flipped))) % graph.head.width
    return replace(graph, y=y)


def with_random_edges(graph: Graph, rng: np.random.Generator) -> Graph:
    """Half of the edges are replaced by edges between random nodes."""
    edges = np.array(sp.triu(graph.adjacency).nonzero())
    replaced = rng.permutation(edges.shape[1])[::2]
    edges[:, replaced] = rng.integers(graph.num_nodes, size=(2, len(replaced)))
    return replace(graph, adjacency=adjacency_of(edges, graph.num_nodes))


_BASELINES = "mlp", "glnn", "entropy", "cluster", "reweight", "rkd-iso", "rkd-rand", "rkd"
_PAPER = {"recipe": "paper", "setting": "inductive"}
VARIANTS = {
    "default": Variant({}, ("mlp", "glnn", "rkd", "context", *ABLATIONS)),
    "flipped-labels": Variant({}, (*ABLATIONS,), with_flipped_labels),
    "random-edges": Variant({}, (*ABLATIONS,), with_random_edges),
    "garbled-teacher": Variant({"setting": "transductive"}, (*ABLATIONS,), garbled=1 / 3),
    "no-refit": Variant({"refit": False}, ("glnn", "rkd")),
    "default-gcn": Variant({"teacher": "gcn"}, ("glnn", "rkd")),
    "baselines": Variant({"recipe": "paper"}, _BASELINES),
    **{
        f"paper-{name}": Variant(_PAPER | {"teacher": name}, ("glnn", "rkd")) for name in FULL_BATCH
    },
    **{
        f"{name or 'none'}-{labels}": Variant(
            {"init": name, "refit": False}, ("rkd", "context"), labels_per_class=labels
        )
        for name in (None, *INITIALISERS)
        for labels in (20, 5)
    },
}


def graph_for(data: str, settings: Settings, variant: Variant) -> Graph:
    """Tables get 20 training and 30 validation nodes a class, like the named graphs."""
    graph = load_graph(data, settings, settings.seed)
    if graph.encoding:
        masks = few_label_masks(graph.y, settings.seed)
        splits: dict[str, Any] = {split: np.flatnonzero(masks[split]) for split in SPLITS}
        graph = replace(graph, **splits)
    graph = load_graph(graph, fold=settings.hidden_fold)
    if variant.labels_per_class:
        rank = rank_in_class(graph.y, graph.train, settings.seed)[0]
        graph = replace(graph, train=graph.train[rank < variant.labels_per_class])
    return variant.spoil(graph, np.random.default_rng(settings.seed)) if variant.spoil else graph
