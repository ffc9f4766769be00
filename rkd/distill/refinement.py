"""Refining the teachers' answers with evidence that they did not weigh. Every method gets this."""

import numpy as np
import torch
from scipy.optimize import minimize

from rkd.base.arrays import Array, softmax
from rkd.teachers.operators import averaging, normalised
from rkd.teachers.sparse import Sparse
from rkd.teachers.supervised import Task

from .class_shares import with_own_class_shares
from .ensemble import Ensemble, Fold, as_logits, with_labels
from .ridge import MOST_FIT_ROWS, from_features_alone

_LOWEST_LOGIT = -14.0
"""No teacher is taken to be surer than a million to one."""
_RIDGE_SCALE = 3.0
"""Ridge estimates are shrunk, so this gives them the range of the other terms."""
_SPREAD_STEPS, _RESTART = 5, 0.2
_PULL_TO_TEACHER = 2.0


def refine(ensemble: Ensemble, task: Task) -> Array:
    """Probabilities `[nodes, classes]`: the softmax of a weighted sum of the terms of `_evidence`.

    The weights are fitted on held-out nodes, each with the fold that never saw its label.
    """
    cpu = torch.device("cpu")
    mean, smooth = (Sparse.of(matrix(task.adjacency), cpu) for matrix in (averaging, normalised))
    evidence = ensemble.merged([_evidence(fold, task, mean, smooth) for fold in ensemble.folds])
    judged = ensemble.held_out[:MOST_FIT_ROWS]
    pooled = softmax(evidence @ _pooling_weights(evidence[judged], task.y[judged]))
    unlabelled = task.y < 0
    pooled[unlabelled] = with_own_class_shares(pooled[unlabelled], task.y[ensemble.train])
    return np.ascontiguousarray(pooled)


def _evidence(fold: Fold, task: Task, mean: Sparse, smooth: Sparse) -> Array:
    """`[nodes, classes, terms]`. `mean` averages over neighbours, and `smooth` is a GCN's step."""
    known = with_labels(fold.probabilities, fold.trained_on, task.y)
    own_features = _RIDGE_SCALE * torch.from_numpy(from_features_alone(task.x, known))
    answers = spread = torch.from_numpy(known)
    for _ in range(_SPREAD_STEPS):  # label propagation
        spread = torch.lerp(mean @ spread, answers, _RESTART)
    terms = {
        "teacher": torch.from_numpy(as_logits(fold.probabilities).clip(_LOWEST_LOGIT)),
        "own features": own_features,
        "neighbours' features": smooth @ (smooth @ own_features),
        "neighbours' answers": mean @ answers,
        "farther answers": mean @ spread,
    }
    return torch.stack(list(terms.values()), dim=2).numpy()


def _pooling_weights(evidence: Array, labels: Array) -> Array:
    """Multinomial regression with a weight per term, pulled towards trusting the teacher alone."""
    evidence = evidence.astype(np.float64)
    prior, nodes = np.eye(evidence.shape[2])[0], np.arange(len(labels))

    def loss(weights: Array) -> tuple[float, Array]:
        probabilities, pull = softmax(evidence @ weights), weights - prior
        value = (
            -np.log(probabilities[nodes, labels] + 1e-300).sum() + _PULL_TO_TEACHER * pull @ pull
        )
        probabilities[nodes, labels] -= 1
        return value, np.einsum("nc,nck->k", probabilities, evidence) + 2 * _PULL_TO_TEACHER * pull

    weights: Array = minimize(loss, prior, jac=True, method="L-BFGS-B").x.astype(np.float32)
    return weights
