"""Small synthetic inputs that tests share."""

import csv
import io
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student
from rkd.student.head import Classes, Labels, Regression
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.node_store import NodeStore
from rkd.student.operations import Bins, Features, Linear, Pool
from rkd.student.scaling import Scaling

QUICK = {"effort": 0.1, "teacher": "gcn", "hidden": 32, "progress": False}
QUICK_FLAGS = ["--effort", "0.1", "--teacher", "gcn", "--hidden", "32"]


def random_network(widths, seed=0, halved=True, centred=None, ids=None, pruned=0.0):
    """`centred` is the share of columns that scaling centres; `ids` gives it a context."""
    rng = np.random.default_rng(seed)
    context = None
    if ids is not None:
        context = Pool(NodeStore.of(node_keys(ids), rng.random((len(ids), widths[-1]), np.float32)))
    shapes = list(pairwise([widths[0] + (context.width if context else 0), *widths[1:]]))
    weights = [(rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32) for shape in shapes]
    blocks = rng.random((shapes[0][0], -(-shapes[0][1] // 16))) >= pruned
    weights[0] *= np.repeat(blocks, 16, axis=1)[:, : shapes[0][1]]
    biases = [rng.normal(scale=0.3, size=width).astype(np.float32) for width in widths[1:]]
    scaling = None
    if centred is not None:
        gain = rng.random(widths[0]) * (rng.random(widths[0]) < 0.3)
        center = rng.normal(size=widths[0]) * (rng.random(widths[0]) < centred)
        scaling = Scaling(*np.float32([gain, center, 0.5 + rng.random(widths[0])]))
    weights = [round_to_bfloat16(weight) for weight in weights] if halved else weights
    return network_of(weights, biases, scaling, context)


def network_of(weights, biases, scaling=None, pool=None, classes=None):
    features = Features(len(weights[0]) - (pool.width if pool else 0), scaling)
    operations = (features, *[pool] * bool(pool), *map(Linear, weights, biases))
    return Network(operations, Classes(classes or list(range(len(biases[-1])))))


HEADS = {
    "classes": Classes([f"c{n}" for n in range(19)]),
    "threshold": Classes(["no", "yes"], 1, 0.3),
    "multilabel": Labels(["a", "b", "c"], [0.2, 0.5, 0.7]),
    "regression": Regression(1e9, 20.0),
}
RELATIONS = (Relation("in", weight_unit=2.5), Relation("out"), Relation("pays", weight_unit=1.0))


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


def table_network(
    features, head, hidden=(24,), binned=(), pool=None, encoding=None, centred=1.0, seed=0
):
    """A network with every operation. `binned` lists the features that get bins."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([2, 3, 17, 18, 40], len(binned))
    knots = [np.linspace(-2, 2, size) + rng.uniform(-0.04, 0.04, size) for size in sizes]
    inputs = [Features(features, random_network([features, 1], seed, centred=centred).scaling)]
    if len(binned):
        starts = np.int32(np.r_[0, sizes.cumsum()])
        inputs.append(Bins(np.int32(binned), starts, np.float32(np.concatenate(knots))))
    inputs += [pool] * bool(pool)
    widths = [sum(one.width for one in inputs), *hidden, head.width]
    layers = random_network(widths, seed, halved=seed % 2 == 0).layers
    return Network((*inputs, *layers), head, encoding)


def random_neighbors(rows, keys, relations=3, most=12, seed=0):
    """With repeats, a key that no store has, and rows that have none."""
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(rows), rng.integers(most + 1, size=rows))
    chosen = rng.choice(np.r_[keys, 2**61 + 5], len(owners))
    places, weights = rng.integers(relations, size=len(owners)), 3 * rng.random(len(owners))
    return Neighbors.listed(rows, owners, chosen, places, weights * (weights > 0.3))


def renamed(student, classes):
    return Student(replace(student.network, head=Classes(classes)), student.profile)


def random_student(widths, threads=None, **options):
    profile = {"density": 0.2, "nonzeros_p99": 8}
    network = random_network(widths, **options)
    return Student(network, profile, threads=threads)


def random_rows(rows, width, density=0.2, seed=1):
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(size=(rows, width)) * (rng.random((rows, width)) < density))


def sample_of(x, neighbors=None):
    neighbors = Neighbors.of_padded(neighbors) if isinstance(neighbors, np.ndarray) else neighbors
    return Sample(sp.csr_array(x), neighbors, np.arange(len(x)))


def save_run(folder, student, neighbors=None):
    """A run folder with a student and rows, without training."""
    student.save(folder / "student")
    sample_of(random_rows(300, student.num_features), neighbors).save(folder)
    return folder


def small_graph(nodes=240, features=12, classes=3, seed=0):
    """The arrays of an .npz with dense features."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    x = np.float32(rng.normal(size=(nodes, features)) + 1.5 * np.eye(classes, features)[y])
    source = rng.integers(nodes, size=4 * nodes)
    target = (source + classes * rng.integers(1, nodes // classes, size=len(source))) % nodes
    role = rng.permutation(nodes) / nodes
    masks = {
        "train_mask": role < 0.2,
        "val_mask": (role >= 0.2) & (role < 0.4),
        "test_mask": role >= 0.4,
    }
    return {"x": x, "y": y, "edge_index": np.stack([source, target]), **masks}


def node_rows(count=60):
    """A header and rows with every common kind of column."""
    rng, labels = np.random.default_rng(0), ["NA", "007", "café"]
    rows = [["id", "label", "score", "visits", "active", "city"]]
    for n in range(count):
        score = "" if n % 11 == 5 else f"{n % 3 + rng.normal(scale=0.3):.2f}"
        city = ["Oslo", "Lima", "São Paulo"][(n + (n % 7 == 0)) % 3]
        visits, active = str(int(rng.lognormal(3, 2.5))), ["true", "false"][n % 2]
        rows.append([f"{n:03d}", labels[n % 3], score, visits, active, city])
    return rows


def edge_rows(count=60):
    return [["source", "target"], *([f"{n:03d}", f"{(n + 3) % count:03d}"] for n in range(count))]


def write_rows(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **{"lineterminator": "\n", **options}).writerows(rows)
    return path


def read_csv(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return header, [row[:2] for row in rows], np.float32([row[2:] for row in rows])


def write_folder(folder, nodes=None, edges=None):
    write_rows(folder / "nodes.csv", nodes or node_rows())
    write_rows(folder / "edges.csv", edges or edge_rows())
    return folder


def python(*arguments, check=True, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done
