"""Adding nodes to a context student's store, from the request alone."""

from typing import NamedTuple

import numpy as np

from rkd.base.arrays import Array, Matrix

from .keys import NO_NODE
from .ledger import Ledger
from .neighbors import Neighbors
from .network import Network
from .node_store import NodeStore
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
    that was counted before is taken back first, and keeps its label unless given another. Other
    nodes' vectors stay as they are.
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
    if neighbors is None:
        neighbors = Neighbors.listed(len(keys), keys[:0], keys[:0])
    links = _link_keys(pool, neighbors)
    old = _Counted(links, np.c_[before[:, -pool.labels - 1 :], found])
    if pool.ledger:
        listed, *counted = pool.ledger.counted(keys, links.shape[1])
        old = _Counted(
            *(np.where(listed[:, None], *both) for both in zip(counted, old, strict=True))
        )
    new = _Counted(links, pool.encoder.code.tallies(known, targets))
    new.own[~known, :-1] = old.own[~known, :-1]
    scaled = network.scaling.apply(x) if network.scaling else x
    return network.with_store(*_updated(pool, pool.encoder, keys, scaled, neighbors, old, new))


class _Counted(NamedTuple):
    """Rows' link keys `[rows, links]`, and what each adds to those values' tallies."""

    links: Array
    own: Array


def _link_keys(pool: Pool, neighbors: Neighbors) -> Array:
    keys = np.full((len(neighbors.offsets) - 1, len(pool.relations)), NO_NODE)
    keys[neighbors.rows, neighbors.relations] = neighbors.keys
    return keys[:, [relation.link for relation in pool.relations]]


def _sums(places: Array, values: Array, count: int) -> Array:
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, places, values)
    return sums


def _over_edges(
    pool: Pool, columns: slice, keys: Array, neighbors: Neighbors
) -> tuple[Array, Array]:
    """The tallies of the rows' stored neighbours, and their mean message."""
    edges = ~np.array([relation.link for relation in pool.relations])[neighbors.relations]
    rows, others = np.unique(np.stack([neighbors.rows[edges], neighbors.keys[edges]]), axis=1)
    found, stored = pool.store.lookup(others)
    found &= others != keys[rows]
    tallies = _sums(rows[found], np.c_[stored[:, -pool.labels - 1 :], found][found], len(keys))
    return tallies, _sums(rows[found], stored[found, columns], len(keys)) / tallies[:, -1:].clip(1)


def _updated(
    pool: Pool,
    encoder: NodeEncoder,
    keys: Array,
    scaled: Matrix,
    neighbors: Neighbors,
    old: _Counted,
    new: _Counted,
) -> tuple[NodeStore, Ledger | None]:
    columns = encoder.message_columns
    edge_tallies, heard = _over_edges(pool, columns, keys, neighbors)
    values = np.setdiff1d([old.links, new.links], NO_NODE)
    stored = pool.store.lookup(values)[1]
    before = tallies_of(stored[:, columns.stop : -pool.labels - 1], pool.labels)
    before = pool.ledger.tallies(values, before) if pool.ledger else before
    old = old._replace(
        links=np.where(np.isin(old.links, values[before[:, -1] > 0]), old.links, NO_NODE)
    )

    def by_value(rows: _Counted, each: Array) -> Array:
        members, _ = named = np.nonzero((rows.links != NO_NODE) * rows.own[:, -1:])
        return _sums(values.searchsorted(rows.links[named]), each[members], len(values))

    def messages_of(rows: _Counted, tallies: Array) -> Array:
        around = [edge_tallies] * any(not relation.link for relation in pool.relations)
        for link in rows.links.T:
            rest, named = np.zeros(rows.own.shape), link != NO_NODE
            rest[named] = tallies[values.searchsorted(link[named])] - rows.own[named]
            rest[:, -2:] = rest[:, -2:].clip(0)
            around.append(rest)
        return encoder.messages(scaled, rows.own, around)

    after = before - by_value(old, old.own) + by_value(new, new.own)
    after[:, -2:] = after[:, -2:].clip(0)
    # A row that no edge can name has no stored message, so that is worked out again.
    (found, vectors), messages = pool.store.lookup(keys), messages_of(new, after)
    sent = np.where(found[:, None], vectors[:, columns], messages_of(old, before))
    total = stored[:, columns] * before[:, -1:] - by_value(old, sent) + by_value(new, messages)
    means = total / after[:, -1:].clip(1)
    of_rows = encoder.vectors(messages, heard, edge_tallies, new.own)
    of_values = encoder.vectors(means, means, after, np.zeros_like(after))
    store = pool.store.updated(np.r_[keys, values], np.r_[of_rows, of_values])
    ledger, entered = pool.ledger, (keys, new.links, new.own, values, after)
    if new.links.shape[1]:
        ledger = ledger.updated(*entered) if ledger else Ledger.of(*entered)
    return store.without(values[after[:, -1] == 0]), ledger
