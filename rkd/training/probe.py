"""The linear probe: how much of a node's label one linear layer can read from its embedding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.teachers.adam import Adam
from rkd.teachers.loop import Session
from rkd.teachers.operators import normalised
from rkd.teachers.pretrain.corpus import Corpus, Pretraining
from rkd.teachers.pretrain.presets import Initialiser
from rkd.teachers.pretrain.registry import embeddings, pretrain

_STEPS, _LEARNING_RATE = 300, 0.01
"""Adam's, as in GraphMAE's code."""
_WEIGHT_DECAYS = (1e-4, 1e-2)
"""Those that it takes for Cora and for CiteSeer."""
_SCORE_EVERY = 10
_MOST_TRAINING_ROWS = 20_000
_NOISE = 0.3
"""Over the root of the validation nodes, about the error of a difference between two scores."""


class Probed(NamedTuple):
    """`logits` are `[nodes, head.width]`, and `score` is that of the validation nodes."""

    score: float
    logits: Array


def probe(objective: Pretraining, method: Initialiser, graph: Graph) -> Probed:
    """The smoothing, the scaling, the weight decay and the step are chosen on validation nodes."""
    corpus = objective.corpus
    rows = embeddings(objective.encoder, corpus, method.all_layers)
    tried = (_probed(version, graph) for version in _versions(rows, corpus, method.smoothing))
    return max(tried, key=lambda one: one.score)


def best_pretrained(
    method: Initialiser, corpus: Corpus, graph: Graph, session: Session
) -> Pretraining:
    """By `method` or one of its others: the shortest whose probe is not clearly behind."""
    if not method.others:
        return pretrain(method, corpus, session)
    methods = method, *method.others
    trials = [pretrain(one.stand_in or one, corpus, session) for one in methods]
    scores = [probe(trial, one, graph).score for trial, one in zip(trials, methods, strict=True)]
    good = np.flatnonzero(np.array(scores) >= max(scores) - _NOISE / np.sqrt(len(graph.val)))
    best = min(good.tolist(), key=lambda n: (methods[n].batches, -scores[n]))
    return pretrain(methods[best], corpus, session) if methods[best].stand_in else trials[best]


def _versions(rows: Array, corpus: Corpus, smoothing: tuple[int, ...]) -> Iterator[Array]:
    """Of length 1, on average or each, so that one learning rate suits embeddings of any scale."""
    for steps in range(max(smoothing) + 1):
        if steps:
            rows = (rows + normalised(corpus.adjacency) @ rows) / 2
        if steps in smoothing:
            lengths = np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
            yield rows / lengths.mean()
            yield rows / lengths


def _probed(rows: Array, graph: Graph) -> Probed:
    head, train = graph.head, graph.train[:: -(-len(graph.train) // _MOST_TRAINING_ROWS)]
    inputs, targets = torch.from_numpy(rows[train]), torch.from_numpy(head.targets(graph.y[train]))
    val_rows, val_y = rows[graph.val], graph.y[graph.val]
    measure, candidates = head.measure(val_y), []
    for decay in _WEIGHT_DECAYS:
        weight = torch.zeros(rows.shape[1], head.width, requires_grad=True)
        bias = torch.zeros(head.width, requires_grad=True)
        optimizer = Adam([weight, bias], _LEARNING_RATE, decay)
        for step in range(1, _STEPS + 1):
            optimizer.zero_grad()
            head.loss(inputs @ weight + bias, targets).mean().backward()
            optimizer.step()
            if step % _SCORE_EVERY == 0:
                candidates.append((weight.detach().numpy().copy(), bias.detach().numpy().copy()))
    scores = [head.score(measure, val_rows @ w + b, val_y) for w, b in candidates]
    best_weight, best_bias = candidates[int(np.argmax(scores))]
    return Probed(max(scores), rows @ best_weight + best_bias)
