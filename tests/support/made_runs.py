"""Runs without training: the student's logits are its first features, so a test chooses them."""

import time
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from builders import write_rows
from rkd.base.arrays import sigmoid, softmax
from rkd.data.graph import Graph
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.report.assess import assess
from rkd.student.head import Classes, Labels, Regression
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features, Linear, Pool
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained


def two_logits(margin):
    return np.float32(np.c_[np.zeros(len(margin)), margin])


def calibrated(kind, nodes=4000, seed=0, strength=2.0, offset=-2.5, width=4):
    """A head, logits, and labels drawn from the very probabilities that the logits state."""
    rng = np.random.default_rng(seed)
    logits = np.float32(strength * rng.normal(size=(nodes, width)))
    if kind == "regression":
        y = 5000 + 1000 * (logits[:, 0] + rng.normal(size=nodes) * 1.5)
        return Regression(5000.0, 1000.0), logits[:, :1], y
    if kind == "multilabel":
        y = np.float32(rng.random(logits.shape) < sigmoid(logits + offset))
        return Labels([f"tag {n}" for n in range(width)]), logits + np.float32(offset), y
    names = [f"class {n}" for n in range(width)]
    if kind == "two":
        logits, names = two_logits(logits[:, 0] + offset), ["ok", "fraud"]
    y = (softmax(logits).cumsum(axis=1)[:, :-1] < rng.random((nodes, 1))).sum(axis=1)
    return Classes(names), logits, y


def made(head, logits, y, rivals=None, more=None, hidden=0.5, test=0.5):
    """A graph and a `Trained`. `more` are features that the student ignores."""
    nodes, width = logits.shape
    x = np.float32(logits if more is None else np.c_[logits, more])
    known = round(nodes * (1 - test))
    train, val, test = np.split(np.arange(nodes), [known // 2, known])
    no_edges = sp.csr_array((nodes, nodes), dtype=bool)
    graph = Graph("synthetic", x, no_edges, y, head, train, val, test, np.arange(nodes))
    graph = replace(graph, hidden=np.arange(nodes - round(nodes * hidden), nodes))
    layer = Linear(np.eye(x.shape[1], width, dtype=np.float32), np.zeros(width, np.float32))
    rivals = {"teacher": logits} | (rivals or {})
    answers = {name: Answers(theirs, theirs[val]) for name, theirs in rivals.items()}
    return graph, Trained(
        network=Network((Features(x.shape[1]), layer), head),
        method="rkd",
        val_logits=logits[val],
        val=val,
        teacher=answers.pop("teacher"),
        teacher_name="GCN",
        saved_teacher=({}, {}),
        baselines=answers,
        refitted=False,
    )


def assessed(graph, trained, **settings):
    return assess(
        graph, Settings(**settings), trained, started=time.monotonic(), device="cpu", source=None
    )


def shop_rows(count, seed=0, first=0, spend=0.0, cities=("Oslo", "Lima", "Pune"), cards=300):
    """A header and rows whose label follows `spend`, and nothing else."""
    rng = np.random.default_rng(seed)
    spent = rng.normal(spend, size=count).round(4)
    columns = {
        "id": first + np.arange(count),
        "label": np.where(rng.random(count) < sigmoid(2 * spent - 2), "fraud", "ok"),
        "spend": spent,
        "age": rng.integers(18, 80, count),
        "city": rng.choice(cities, count),
        "card": np.char.add("card-", rng.integers(cards, size=count).astype(str)),
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def shop_run(folder, rows=None, age_weight=0.0, **options):
    """Save a context student that scores `shop_rows` by their true odds, plus a little of age."""
    table = write_rows(folder.with_suffix(".csv"), rows or shop_rows(3000))
    graph = load_graph(table, DataOptions(link=("card",), **options), 0, 0)
    keys = graph.without(graph.hidden)[0].links[0].keys
    pool = Pool(NodeStore.of(keys, np.ones((len(keys), 1))), graph.relations)
    weight = np.zeros((graph.x.shape[1] + 1, 2), np.float32)
    fraud = graph.head.names.index("fraud")
    weight[graph.encoding.slices["spend"].start, fraud] = 2
    weight[graph.encoding.slices["age"].start, fraud] = age_weight
    layer = Linear(weight, np.float32(-2) * (np.arange(2) == fraud))
    network = Network((Features(graph.x.shape[1]), pool, layer), graph.head, graph.encoding)
    logits = np.float32(network.activations(graph.x)[-1])
    trained = replace(
        made(graph.head, logits, graph.y)[1],
        network=network,
        val_logits=logits[graph.val],
        val=graph.val,
        teacher=Answers(logits, logits[graph.val]),
    )
    student = assessed(graph, trained)
    student.save(folder / "student")
    return student
