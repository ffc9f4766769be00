"""Choosing an initialiser's settings for a corpus, and running it."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from rkd.base.arrays import Array

from ..encoder import Encoder
from ..inference import infer
from ..loop import Schedule, Session, fit
from . import presets
from .corpus import (
    BATCHES_IN_AN_EPOCH,
    GRAPHS_IN_A_BATCH,
    Corpus,
    Pretraining,
)
from .presets import Initialiser

INITIALISERS = tuple(presets.DEFAULT)
_LARGE_NODES, _WIDEST_ON_LARGE = 100_000, 256
"""A large graph's embeddings must fit in memory."""
_GRAPHS_FOR_STATISTICS = 1024


def initialiser_for(
    name: str, corpus: Corpus, *, paper: bool = False, kind: str | None = None, effort: float = 1.0
) -> Initialiser:
    """`kind` replaces the encoder's layers, and `effort` scales the batches.

    Where its authors gave no settings for this shape of data, `paper` keeps the default.
    """
    method = (presets.DEFAULT_ON_SETS if corpus.is_set else presets.DEFAULT)[name]
    if paper:
        method = (presets.PAPER_ON_SETS if corpus.is_set else presets.PAPER).get(name, method)
    return _sized(method, corpus, kind, effort)


def _sized(method: Initialiser, corpus: Corpus, kind: str | None, effort: float) -> Initialiser:
    shape = replace(method.architecture, kind=kind or method.architecture.kind)
    if corpus.num_nodes > _LARGE_NODES and not corpus.is_set:
        shape = replace(shape, hidden_channels=min(_WIDEST_ON_LARGE, shape.hidden_channels))
    if not corpus.is_set and not corpus.is_one_batch:
        objective = method.objective_on_clusters or method.objective
        method = replace(method, objective=objective, others=())
    batches = method.passes * -(-corpus.num_graphs // GRAPHS_IN_A_BATCH) or method.batches
    return replace(
        method,
        architecture=shape,
        batches=round(effort * batches),
        weight_decay=method.weight_decay * min(1.0, method.decayed_features / corpus.x.shape[1]),
        others=tuple(_sized(other, corpus, kind, effort) for other in method.others),
        stand_in=method.stand_in and _sized(method.stand_in, corpus, kind, effort),
    )


def schedule_of(method: Initialiser) -> Schedule:
    return Schedule(
        epochs=max(1, round(method.batches / BATCHES_IN_AN_EPOCH)),
        learning_rate=method.learning_rate,
        weight_decay=method.weight_decay,
        patience=None,
        anneal=method.anneal,
    )


@torch.no_grad()
def _settle_norms(objective: Pretraining) -> None:
    """Give batch normalisation the statistics of clean graphs: training saw perturbed ones."""
    encoder, corpus = objective.encoder, objective.corpus
    norms = [module for module in encoder.modules() if isinstance(module, nn.BatchNorm1d)]
    if norms:
        chosen = np.random.default_rng(0).permutation(corpus.num_graphs)[:_GRAPHS_FOR_STATISTICS]
        usual = norms[0].momentum
        for norm in norms:
            norm.train().momentum = 1.0
        corpus.graphs(chosen).encoded(encoder)
        for norm in norms:
            norm.eval().momentum = usual


def untrained(method: Initialiser, corpus: Corpus, session: Session) -> Pretraining:
    with session.seeded("encoder"):
        encoder = Encoder(method.architecture, corpus.x.shape[1]).to(session.device)
        corpus = replace(corpus, x=encoder.prepared(corpus.x))
        objective = method.objective(encoder, corpus).to(session.device).eval()
    _settle_norms(objective)
    return objective


def pretrain(method: Initialiser, corpus: Corpus, session: Session) -> Pretraining:
    objective = untrained(method, corpus, session)
    fit(objective, schedule_of(method), session, "pretraining")
    _settle_norms(objective)
    return objective


def embeddings(encoder: Encoder, corpus: Corpus, all_layers: bool) -> Array:
    """A row per node, or for a set of graphs the sum of each graph's rows.

    Under torchrun, every worker must make this call.
    """
    rows = infer(encoder, corpus.x, corpus.adjacency, all_layers, together=True)
    return corpus.pooling @ rows if corpus.is_set else rows
