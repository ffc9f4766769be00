"""Random networks and students with every operation and head, and requests for them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from builders import random_rows, saved
from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student
from rkd.student.head import Classes, Labels, Regression
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.node_store import NodeStore
from rkd.student.operations import Bins, Features, Linear, Pool
from rkd.student.scaling import Scaling

HEADS = {
    "classes": Classes([*(f"c{n}" for n in range(18)), "é"]),
    "threshold": Classes(["no", "yes"], 1, 0.3),
    "multilabel": Labels(["a", "b", "c"], [0.2, 0.5, 0.7]),
    "regression": Regression(1e9, 20.0),
}
RELATIONS = (Relation("in", weight_unit=2.5), Relation("out"), Relation("pays", weight_unit=1.0))
NUMBER_IDS = [*range(0, 90, 3), 10**15, 2**61 + 5]
IDS = [*NUMBER_IDS, "a", "b"]
_UNKNOWN_KEYS = [1, 2**62 + 1]


def random_features(width, centred=None, seed=0):
    """`centred` is the share of columns that scaling centres; with None there is no scaling."""
    if centred is None:
        return Features(width)
    rng = np.random.default_rng(seed)
    gain = rng.random(width) * (rng.random(width) < 0.3)
    center = rng.normal(size=width) * (rng.random(width) < centred)
    return Features(width, Scaling(*np.float32([gain, center, 0.5 + rng.random(width)])))


def random_bins(features, sizes=(2, 3, 17, 18, 40), seed=0):
    """Each of `features` gets one of `sizes` knots."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice(sizes, len(features))
    knots = [np.linspace(-2, 2, size) + rng.uniform(-0.04, 0.04, size) for size in sizes]
    starts = np.int32(np.r_[0, sizes.cumsum()])
    return Bins(np.int32(features), starts, np.float32(np.concatenate(knots)))


def random_pool(keys, width=11, relations=RELATIONS, seed=0, maxed=4, labels=3, counts=True):
    """The last few keys are in a second table, which also replaces the first key's vector."""
    rng = np.random.default_rng(seed)
    vectors = np.float32(rng.normal(size=(len(keys) + 1, width)))
    if labels:
        known = rng.random((len(vectors), 1)) < 0.6
        vectors[:, -labels - 1 :] = (
            np.c_[rng.random((len(vectors), labels)), np.ones_like(known)] * known
        )
    keys, older = np.r_[keys, keys[:1]].astype(np.int64), max(1, len(keys) - len(keys) // 8)
    store = NodeStore.of(keys[:older], vectors[:older]).updated(keys[older:], vectors[older:])
    return Pool(store, relations, maxed, labels, 1.5, counts)


def plain_pool(ids, width):
    """One relation, and nothing but the mean."""
    return random_pool(node_keys(ids), width, (Relation(),), maxed=0, labels=0, counts=False)


def any_pool(rng, relations=None, ids=IDS):
    """A `random_pool` whose options are drawn too."""
    relations = relations or RELATIONS[rng.integers(len(RELATIONS)) :]
    labels, counts = int(rng.choice([0, 2])), bool(rng.integers(2))
    width = labels + int(rng.integers(1, 6))
    maxed = int(rng.integers(width + 1))
    return random_pool(node_keys(ids), width, relations, rng, maxed, labels, counts)


def network_on(inputs, head, hidden=(16,), encoding=None, seed=0, halved=True, pruned=0.0):
    """Random layers, whose weights are bfloat16 if `halved`. `pruned` is a share of the first."""
    rng = np.random.default_rng(seed)
    shapes = list(pairwise([sum(one.width for one in inputs), *hidden, head.width]))
    weights = [np.float32(rng.normal(size=shape) / np.sqrt(shape[0])) for shape in shapes]
    blocks = rng.random((shapes[0][0], -(-shapes[0][1] // 16))) >= pruned
    weights[0] *= np.repeat(blocks, 16, axis=1)[:, : shapes[0][1]]
    biases = [np.float32(rng.normal(scale=0.3, size=width)) for _, width in shapes]
    weights = map(round_to_bfloat16, weights) if halved else weights
    return Network((*inputs, *map(Linear, weights, biases)), head, encoding)


def random_network(widths, seed=0, centred=None, ids=None, **options):
    """A plain classifier of these widths; `ids` gives it a context."""
    inputs = [random_features(widths[0], centred, seed)]
    inputs += [plain_pool(ids, widths[-1])] if ids is not None else []
    return network_on(inputs, Classes(list(range(widths[-1]))), widths[1:-1], seed=seed, **options)


def table_network(
    features, head, hidden=(24,), binned=(), pool=None, encoding=None, centred=1.0, seed=0
):
    """A network with every operation. `binned` lists the features that get bins."""
    inputs = [random_features(features, centred, seed)]
    inputs += [random_bins(binned, seed=seed)] if len(binned) else []
    inputs += [pool] if pool else []
    return network_on(inputs, head, hidden, encoding, seed, halved=seed % 2 == 0)


def any_network(rng, head="classes", width=9, scaled=True, bins=True, pool=True, hidden=(16,)):
    """A `table_network` whose options are drawn too."""
    binned = rng.permutation(width)[: bins * rng.integers(1, width + 1)]
    pool, seed = any_pool(rng) if pool else None, 2 * int(rng.integers(1000))
    return table_network(
        width, HEADS[head], hidden, binned, pool, None, 0.5 if scaled else None, seed
    )


def network_of(weights, biases, scaling=None, classes=None):
    """A classifier with exactly these layers."""
    operations = (Features(len(weights[0]), scaling), *map(Linear, weights, biases))
    return Network(operations, Classes(classes or list(range(len(biases[-1])))))


def random_neighbors(rows, pool, most=12, seed=0):
    """With repeats, unknown nodes, weights of 0 and rows that have none."""
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(rows), rng.integers(most + 1, size=rows))
    keys = rng.choice(np.r_[pool.store.merged().keys, _UNKNOWN_KEYS], len(owners))
    relations = rng.integers(len(pool.relations), size=len(owners))
    weights = 3 * rng.random(len(owners))
    return Neighbors.listed(rows, owners, keys, relations, weights * (weights > 0.3))


def random_sample(network, rows=40, density=0.5, seed=1):
    x, pool = sp.csr_array(random_rows(rows, network.num_features, density, seed)), network.pool
    if pool is None:
        return Sample(x, None, np.arange(rows))
    return Sample(x, random_neighbors(rows, pool, seed=seed), np.arange(rows), None, pool.relations)


def renamed(student, classes):
    return Student(replace(student.network, head=Classes(classes)), student.profile)


def random_student(widths, threads=None, **options):
    profile = {"density": 0.2, "nonzeros_p99": 8}
    network = random_network(widths, **options)
    return Student(network, profile, threads=threads)


def save_run(folder, student):
    """A run folder with a student and rows, without training."""
    random_sample(student.network, 300, 0.2).save(saved(folder, student))
    return folder
