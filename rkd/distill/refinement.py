"""A second opinion on each node, from evidence that the teacher did not weigh."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from rkd.base.arrays import Array, Matrix, is_sparse, softmax
from rkd.teachers.inference import CHUNK_ROWS
from rkd.teachers.operators import averaging, normalised
from rkd.teachers.sparse import Sparse, as_features
from rkd.teachers.supervised import Task

from .ensemble import Ensemble, as_logits, with_labels
from .methods import SoftLabels
from .methods.policy import MetaPolicy
from .methods.rkd_mlp import meta_nodes

_CPU = torch.device("cpu")
_FOLDS, _MOST_FIT_ROWS, _SOLVER_STEPS, _SPREAD_STEPS = 5, 30_000, 10, 5
_PULL_TO_TEACHER = 2.0


def from_features_alone(x: Matrix, targets: Array) -> Array:
    """Ridge regression's out-of-fold estimate of `targets` `[nodes, classes]`, less their mean.

    No node's estimate has seen its own target, so this says what its features resemble elsewhere.
    """
    count = len(targets)
    rows = np.arange(0, count, -(-count // _MOST_FIT_ROWS))
    sample = x[rows]
    penalty = (
        float((sample.data**2).sum() if is_sparse(x) else (sample**2).sum()) / len(rows) + 1e-6
    )
    forward = as_features(sample, _CPU)
    backward = as_features(sample.T.tocsr() if is_sparse(x) else sample.T, _CPU)
    fold_of = np.random.default_rng(0).integers(_FOLDS, size=count)
    centred = torch.from_numpy(targets[rows] - targets.mean(axis=0))
    estimate = np.empty(targets.shape, np.float32)
    for fold in range(_FOLDS):
        used = torch.from_numpy(fold_of[rows] != fold).float()[:, None]
        residual = backward @ (centred * used)
        weight, direction, size = torch.zeros_like(residual), residual, residual.square().sum(0)
        for _ in range(_SOLVER_STEPS):  # conjugate gradients, one class to a column
            product = backward @ ((forward @ direction) * used) + penalty * direction
            step = size / ((direction * product).sum(0) + 1e-20)
            weight, residual, before = weight + step * direction, residual - step * product, size
            size = residual.square().sum(0)
            direction = residual + size / (before + 1e-20) * direction
        held = np.flatnonzero(fold_of == fold)
        for part in np.array_split(held, 1 + len(held) // CHUNK_ROWS):
            estimate[part] = (as_features(x[part], _CPU) @ weight).numpy()
    return estimate


def with_own_class_shares(probabilities: Array, labels: Array) -> Array:
    """Correct for labels that were not a random sample, such as equally many of each class.

    The unlabelled nodes' own shares come from EM (Saerens et al. 2002). A small gap is as likely
    to be the teacher's bias, so the correction grows with the gap and is never applied in full.
    """
    if len(probabilities) < 50 * probabilities.shape[1]:
        return probabilities
    sample = probabilities[:: -(-len(probabilities) // _MOST_FIT_ROWS)]
    counts = np.bincount(labels, minlength=sample.shape[1]) + 1
    labelled, factors = counts / counts.sum(), np.ones(len(counts))
    gap = np.abs(sample.mean(axis=0) - labelled).sum() / 2
    for _ in range(30):
        factors = (sample * factors / (sample @ factors)[:, None]).mean(axis=0) / labelled
    shifted = probabilities * (factors.clip(0.1) ** np.interp(gap, [0.12, 0.22], [0, 0.7])).astype(
        np.float32
    )
    normalised_rows: Array = shifted / shifted.sum(axis=1, keepdims=True)
    return normalised_rows


def refine(ensemble: Ensemble, task: Task, labels: SoftLabels) -> Array:
    """Pool the teacher with features alone, the neighbours' features and the neighbours' answers.

    The weights are fitted on the meta-set, each node with the fold that never saw its label.
    """
    mean, smooth = (
        Sparse.of(operator(task.adjacency), _CPU) for operator in (averaging, normalised)
    )

    def clues(probabilities: Array, labelled: Array) -> Array:
        known = with_labels(probabilities, labelled, task.y)
        features = 3 * torch.from_numpy(from_features_alone(task.x, known))
        spread: Tensor = torch.from_numpy(known)
        for _ in range(_SPREAD_STEPS):
            spread = torch.lerp(mean @ spread, torch.from_numpy(known), 0.2)
        teacher = torch.from_numpy(as_logits(probabilities).clip(-14))
        parts = (
            teacher,
            features,
            smooth @ (smooth @ features),
            mean @ torch.from_numpy(known),
            mean @ spread,
        )
        return torch.stack(parts, dim=2).numpy()

    evidence = ensemble.merged([clues(fold.probabilities, fold.trained_on) for fold in ensemble.folds])
    meta = ensemble.held_out[:_MOST_FIT_ROWS]
    pooled = softmax(evidence @ _pooling_weights(evidence[meta], task.y[meta]))
    unlabelled = task.y < 0
    pooled[unlabelled] = with_own_class_shares(pooled[unlabelled], task.y[ensemble.train])
    nodes, said = np.arange(len(pooled)), ensemble.probabilities.argmax(axis=1)
    support = pooled[nodes, said].clip(1e-4, 1 - 1e-4)
    spread = ensemble.merged([np.mean([np.abs(one - fold.probabilities).sum(axis=1) for one in fold.teachers], axis=0) for fold in ensemble.folds])
    state = np.column_stack([np.log(support / (1 - support)), evidence[nodes, said], spread])
    states, meta = torch.from_numpy(state.astype(np.float32)), meta_nodes(labels)
    policy, right = MetaPolicy(states.shape[1], hidden=8), labels.right(meta)
    worth = float(np.sqrt(np.clip(right.sum() / max(1, (~right).sum()), 1, 25)))
    policy.improve(states[meta], right, 150, worth)
    return np.where(policy.keeps(states).numpy()[:, None], labels.mixed, pooled)


def _pooling_weights(evidence: Array, labels: Array) -> Array:
    """Multinomial regression with a weight per clue, pulled towards trusting the teacher alone."""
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
