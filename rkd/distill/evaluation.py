"""Measuring a finished student. This is the only place that reads test labels."""

from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array
from rkd.report.timing import percentiles, time_calls
from rkd.runtime.example_rows import SAMPLE_ROWS, Sample
from rkd.runtime.links import NO_LINKS, links_of_keys
from rkd.runtime.student import Student
from rkd.student.keys import NO_NODE, node_keys
from rkd.student.measures import accuracy, summary
from rkd.teachers.checkpoint import State

from .experiment import Experiment, Outcome
from .lesson import as_logits

_MOST_SAMPLED_NEIGHBORS = 10


def student_logits(experiment: Experiment, student: Student, context: bool = True) -> Array:
    """For every node, from the saved weights on the runtime that will serve them."""
    graph, links = experiment.graph, NO_LINKS
    if student.network.pool and context:
        links = links_of_keys(
            graph.adjacency.indptr.astype(np.int64), node_keys(graph.ids)[graph.adjacency.indices]
        )
    return student.runtime.logits(graph.x, links)


def scores(experiment: Experiment, logits: Array, val_logits: Array) -> dict[str, Any]:
    """`logits` are for every node. Figures for nodes that the run does not have are None."""
    graph = experiment.graph
    sets = {"seen": experiment.seen, "unseen": experiment.unseen}
    val = summary(val_logits, graph.y[graph.val])
    return {
        "val_accuracy": val["accuracy"],
        "test_accuracy": accuracy(logits[graph.test], graph.y[graph.test])
        if len(graph.test)
        else None,
        "val": val,
        **{
            name: summary(logits[nodes], graph.y[nodes]) if len(nodes) else None
            for name, nodes in sets.items()
        },
    }


def teacher_scores(experiment: Experiment) -> dict[str, Any]:
    val_logits = as_logits(experiment.searched.probabilities[experiment.task.val])
    return scores(experiment, experiment.whole_graph_teacher_logits, val_logits)


def outcome_scores(experiment: Experiment, outcome: Outcome) -> dict[str, Any]:
    return scores(experiment, student_logits(experiment, outcome.student), outcome.val_logits)


def policy_scores(experiment: Experiment, outcome: Outcome) -> dict[str, Any]:
    """The share of nodes kept, and how the teacher's right and wrong labels fared."""
    graph, judged = experiment.graph, "test" if len(experiment.seen) else "validation"
    nodes = experiment.seen if len(experiment.seen) else graph.val
    observed = np.searchsorted(experiment.observed, nodes)
    right, kept = (
        experiment.final.probabilities[observed].argmax(axis=1) == graph.y[nodes],
        outcome.kept[observed],
    )
    return {
        "kept": float(outcome.kept.mean()),
        "right_kept": float(kept[right].mean()) if right.any() else None,
        "wrong_dropped": float(1 - kept[~right].mean()) if not right.all() else None,
        "judged_on": f"{len(nodes):,} seen {judged} nodes",
    }


def _curves(history: State) -> dict[str, Any]:
    return {"loss": history.losses, "validation": history.scores}


def real_rows(experiment: Experiment, student: Student) -> Sample:
    graph = experiment.graph
    nodes = np.random.default_rng(0).permutation(experiment.observed)[:SAMPLE_ROWS]
    if not student.network.pool:
        return Sample(sp.csr_array(graph.x[nodes]), None, nodes)
    keys, indptr = node_keys(graph.ids), graph.adjacency.indptr
    places = indptr[nodes, None] + np.arange(_MOST_SAMPLED_NEIGHBORS)
    present = places < indptr[nodes + 1, None]
    neighbors = np.full(places.shape, NO_NODE)
    neighbors[present] = keys[graph.adjacency.indices[places[present]]]
    return Sample(sp.csr_array(graph.x[nodes]), neighbors, nodes)


def latency(student: Student, sample: Sample) -> dict[str, float]:
    """Of `student.logits` on one dense row."""
    rows = min(256, 1 + 4_000_000 // student.num_features)
    inputs = [sample.take(row, 1).call_arguments(dense=True) for row in range(rows)]
    time_calls(student.logits, inputs, 0.01)
    return percentiles(time_calls(student.logits, inputs, 0.05))


def measurements(experiment: Experiment, outcome: Outcome, sample: Sample) -> dict[str, Any]:
    """The measured part of `report.json`."""
    graph, student, own = experiment.graph, outcome.student, experiment.teacher_logits is None
    teacher = teacher_scores(experiment)
    teacher["name"] = (
        " + ".join(dict.fromkeys(one.teacher.title for one in experiment.teaching.chosen))
        if own
        else "given logits"
    )
    teacher["models"] = len(experiment.final.members)
    teacher["curves"] = _curves(experiment.teaching.chosen[0].history) if own else None
    described = {
        "method": outcome.method,
        "layers": student.network.widths,
        "context": student.network.pool is not None,
        "design": asdict(outcome.design),
        "curves": _curves(outcome.history),
    }
    if student.network.pool:
        alone = student_logits(experiment, student, context=False)
        described["without_neighbors"] = scores(experiment, alone, alone[graph.val]) | {
            "val": None,
            "val_accuracy": None,
        }
    counts = {
        "nodes": graph.num_nodes,
        "edges": graph.adjacency.nnz // 2,
        "features": graph.x.shape[1],
    }
    counts |= {name: len(getattr(graph, name)) for name in ("train", "val", "test")}
    report = {
        "data": {
            "name": graph.name,
            **counts,
            "classes": graph.head.names,
            "notes": list(graph.notes),
        },
        "labels_used": "training and validation" if experiment.refits else "training",
        "val_nodes": "seen" if experiment.paper else "unseen",
        "selected_by": experiment.measure,
        "teacher": teacher,
        "student": outcome_scores(experiment, outcome) | described,
        "policy": policy_scores(experiment, outcome),
        "mlp": outcome_scores(experiment, experiment.mlp),
    }
    return report | {"latency": latency(student, sample)}
