"""Measuring a run's models on each set of nodes. Only `rkd.report` reads test labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.data.splits import one_of_each
from rkd.runtime.student import Student
from rkd.student.head import Head
from rkd.student.operations import Heard
from rkd.training.trained import Answers, Trained

from .estimates import ratio
from .figures import Figures, measure
from .periods import Periods, is_dated
from .run_stakes import RunStakes
from .stakes import Stakes

NODE_SETS = ("unseen", "seen", "val")
"""The most telling first."""
_CHUNK_ROWS = 16_384

Hears = Callable[[Array], Heard]
"""Gives what some nodes would hear when served."""


def node_sets(graph: Graph) -> dict[str, Array]:
    """Those of `NODE_SETS` that the run has. Copies count as one test node: they are no more
    evidence than one.
    """
    test = np.sort(one_of_each(graph.test, graph.copies))
    unseen = np.isin(test, graph.hidden)
    pairs = zip(NODE_SETS, (test[unseen], test[~unseen], graph.val), strict=True)
    return {name: nodes for name, nodes in pairs if len(nodes)}


def logits_on(graph: Graph, answers: Answers, name: str) -> Array:
    return answers.val if name == "val" else np.asarray(answers.nodes[node_sets(graph)[name]])


def student_answers(graph: Graph, trained: Trained, hears: Hears) -> Answers:
    """For the test nodes, from the saved weights on the runtime that will serve them."""
    student = Student(trained.network)
    logits = np.zeros((graph.num_nodes, graph.head.width), np.float32)
    for start in range(0, len(graph.test), _CHUNK_ROWS):
        nodes = graph.test[start : start + _CHUNK_ROWS]
        logits[nodes] = student.logits_with(graph.x[nodes], hears(nodes))
    return Answers(logits, trained.val_logits)


def hears_nothing(nodes: Array) -> Heard:
    return None


def periods_of(graph: Graph, nodes: Array) -> Periods | None:
    return None if graph.times is None else Periods.of(graph.times[nodes], is_dated(graph.encoding))


def figures_on(
    graph: Graph, nodes: Array, head: Head, logits: Array, stakes: Stakes | None = None
) -> Figures:
    """`logits` and `stakes` are those of `nodes`. By default the stakes are their weights."""
    stakes = stakes or Stakes(graph.weights).of(nodes)
    return measure(head, logits, graph.y[nodes], stakes).by(periods_of(graph, nodes))


def model_figures(
    graph: Graph, answers: Answers, head: Head, stakes: RunStakes
) -> dict[str, Figures]:
    return {
        name: figures_on(graph, nodes, head, logits_on(graph, answers, name), stakes.on(nodes))
        for name, nodes in node_sets(graph).items()
    }


def described(figures: dict[str, Figures]) -> dict[str, Any]:
    """A model's part of `report.json`. Figures that the run does not have are None."""
    sets = {name: figures[name].to_json() if name in figures else None for name in NODE_SETS}

    def accuracy(*names: str) -> float | None:
        scored = [one for name in names if (one := sets[name]) and "accuracy" in one]
        right = sum(
            one["accuracy"] * one["weight"]
            if "weight" in one
            else round(one["accuracy"] * one["nodes"])
            for one in scored
        )
        return right / sum(one.get("weight", one["nodes"]) for one in scored) if scored else None

    return {"val_accuracy": accuracy("val"), "test_accuracy": accuracy("seen", "unseen"), **sets}


def policy_scores(graph: Graph, trained: Trained) -> dict[str, Any] | None:
    """The share of nodes that learned the teacher's answer, and how right and wrong ones fared.

    Only seen test nodes can tell the latter: any other answer is kept or dropped by its label.
    """
    if trained.kept is None:
        return None
    share, head = float(np.delete(trained.kept, graph.hidden).mean()), trained.network.head
    nodes = node_sets(graph).get("seen")
    if nodes is None or len(np.unique(trained.kept[nodes])) == 1:  # nothing was chosen among them
        return {"kept": share} | dict.fromkeys(("right_kept", "wrong_dropped", "judged_on"))
    wrong = head.wrong(head.activate(trained.teacher.nodes[nodes]), graph.y[nodes])
    kept, weights = trained.kept[nodes], Stakes(graph.weights).of(nodes).counts(len(nodes))
    return {
        "kept": share,
        "right_kept": None if wrong.all() else ratio(kept & ~wrong, ~wrong, weights).value,
        "wrong_dropped": ratio(~kept & wrong, wrong, weights).value if wrong.any() else None,
        "judged_on": describe_nodes("seen", len(nodes)),
    }


def describe_nodes(name: str, count: int) -> str:
    return f"{count:,} {'validation' if name == 'val' else f'{name} test'} nodes"
