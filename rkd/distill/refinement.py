"""Refining the teachers' answers with evidence that they did not weigh. Every method gets this."""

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
        teacher, known = head.logits_of(answers), with_labels(answers, fold.learned, examples)
        evidence = _evidence(teacher, known, examples.features, mean, smooth)
        for total, term in zip(terms, evidence, strict=True):
            total += shares[:, None] * term
    mixture = Mixture.of_held_out(examples, held, terms[:, held], _TRUST_THE_TEACHER)
    refined = softmax(mixture(terms))
    if not examples.weighted:  # weights set the class shares themselves
        refined[unlabelled] = with_own_class_shares(refined[unlabelled], examples.y[train])
    return refined


def _evidence(teacher: Array, known: Array, x: Matrix, mean: Sparse, smooth: Sparse) -> list[Array]:
    """Each `[nodes, classes]`. `mean` averages over neighbours, and `smooth` is a GCN's step."""
    own_features = _RIDGE_SCALE * torch.from_numpy(from_features_alone(x, known))
    answers = spread = torch.from_numpy(known)
    for _ in range(_SPREAD_STEPS):  # label propagation
        spread = torch.lerp(mean @ spread, answers, _RESTART)
    terms = {
        "teacher": torch.from_numpy(teacher.clip(_LOWEST_LOGIT)),
        "own features": own_features,
        "neighbours' features": smooth @ (smooth @ own_features),
        "neighbours' answers": mean @ answers,
        "farther answers": mean @ spread,
    }
    return [term.numpy() for term in terms.values()]
