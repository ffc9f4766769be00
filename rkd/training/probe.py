"""The linear probe: how much of a node's label one linear layer can read from its embedding."""

import numpy as np
import torch

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.teachers.adam import Adam

_STEPS, _LEARNING_RATE = 300, 0.01
"""Adam's, as in GraphMAE's code."""
_WEIGHT_DECAYS = (1e-4, 1e-2)
"""Those that it takes for Cora and for CiteSeer."""
_SCORE_EVERY = 10
_MOST_TRAINING_ROWS = 20_000


def probe_logits(rows: Array, graph: Graph) -> Array:
    """`[nodes, head.width]`, with the weight decay and the step chosen on validation nodes."""
    # So that one learning rate suits embeddings of any scale.
    rows = rows / (float(np.linalg.norm(rows, axis=1).mean()) or 1.0)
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
    logits: Array = rows @ best_weight + best_bias
    return logits
