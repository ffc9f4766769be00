"""How the papers score an encoder: a linear probe, link prediction, an SVM, and fine-tuning."""

import copy

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional

from rkd.base.arrays import Array, Csr

from ..encoder import Encoder
from ..inference import infer
from ..loop import Schedule, Session, fit
from ..operators import adjacency_of
from ..sparse import as_features
from ..training import linear_probe
from .corpus import Corpus, Pretraining
from .s2gae import S2gae, edges_of

_FOLDS = 10


def probe_accuracy(rows: Array, y: Array, train: Array, val: Array, test: Array) -> float:
    """Logistic regression on frozen embeddings, with its penalty chosen on validation nodes."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)

    def score(probe: tuple[Array, Array], nodes: Array) -> float:
        return float(((rows[nodes] @ probe[0].T + probe[1]).argmax(axis=1) == y[nodes]).mean())

    probes = [
        linear_probe(rows[train], y[train], y.max() + 1, strength)
        for strength in (10, 3, 1, 0.3, 0.1, 0.01)
    ]
    return score(max(probes, key=lambda probe: score(probe, val)), test)


def svm_accuracy(rows: Array, y: Array, seed: int) -> float:
    """Ten-fold cross-validation of an RBF SVM whose C is chosen inside each training fold."""
    kernel = rbf_kernel(rows, gamma=1 / max(rows.shape[1] * rows.var(), 1e-12))
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10, 100]}, cv=3)
    return float(
        cross_val_score(
            search, kernel, y, cv=StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
        ).mean()
    )


def hold_out_links(adjacency: Csr, rng: np.random.Generator) -> tuple[Csr, Array, Array]:
    """The usual 85/5/10 split: the training graph, the test edges, and as many non-edges."""
    edges, count = rng.permutation(edges_of(adjacency), axis=1), adjacency.shape[0]
    tested, held = edges.shape[1] // 10, edges.shape[1] * 15 // 100
    pairs = rng.integers(count, size=(2, 4 * tested + 16))
    pairs = pairs[:, (pairs[0] != pairs[1]) & ~adjacency[pairs[0], pairs[1]]]
    if not tested or not pairs.size:
        raise ValueError("This graph has too few edges, or too few non-edges, to score links.")
    return adjacency_of(edges[:, held:], count), edges[:, :tested], pairs[:, :tested]


@torch.no_grad()
def link_scores(
    objective: Pretraining, positive: Array, negative: Array, trained: bool
) -> dict[str, float]:
    """By S2GAE's trained decoder, in both directions; otherwise by the embeddings' cosine."""
    corpus, pairs = objective.corpus, np.c_[positive, negative]
    if isinstance(objective, S2gae) and trained:
        rows = objective.tensor(
            infer(objective.encoder, corpus.x, corpus.adjacency, all_layers=True)
        )
        codes = rows.view(len(rows), -1, objective.width)
        scores = objective.edge_logits(codes, pairs) + objective.edge_logits(
            codes, pairs[::-1].copy()
        )
    else:
        embedded = infer(objective.encoder, corpus.x, corpus.adjacency)
        scores = functional.cosine_similarity(*torch.from_numpy(embedded[pairs]))
    truth, ranked = np.arange(pairs.shape[1]) < positive.shape[1], scores.cpu().numpy()
    return {
        "auc": float(roc_auc_score(truth, ranked)),
        "ap": float(average_precision_score(truth, ranked)),
    }


class _GraphClassifier(Pretraining):
    def __init__(self, encoder: Encoder, corpus: Corpus, labels: Array, classes: int) -> None:
        super().__init__(copy.deepcopy(encoder), corpus)
        self.labels = labels
        self.head = nn.Sequential(nn.BatchNorm1d(self.width), nn.Linear(self.width, classes))

    def logits(self, graphs: Corpus) -> Tensor:
        codes = self.encoder(
            as_features(graphs.x, self.encoder.device), self.encoder.hops(graphs.adjacency)
        )
        logits: Tensor = self.head(graphs.pooled(codes))
        return logits

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.permutation(len(self.labels))[:64]
        return functional.cross_entropy(
            self.logits(self.corpus.graphs(chosen)), self.tensor(self.labels[chosen])
        )


def fine_tune_on_graphs(encoder: Encoder, corpus: Corpus, y: Array, session: Session) -> float:
    """Ten times: fine-tune on one tenth of the graphs and test on another."""
    folds = [
        held
        for _, held in StratifiedKFold(_FOLDS, shuffle=True, random_state=session.seed).split(y, y)
    ]
    scores = []
    for number, test in enumerate(folds):
        train, name = folds[number - 1], f"fine-tuning {number + 1}"
        with session.seeded(name):
            model = _GraphClassifier(encoder, corpus.graphs(train), y[train], int(y.max()) + 1)
        fit(model, Schedule(8, 1e-3, 0.0, None, anneal=True), session, name)
        with torch.no_grad():
            scores.append(
                (model.logits(corpus.graphs(test)).argmax(1).cpu().numpy() == y[test]).mean()
            )
    return float(np.mean(scores))
