"""The context that a context student sees in training."""

import numpy as np

from rkd.base.arrays import Array
from rkd.distill.ensemble import Ensemble, with_labels
from rkd.student.node_store import NodeStore
from rkd.student.operations import Pool
from rkd.teachers.operators import averaging, random_neighbors
from rkd.teachers.supervised import Task

_HIDE_ALL, _KEEP_ONE = 0.35, 0.15
"""The shares of training rows that hear no neighbour, and only one."""


class Context:
    """`vectors` `[nodes, classes]` are what the student will store: targets, or known labels.

    Those of a labelled node's neighbours were shaped by its label, so it reads them instead from
    teachers that never saw that label, and has no context if there are none.
    """

    def __init__(self, ensemble: Ensemble, task: Task, targets: Array) -> None:
        self.task = task
        self.vectors = with_labels(targets, ensemble.train, task.y)
        self.sources = [self.vectors]
        self.source_of = np.zeros(len(targets), np.int64)
        self.source_of[ensemble.train] = -1
        for fold in (*ensemble.folds, *ensemble.spare_folds):
            if len(served := np.intersect1d(fold.held_out, ensemble.train)):
                self.source_of[served] = len(self.sources)
                self.sources.append(with_labels(fold.probabilities, fold.trained_on, task.y))
        degrees = np.diff(task.adjacency.indptr)
        self.source_of[degrees == 0] = -1
        self.width = task.num_classes + 2
        self.inputs = np.zeros((len(targets), self.width), np.float32)
        mean = averaging(task.adjacency)
        for number, vectors in enumerate(self.sources):
            nodes = np.flatnonzero(self.source_of == number)
            self.inputs[nodes] = _inputs(mean[nodes] @ vectors, degrees[nodes])

    def sample(self, nodes: Array, rng: np.random.Generator) -> Array:
        """Mostly all neighbours, but often none or one, as callers will have."""
        context, draw = self.inputs[nodes], rng.random(len(nodes))
        others = random_neighbors(self.task.adjacency, nodes, rng)
        for number, vectors in enumerate(self.sources):
            single = (draw > 1 - _KEEP_ONE) & (self.source_of[nodes] == number)
            context[single] = _inputs(vectors[others[single]], np.ones(single.sum()))
        context[draw < _HIDE_ALL] = 0
        return np.asarray(context)

    def pool(self, keys: Array) -> Pool:
        return Pool(NodeStore.of(keys, self.vectors), counts=True)


def _inputs(means: Array, counts: Array) -> Array:
    """As `Pool` lays them out: every neighbour weighs 1, so the count stands twice."""
    return np.column_stack([means, *[np.log1p(counts)] * 2])
