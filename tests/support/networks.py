"""Random networks with every operation and head, and rows for them."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from rkd.runtime.example_rows import Sample
from rkd.student.head import Classes, Labels, Regression
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.node_store import NodeStore
from rkd.student.operations import Bins, Features, Linear, Pool
from rkd.student.scaling import Scaling

HEADS = {
    "classes": Classes(["a", "b", "é"]),
    "threshold": Classes(["no", "yes"], 1, 0.4),
    "labels": Labels(["x", "y", "z"], [0.3, 0.5, 0.6]),
    "regression": Regression(1.7e9, 20.0),
}
NUMBER_IDS = [*range(0, 90, 3), 10**15, 2**61 + 5]
IDS = [*NUMBER_IDS, "a", "b"]


def any_pool(rng, relations=None, ids=IDS):
    """Each of its options is drawn."""
    relations = relations or tuple(
        Relation(f"r{n}", weight_unit=[None, 2.5][rng.integers(2)])
        for n in range(rng.integers(1, 4))
    )
    labels = int(rng.choice([0, 2]))
    vectors = rng.normal(size=(len(ids), rng.integers(not labels, 5)))
    if labels:
        labelled = rng.random((len(ids), 1)) < 0.6
        vectors = np.hstack([vectors, rng.random((len(ids), labels)) * labelled, labelled])
    store = NodeStore.of(node_keys(ids), np.float32(vectors))
    maxed = int(rng.integers(store.width + 1))
    return Pool(store, relations, maxed, labels, 1.5, bool(rng.integers(2)))


def any_bins(rng, width):
    features = rng.permutation(width)[: rng.integers(1, width + 1)]
    knots = [np.unique(np.float32(rng.normal(size=rng.integers(2, 6)))) for _ in features]
    starts = np.r_[0, np.cumsum([len(one) for one in knots])]
    return Bins(np.int32(features), np.int32(starts), np.concatenate(knots))


def any_scaling(rng, width):
    gain, center = (rng.random(width) * (rng.random(width) < share) for share in (0.3, 0.5))
    return Scaling(*np.float32([gain, center, 0.5 + rng.random(width)]))


def network_on(inputs, head, rng, encoding=None, hidden=(16,)):
    widths = [sum(operation.width for operation in inputs), *hidden, head.width]
    layers = [
        Linear(
            round_to_bfloat16(rng.normal(size=(a, b)) / np.sqrt(a)),
            np.float32(rng.normal(scale=0.3, size=b)),
        )
        for a, b in pairwise(widths)
    ]
    return Network((*inputs, *layers), head, encoding)


def any_network(rng, head="classes", width=9, scaled=True, bins=True, pool=True, hidden=(16,)):
    inputs = [Features(width, any_scaling(rng, width) if scaled else None)]
    inputs += [any_bins(rng, width)] * bins + [any_pool(rng)] * pool
    return network_on(inputs, HEADS[head], rng, hidden=hidden)


def any_neighbors(rng, pool, rows):
    """With repeats, unknown nodes, weights of 0 and rows that have none."""
    count = int(rng.integers(6 * rows))
    keys = rng.choice(np.r_[pool.store.merged().keys[:8], 1, 2**62 + 1], count)
    relations = rng.integers(len(pool.relations), size=count)
    weights = rng.choice([0, 0.5, 1, 7], count)
    return Neighbors.listed(rows, rng.integers(rows, size=count), keys, relations, weights)


def any_sample(rng, network, rows=40, density=0.5):
    shape = rows, network.num_features
    x = sp.csr_array(np.float32(rng.normal(size=shape) * (rng.random(shape) < density)))
    if network.pool is None:
        return Sample(x, None, np.arange(rows))
    neighbors = any_neighbors(rng, network.pool, rows)
    return Sample(x, neighbors, np.arange(rows), None, network.pool.relations)
