"""Refining the teachers' answers with evidence that they did not weigh. Every method gets this."""

from collections.abc import Iterator

import numpy as np
import torch

from rkd.base.arrays import Array, Csr, Matrix, softmax
from rkd.teachers.operators import averaging, normalised
from rkd.teachers.sparse import Sparse

from .class_shares import with_own_class_shares
from .context.soft_labels import with_labels
from .mixture import Mixture, Prior
from .ridge import from_features_alone
from .teachers.ensemble import Ensemble

_LOWEST_LOGIT = -14.0
"""No teacher is taken to be surer than a million to one."""
_RIDGE_SCALE = 3.0
"""Ridge estimates are shrunk, so this gives them the range of the other terms."""
_SPREAD_STEPS, _RESTART = 5, 0.2
_TRUST_THE_TEACHER = Prior((1.0, 0.0, 0.0, 0.0, 0.0), spread=0.5, least_weight=-np.inf)


def refine(ensemble: Ensemble, adjacency: Csr, train: Array) -> Array:
    """Class probabilities `[nodes, classes]`: the softmax of a mixture of the terms of `_evidence`.

    Each node of the graph is an example. A held-out node gets the evidence of the folds that never
    saw its label, and those nodes fit the mixture.
    """
    examples, cpu = ensemble.examples, torch.device("cpu")
    head, held, unlabelled = examples.head, ensemble.held_out, examples.unlabelled
    mean, smooth = (Sparse.of(matrix(adjacency), cpu) for matrix in (averaging, normalised))
    terms = np.zeros((len(_TRUST_THE_TEACHER.weights), len(examples), head.width), np.float32)
    for (fold, answers), shares in zip(
        ensemble.by_fold.items(), ensemble.honest_shares, strict=True
    ):
        known = with_labels(answers, fold.learned, examples)
        evidence = _evidence(head.logits_of(answers), known, examples.features, mean, smooth)
        for total, term in zip(terms, evidence, strict=True):
            total += shares[:, None] * term
    mixture = Mixture.of_held_out(examples, held, terms[:, held], _TRUST_THE_TEACHER)
    refined = softmax(mixture(terms))
    if not examples.weighted:  # weights set the class shares themselves
        refined[unlabelled] = with_own_class_shares(refined[unlabelled], examples.y[train])
    return refined


def _evidence(
    teacher: Array, known: Array, x: Matrix, mean: Sparse, smooth: Sparse
) -> Iterator[Array]:
    """Each `[nodes, classes]`. `mean` averages over neighbours, and `smooth` is a GCN's step.

    They are the teacher's logits, what a node's own features say and what its neighbours' say, and
    its neighbours' answers and farther ones.
    """
    yield teacher.clip(_LOWEST_LOGIT)
    yield (term := _RIDGE_SCALE * torch.from_numpy(from_features_alone(x, known))).numpy()
    yield (smooth @ (smooth @ term)).numpy()
    answers = term = torch.from_numpy(known)
    yield (mean @ answers).numpy()
    for _ in range(_SPREAD_STEPS):  # label propagation
        term = (mean @ term).lerp_(answers, _RESTART)
    yield (mean @ term).numpy()
