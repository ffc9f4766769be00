"""Adding nodes to a context student's store, from the request alone."""

import numpy as np

from rkd.base.arrays import Array, Matrix

from .neighbors import Neighbors
from .network import Network
from .node_vectors import NodeEncoder, tallies_of
from .operations import Pool


def with_nodes(
    network: Network,
    keys: Array,
    x: Matrix,
    neighbors: Neighbors | None,
    y: Array | None,
    logits: Array,
) -> Network:
    """A network whose store also has these rows, and has counted them under their linked values.

    `y` holds their labels in the head's form, and `logits` the student's answers for them. A node
    that the store has keeps its label unless given another. Other nodes' vectors stay as they are.
    """
    pool, head = network.pool, network.head
    assert pool is not None
    known = np.zeros(len(keys), bool) if y is None else head.known(y)
    targets = np.zeros((0, head.width), np.float32) if y is None else head.targets(y[known])
    found, before = pool.store.lookup(keys)
    if pool.encoder is None:
        vectors = np.array(head.activate(logits))
        had_label = found & (np.count_nonzero(before, axis=1) == 1)
        vectors[had_label], vectors[known] = before[had_label], targets
        return network.with_store(pool.store.updated(keys, vectors))
    counted = np.c_[before[:, -pool.labels - 1 :], found]
    own = pool.encoder.code.tallies(known, targets)
    own[found & ~known] = counted[found & ~known]
    if neighbors is None:
        neighbors = Neighbors.listed(len(keys), keys[:0], keys[:0])
    scaled = network.scaling.apply(x) if network.scaling else x
    added = _encoded(pool, pool.encoder, keys, scaled, neighbors, own, counted)
    return network.with_store(pool.store.updated(*added))


def _sums(places: Array, values: Array, count: int) -> Array:
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, places, values)
    return sums


def _encoded(
    pool: Pool,
    encoder: NodeEncoder,
    keys: Array,
    scaled: Matrix,
    neighbors: Neighbors,
    own: Array,
    counted: Array,
) -> tuple[Array, Array]:
    """Keys and vectors. `counted` is what the values' tallies have from each row already."""
    count, columns, rows = len(keys), encoder.message_columns, neighbors.rows
    is_link = np.array([relation.link for relation in pool.relations])
    linked = is_link[neighbors.relations]
    by_edge, others = np.unique(np.stack([rows[~linked], neighbors.keys[~linked]]), axis=1)
    found, stored = pool.store.lookup(others)
    found &= others != keys[by_edge]
    tallies = _sums(by_edge[found], np.c_[stored[:, -pool.labels - 1 :], found][found], count)
    heard = _sums(by_edge[found], stored[found, columns], count) / tallies[:, -1:].clip(1)

    values, value_of = np.unique(neighbors.keys[linked], return_inverse=True)
    old, members = pool.store.lookup(values)[1], rows[linked]
    old_tallies = tallies_of(old[:, columns.stop : -pool.labels - 1], pool.labels)
    counted = counted[members] * (old_tallies[value_of, -1:] > 0)
    value_tallies = old_tallies + _sums(value_of, own[members] - counted, len(values))
    value_tallies[:, -2:] = value_tallies[:, -2:].clip(0)
    around = [tallies] * (not is_link.all())
    for relation in np.flatnonzero(is_link):
        here = neighbors.relations[linked] == relation
        rest = value_tallies[value_of[here]] - own[members[here]]
        rest[:, -2:] = rest[:, -2:].clip(0)
        around.append(_sums(members[here], rest, count))

    messages = encoder.messages(scaled, own, around)
    total = old[:, columns] * old_tallies[:, -1:]
    total += _sums(value_of, messages[members] * (1 - counted[:, -1:]), len(values))
    means = total / value_tallies[:, -1:].clip(1)
    vectors = (
        encoder.vectors(messages, heard, tallies, own),
        encoder.vectors(means, means, value_tallies, np.zeros_like(value_tallies)),
    )
    return np.r_[keys, values], np.vstack(vectors)
