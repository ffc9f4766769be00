"""Episodes: some rows are taken out of the graph and come back as queries, as new rows will.

A query is absent from every vector and statistic that it hears, so by no number of hops does it
hear its own label or columns. So are its copies, and with times every row that is not earlier.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr
from rkd.data.graph import Graph
from rkd.data.splits import and_copies, in_parts
from rkd.student.node_store import NodeStore
from rkd.student.node_vectors import statistics_of
from rkd.student.operations import Pool

from .entities import Entities

LABEL_SHRINKAGE = 2.0
_PARTS = 10
"""One part of the rows is absent at a time. Were it smaller, a model could tell a query's label
from how far a busy value's mean has moved without it."""
_PERIODS = (24, 6, 12)
"""With times, each pass cuts the rows into so many periods: stores of several ages."""


@dataclass(frozen=True)
class Episode:
    entities: Entities
    queries: Array
    present: Array
    """Whether each row is in the graph."""
    tallies: Array

    @classmethod
    def of(cls, entities: Entities, queries: Array, present: Array) -> "Episode":
        return cls(entities, queries, present, entities.tallies(present))

    def heard(self) -> list[Csr]:
        """For each relation, `[queries, entities]` of weights."""
        stored = np.r_[self.present, self.tallies[len(self.present) :, -1] > 0]
        return [only(matrix[self.queries], stored) for matrix in self.entities.heard]

    def label_summaries(self, groups: Csr) -> Array:
        """What `Pool` makes of the statistics and labels that each row of `groups` hears."""
        entities, (heard, groups) = self.entities, compacted(groups)
        labels = np.zeros((len(heard), entities.code.width + 1), np.float32)
        rows = heard[heard < entities.graph.num_nodes]
        labels[: len(rows)] = entities.own[rows, :-1]
        vectors = np.c_[statistics_of(self.tallies[heard]), labels]
        store = NodeStore.of(heard[:0].astype(np.int64), vectors[:0])
        pool = Pool(store, labels=entities.code.width, shrinkage=LABEL_SHRINKAGE, counts=True)
        return pool.summaries(groups, vectors)


def episodes(
    entities: Entities,
    rows: Array,
    number: int,
    rng: np.random.Generator,
    among: Array | None = None,
) -> Iterator[Episode]:
    """Pass `number` over `rows`, in which each is a query once. `among` masks the graph's rows."""
    graph, count = entities.graph, entities.graph.num_nodes
    if graph.times is None:
        parts, order = -(-_PARTS * len(rows) // count), rng.permutation(rows)
    else:
        parts = _PERIODS[number % len(_PERIODS)]
        order = rows[np.argsort(graph.times[rows], kind="stable")]
    for absent in in_parts(order, parts, graph.copies):
        present = np.ones(count, bool) if among is None else among.copy()
        present[and_copies(absent, graph.copies)] = False
        if graph.times is not None:
            present &= graph.times < graph.times[absent[0]]
        yield Episode.of(entities, rng.permutation(absent), present)


def arrivals(entities: Entities, rows: Array, observed: Array) -> Iterator[Episode]:
    """For answering `rows` of a whole graph, of which training had only the `observed` rows."""
    among = np.zeros(entities.graph.num_nodes, bool)
    among[observed] = True
    if among[rows].any():
        yield from episodes(entities, rows[among[rows]], 0, np.random.default_rng(0), among)
    if not among[rows].all() or not len(rows):
        yield Episode.of(entities, rows[~among[rows]], among & before_tests(entities.graph))


def before_tests(graph: Graph) -> Array:
    """The rows that the one store which answers all test rows may have: none later than they."""
    if graph.times is None or not len(graph.test):
        return np.ones(graph.num_nodes, bool)
    return np.asarray(graph.times < graph.times[graph.test].min())


def by_row(one_pass: Iterable[Episode], read: Callable[[Episode], Array]) -> Array:
    """What `read` gives for each episode's queries, with all the queries in order."""
    queries, parts = zip(*((episode.queries, read(episode)) for episode in one_pass), strict=True)
    return np.vstack(parts)[np.argsort(np.concatenate(queries))]


def only(matrix: Csr, columns: Array) -> Csr:
    """Without the entries outside the mask `columns`."""
    kept = columns[matrix.indices]
    indptr = np.r_[0, kept.cumsum()][matrix.indptr].astype(np.int32)
    parts = matrix.data[kept], matrix.indices[kept].astype(np.int32), indptr
    return sp.csr_array(parts, matrix.shape)


def compacted(matrix: Csr, also: Array | None = None) -> tuple[Array, Csr]:
    """The columns that have entries or are `also` wanted, and the matrix of those alone."""
    used = np.zeros(matrix.shape[1], bool)
    used[matrix.indices] = True
    if also is not None:
        used[also] = True
    places = used.cumsum(dtype=np.int32) - 1
    parts = matrix.data, places[matrix.indices], matrix.indptr.astype(np.int32)
    return np.flatnonzero(used), sp.csr_array(parts, (matrix.shape[0], places[-1] + 1))
