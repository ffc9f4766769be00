"""Episodes: some rows are taken out of the graph and come back as queries, as new rows will.

A query is absent from every vector and statistic that it hears, so by no number of hops does it
hear its own label or columns. So are its copies, and with times every row that is not earlier.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from rkd.base.arrays import Array, Csr, Matrix
from rkd.data.graph import Graph
from rkd.data.splits import and_copies, in_parts
from rkd.distill.context.entities import Entities
from rkd.student.node_store import NodeStore
from rkd.student.node_vectors import statistics_of, surroundings
from rkd.student.operations import Pool
from rkd.teachers.sparse import Features, Sparse, as_features
from rkd.teachers.tabular.net import CHUNK_ROWS, Context

LABEL_SHRINKAGE = 2.0
_PARTS = 10
"""One part of the rows is absent at a time. Were it smaller, a model could tell a query's label
from how far a busy value's mean has moved without it."""
_FEWEST_QUERIES, _MOST_QUERIES = 64, 3072
_MOST_HEARD, _MOST_GATHERED = 150_000, 1_000_000
"""Edges in an episode's first and second hop. The second is sampled down to fit."""
_MOST_SENDERS = 120_000
_SHARED_FROM = 0.7
_PERIODS = (24, 6, 12)
"""With times, each pass cuts the rows into so many periods: stores of several ages."""


@dataclass(frozen=True)
class Episode:
    queries: Array
    present: Array
    """Whether each row is in the graph."""
    heard: list[Csr]
    """For each relation, `[queries, entities]` of weights."""
    tallies: Array
    shared: dict[str, Any]
    """A cache for work over the whole graph, common to the episodes with the same rows present."""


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
        parts = _PARTS
        order = rng.permutation(rows)
    else:
        parts = _PERIODS[number % len(_PERIODS)]
        order = rows[np.argsort(graph.times[rows], kind="stable")]
    for absent in in_parts(order, parts, graph.copies):
        present = np.ones(count, bool) if among is None else among.copy()
        present[and_copies(absent, graph.copies)] = False
        if graph.times is not None:
            present &= graph.times < graph.times[absent[0]]
        yield from hearing(entities, rng.permutation(absent), present)


def arrivals(
    entities: Entities, rows: Array, observed: Array, rng: np.random.Generator
) -> Iterator[Episode]:
    """For answering `rows` of a whole graph, of which training had only the `observed` rows."""
    among = np.zeros(entities.graph.num_nodes, bool)
    among[observed] = True
    if among[rows].any():
        yield from episodes(entities, rows[among[rows]], 0, rng, among)
    if not among[rows].all():
        yield from hearing(entities, rows[~among[rows]], among & before_tests(entities.graph))


def before_tests(graph: Graph) -> Array:
    """The rows that the one store which answers all test rows may have: none later than they."""
    if graph.times is None or not len(graph.test):
        return np.ones(graph.num_nodes, bool)
    return np.asarray(graph.times < graph.times[graph.test].min())


def _batch_size(entities: Entities) -> int:
    degree = sum(matrix.nnz for matrix in entities.heard) / entities.graph.num_nodes
    return int(np.clip(_MOST_HEARD / max(degree, 1), _FEWEST_QUERIES, _MOST_QUERIES))


def hearing(entities: Entities, rows: Array, present: Array) -> Iterator[Episode]:
    tallies = entities.tallies(present)
    stored = np.r_[present, tallies[len(present) :, -1] > 0]
    shared: dict[str, Any] = {}
    for queries in np.array_split(rows, -(-len(rows) // _batch_size(entities))):
        heard = [_only(matrix[queries], stored) for matrix in entities.heard]
        yield Episode(queries, present, heard, tallies, shared)


def _kept(matrix: Csr, kept: Array) -> Csr:
    indptr = np.r_[0, kept.cumsum()][matrix.indptr].astype(np.int32)
    return sp.csr_array(
        (matrix.data[kept], matrix.indices[kept].astype(np.int32), indptr), matrix.shape
    )


def _only(matrix: Csr, columns: Array) -> Csr:
    return _kept(matrix, columns[matrix.indices])


def _places(chosen: Array, count: int) -> Array:
    places = np.zeros(count, np.int32)
    places[chosen] = np.arange(len(chosen))
    return places


def _means(matrix: Csr, columns: Array) -> Csr:
    """Rows that add up to 1, over `columns` alone, which hold every entry."""
    place = _places(columns, matrix.shape[1])
    totals = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    shares = (matrix.data / np.where(totals > 0, totals, 1)).astype(np.float32)
    parts = shares, place[matrix.indices], matrix.indptr.astype(np.int32)
    return sp.csr_array(parts, (matrix.shape[0], len(columns)))


def _used(matrix: Csr) -> Array:
    return np.flatnonzero(np.bincount(matrix.indices, minlength=1))


def fixed_inputs(entities: Entities, episode: Episode, groups: Csr) -> Array:
    """What `Pool` makes of the statistics and labels that each row of `groups` hears."""
    heard, place = np.unique(groups.indices, return_inverse=True)
    labels = np.zeros((len(heard), entities.code.width + 1), np.float32)
    rows = heard[heard < entities.graph.num_nodes]
    labels[: len(rows)] = entities.own[rows, :-1]
    vectors = np.c_[statistics_of(episode.tallies[heard]), labels]
    store = NodeStore.of(heard[:0].astype(np.int64), vectors[:0])
    pool = Pool(store, labels=entities.code.width, shrinkage=LABEL_SHRINKAGE, counts=True)
    inputs, filled = np.zeros((groups.shape[0], pool.width), np.float32), np.diff(groups.indptr) > 0
    inputs[filled] = pool.summaries(groups.indptr[:-1][filled], groups.data, vectors[place])
    return inputs


def _second_hop(
    entities: Entities, episode: Episode, heard: Array, rng: np.random.Generator
) -> Csr:
    matrix = _only(entities.members[heard], episode.present)
    most = _MOST_GATHERED if len(_used(matrix)) <= _MOST_SENDERS else _MOST_SENDERS
    if matrix.nnz <= most:
        return matrix
    degrees = np.diff(matrix.indptr)
    fanout = max(
        f for f in (2**n for n in range(16)) if f <= 2 or degrees.clip(max=f).sum() <= most
    )
    # Evenly spaced from a random start, so that each entity keeps `fanout` of its neighbours.
    degree = np.repeat(degrees, degrees).astype(np.int64)
    turn = np.arange(matrix.nnz) + np.repeat(rng.integers(1 << 30, size=len(heard)), degrees)
    return _kept(matrix, turn * fanout % degree < fanout)


@dataclass(frozen=True)
class Senders:
    """Some `rows` in a random order, and their scaled features in chunks."""

    rows: Array
    chunks: list[Features]

    @classmethod
    def of(
        cls, rows: Array, scaled: Matrix, device: torch.device, rng: np.random.Generator
    ) -> "Senders":
        rows = rng.permutation(rows)
        parts = np.array_split(rows, 1 + len(rows) // CHUNK_ROWS)
        return cls(rows, [as_features(scaled[part], device) for part in parts])


def context_of(
    entities: Entities,
    episode: Episode,
    scaled: Matrix,
    everyone: Senders,
    rng: np.random.Generator,
) -> Context:
    """Episodes that need most rows share `everyone`."""
    count, device = entities.graph.num_nodes, everyone.chunks[0].device
    queries_of = []
    for matrix in episode.heard:
        filled = np.diff(matrix.indptr) > 0
        queries_of.append(np.flatnonzero(filled | (filled.mean() > 0.5)))
    groups = sp.vstack([m[rows] for m, rows in zip(episode.heard, queries_of, strict=True)], "csr")
    heard = _used(groups)
    gather, rows = _second_hop(entities, episode, heard, rng), heard[heard < count]
    needed = np.flatnonzero(np.bincount(np.r_[gather.indices, rows], minlength=1))
    most = len(needed) > _SHARED_FROM * count
    chunked = everyone if most else Senders.of(needed, scaled, device, rng)
    senders = chunked.rows
    around = entities.around(episode.tallies, senders)
    # An absent row sends to no one, but its inputs must be finite.
    around = [one * episode.present[senders, None] for one in around]

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    return Context(
        senders=chunked.chunks,
        sender_labels=tensor(
            np.c_[entities.own[senders, :-1], surroundings(around), entities.own[senders, -1]]
        ),
        gather=Sparse.of(_means(gather, senders), device),
        sender_of=tensor(_places(senders, count)[rows]),
        statistics=tensor(statistics_of(episode.tallies[heard])),
        pool=Sparse.of(_means(groups, heard), device),
        fixed=tensor(fixed_inputs(entities, episode, groups)),
        queries_of=[tensor(rows) for rows in queries_of],
    )
