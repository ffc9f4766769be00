"""Runs without training: the student's logits are its first features, so a test chooses them."""

import time
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import sigmoid, softmax
from rkd.data.graph import Graph
from rkd.report.assess import assess
from rkd.student.head import Classes, Labels, Regression
from rkd.student.network import Network
from rkd.student.operations import Features, Linear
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
    object.__setattr__(graph, "hidden", np.arange(nodes - round(nodes * hidden), nodes))
    object.__setattr__(graph, "summary", ())
    layer = Linear(np.eye(x.shape[1], width, dtype=np.float32), np.zeros(width, np.float32))
    rivals = {"teacher": logits} | (rivals or {})
    answers = {name: Answers(theirs, theirs[val]) for name, theirs in rivals.items()}
    return graph, Trained(
        network=Network((Features(x.shape[1]), layer), head),
        method="rkd",
        val_logits=logits[val],
        held_out=np.arange(known),
        held_out_logits=logits[:known],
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


def with_network(trained, network):
    return replace(trained, network=network)
