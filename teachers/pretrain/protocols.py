"""How the papers score an encoder: link prediction, an SVM, and fine-tuning on graphs."""

import copy
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from ..encoder import Encoder
from ..inference import infer
from ..loop import Schedule, Session, fit
from ..operators import adjacency_of
from .corpus import Corpus, Pretraining
from .edges import edges_of, non_edges
from .s2gae import S2gae

_FOLDS, _INNER_FOLDS = 10, 3
_SVM_PENALTIES = (0.1, 1, 10, 100, 1000)
_TESTED_LINKS, _HELD_OUT_LINKS = 0.1, 0.15
"""The usual split of edges: 85% to train on, 5% to validate (unused here) and 10% to test."""
_FINE_TUNING = Schedule(epochs=8, learning_rate=1e-3, weight_decay=0.0, patience=None, anneal=True)
_FINE_TUNING_BATCH = 64


def svm_accuracy(rows: Array, y: Array, seed: int) -> float:
    """Ten-fold cross-validation of an RBF SVM whose C is chosen inside each training fold."""
    kernel = rbf_kernel(rows, gamma=1 / max(rows.shape[1] * rows.var(), 1e-12))
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": _SVM_PENALTIES}, cv=_INNER_FOLDS)
    return float(
        cross_val_score(
            search, kernel, y, cv=StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
        ).mean()
    )


def hold_out_links(corpus: Corpus, rng: np.random.Generator) -> tuple[Corpus, Array, Array]:
    """The graph to train on, the test edges `[2, M]`, and about as many non-edges."""
    edges = rng.permutation(edges_of(corpus.adjacency), axis=1)
    tested, held = (int(share * edges.shape[1]) for share in (_TESTED_LINKS, _HELD_OUT_LINKS))
    negative = non_edges(corpus, rng.integers(corpus.num_nodes, size=tested), rng)
    if not negative.size:
        raise RkdError("This graph has too few edges, or too few non-edges, to score links.")
    visible = replace(corpus, adjacency=adjacency_of(edges[:, held:], corpus.num_nodes))
    return visible, edges[:, :tested], negative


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
        logits: Tensor = self.head(graphs.pooled(graphs.encoded(self.encoder)[-1:]))
        return logits

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.permutation(len(self.labels))[:_FINE_TUNING_BATCH]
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
        fit(model, _FINE_TUNING, session, name)
        with torch.no_grad():
            scores.append(
                (model.logits(corpus.graphs(test)).argmax(1).cpu().numpy() == y[test]).mean()
            )
    return float(np.mean(scores))
