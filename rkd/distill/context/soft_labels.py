"""A store of the teachers' answers. It suits few labels, from which no vector can be learned."""

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.student.node_store import NodeStore
from rkd.student.operations import Pool
from rkd.teachers.operators import averaging, random_neighbors

from ..examples import Examples
from ..folds import Fold
from ..methods import Lessons
from . import Context, Passes

_HEAR_ONE = 0.3
"""The share of nodes that hear only one neighbour in each later pass, as some callers will."""


def with_labels(answers: Array, rows: Array, examples: Examples) -> Array:
    known = answers.copy()
    known[rows] = examples.targets[rows]
    return known


def soft_label_context(
    graph: Graph, examples: Examples, lessons: Lessons, by_fold: dict[Fold, Array], passes: int
) -> Context:
    """Each node of `graph` is an example, and stores its lesson or its known label.

    A labelled node's neighbours have answers that its label shaped. It hears instead those of a
    fold that never learned that label, or nothing if there is none.
    """
    stored = with_labels(lessons.mixed, lessons.train, examples)
    pool = Pool(NodeStore.of(graph.keys, stored), counts=True)
    degrees, mean = np.diff(graph.adjacency.indptr), averaging(graph.adjacency)

    def one_pass(number: int) -> Array:
        rng, heard = np.random.default_rng(number), np.zeros((len(stored), pool.width), np.float32)

        def hear(nodes: Array, vectors: Array) -> None:
            nodes = nodes[degrees[nodes] > 0]
            means, counts = mean[nodes] @ vectors, degrees[nodes]
            single = rng.random(len(nodes)) < _HEAR_ONE * (number > 0)
            means[single] = vectors[random_neighbors(graph.adjacency, nodes[single], rng)]
            # As `Pool` lays them out: every neighbour weighs 1, so the count stands twice.
            heard[nodes] = np.column_stack([means, *[np.log1p(np.where(single, 1, counts))] * 2])

        hear(np.setdiff1d(np.arange(len(stored)), lessons.train), stored)
        for fold, answers in by_fold.items():
            if len(served := np.intersect1d(fold.held, lessons.train)):
                hear(served, with_labels(answers, fold.learned, examples))
        return heard

    return Context(pool, Passes(passes, one_pass))
