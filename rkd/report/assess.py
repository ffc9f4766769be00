"""The end of a run: give the trained network its threshold and profile, and report on it."""

import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rkd.base.addresses import without_secrets
from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student.head import Head
from rkd.student.network import Network
from rkd.training.history import remembering
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from . import scores
from .chance import beats_chance
from .dates import mixed_dates
from .figures import Figures, deciding_measure, per_class
from .fingerprint import data_hash
from .importance import importance
from .latency import latency
from .leaks import leaks
from .machine import describe_machine
from .named_stakes import NamedStakes
from .operating import operating_point, residuals
from .profile import profile_of
from .remembered import remembered
from .replay import Replayed
from .run_stakes import RunStakes
from .telltales import telltales
from .threshold import with_threshold
from .timeline import dates_of, timeline
from .verdict import verdict


def completed(
    graph: Graph, settings: Settings, network: Network, val: Array, val_logits: Array
) -> Student:
    """With a threshold fitted on the held-out logits of the nodes `val`, and with a profile."""
    stakes = RunStakes.of(graph, settings, network.head)
    head = with_threshold(stakes.head, stakes.aim, val_logits, graph.y[val], stakes.on(val))
    network = replace(network, head=head)
    memory = remembering(graph, network.recall) if network.recall else None
    named = NamedStakes(settings.weight_column, settings.loss_column, settings.review_cost)
    return Student(network, named.kept_in(profile_of(graph, network, val_logits)), memory=memory)


def assess(
    graph: Graph,
    settings: Settings,
    trained: Trained,
    *,
    started: float,
    device: str,
    source: str | None,
) -> Student:
    """The student to save, with its `report`. `started` is by `time.monotonic`."""
    student = completed(graph, settings, trained.network, trained.val, trained.val_logits)
    trained, head = replace(trained, network=student.network), student.head
    stakes = RunStakes.of(graph, settings, head)
    # The student is now complete. Only from here on are test labels read.
    report = {
        "data": _data(graph) | {"source": source},
        "labels_used": "training and validation" if trained.refitted else "training",
        "val_nodes": "seen",
        "selected_by": head.measure(graph.y[graph.val]),
        **_measurements(replace(graph, val=trained.val), trained, student, stakes),
        "policy": scores.policy_scores(graph, trained),
        "leaks": leaks(joined := graph.with_lookups()),
        "telltales": telltales(joined),
        "latency": latency(graph, student, trained),
        **describe_machine(),
        "settings": _settings(settings),
        "device": device,
        "seconds": round(time.monotonic() - started, 1),
    }
    student.report = report | {"verdict": verdict(report)}
    return student


def _settings(settings: Settings) -> dict[str, Any]:
    events, lookup = (
        tuple(map(without_secrets, one)) for one in (settings.events, settings.lookup)
    )
    student = "context" if settings.context else "mlp"
    return asdict(settings) | {"student": student, "events": events, "lookup": lookup}


def _data(graph: Graph) -> dict[str, Any]:
    return {
        "name": graph.name,
        "task": graph.head.task,
        "nodes": graph.num_nodes,
        "edges": graph.adjacency.nnz // 2,
        "links": [link.name for link in graph.links],
        "copies": graph.num_copies,
        "sha256": data_hash(graph),
        "dates": dates_of(graph),
        "mixed_dates": mixed_dates(graph),
        "features": graph.x.shape[1],
        **{name: len(getattr(graph, name)) for name in ("train", "val", "test")},
        "classes": graph.head.names,
        "summary": list(graph.summary),
        "notes": list(graph.notes),
    }


def _figures(
    graph: Graph, trained: Trained, models: dict[str, tuple[Head, Answers]], stakes: RunStakes
) -> dict[str, dict[str, Figures]]:
    """By model and set of nodes."""
    figures = {
        model: scores.model_figures(graph, answers, head, stakes)
        for model, (head, answers) in models.items()
    }
    if trained.network.pool:
        alone = scores.student_answers(graph, trained, scores.hears_nothing)
        figures["without_neighbors"] = scores.model_figures(
            graph, alone, trained.network.head, stakes
        )
        del figures["without_neighbors"]["val"]
    return figures


def _rivals(graph: Graph, trained: Trained, stakes: RunStakes) -> dict[str, tuple[Head, Answers]]:
    """Each gets a threshold of its own, for the same aim and on the same held-out nodes."""
    y, held_out = graph.y[graph.val], stakes.on(graph.val)
    return {
        model: (with_threshold(stakes.head, stakes.aim, answers.val, y, held_out), answers)
        for model, answers in ({"teacher": trained.teacher} | trained.baselines).items()
    }


def _by_group(
    graph: Graph, name: str, models: dict[str, tuple[Head, Answers]], stakes: RunStakes
) -> dict[str, Any] | None:
    """For the student and the trees, on the set of nodes of this `name`."""
    nodes = scores.node_sets(graph)[name]

    def on(head: Head, logits: Array, rows: Array) -> Figures:
        own = nodes[rows]
        return scores.figures_on(graph, own, head, logits[rows], stakes.whole.of(own))

    measured = {
        model: partial(on, head, scores.logits_on(graph, answers, name))
        for model, (head, answers) in models.items()
        if model in ("student", "trees")
    }
    return stakes.groups.of(nodes).scores(measured) if stakes.groups else None


def _measurements(
    graph: Graph, trained: Trained, student: Student, stakes: RunStakes
) -> dict[str, Any]:
    network, head = student.network, student.head
    replayed = Replayed.of(graph, student) if network.recall else None
    hears: scores.Hears = graph.neighbors if network.pool else scores.hears_nothing
    hears = replayed.live if replayed else hears
    answers = scores.student_answers(graph, trained, hears)
    answered = {"student": (head, answers)} | _rivals(graph, trained, stakes)
    figures, aim = _figures(graph, trained, answered, stakes), stakes.aim
    name, nodes = next(iter(scores.node_sets(graph).items()))
    logits, y = scores.logits_on(graph, answers, name), graph.y[nodes]
    periods, judged = scores.periods_of(graph, nodes), stakes.on(nodes)
    rivals = {model: sets[name] for model, sets in figures.items() if name in sets}
    own = rivals.pop("student")
    if trained.method == "mlp":  # it is its own rival, and could only tie
        rivals.pop("mlp", None)
    measure = deciding_measure(head, own, stakes.labels, aim is not None)
    models = {model: scores.described(sets) for model, sets in figures.items()}
    models["teacher"] |= {"name": trained.teacher_name, "curves": None}
    models["student"] |= {
        "method": trained.method,
        "layers": network.widths,
        "context": bool(network.pool or network.recall),
        "curves": None,
    }
    if network.pool:
        models["student"]["without_neighbors"] = models.pop("without_neighbors")
    for model, (its, _) in answered.items():
        models[model]["threshold"] = its.threshold
    for model, details in trained.details.items():
        models[model] |= details
    shown = {"student": logits}
    if trees := trained.baselines.get("trees"):
        shown["trees"] = scores.logits_on(graph, trees, name)
    replay = None
    if replayed and name != "val":
        fed = replayed.logits_by_feeding(nodes)
        replay, shown["never"] = replayed.described(nodes, own, fed), fed["never"]
    gain = None
    if {"trees", "trees_with_context"} <= rivals.keys():
        gain = rivals["trees_with_context"].against(rivals["trees"])[measure]
    return dict.fromkeys(("mlp", "trees", "trees_with_context")) | {
        **models,
        "judged_on": name,
        "measure": measure,
        "resampled_periods": periods and periods.count,
        "beats_chance": beats_chance(head, logits, y, own, judged),
        "comparisons": {model: own.against(rival) for model, rival in rivals.items()},
        "context_gain": gain,
        "operating_point": operating_point(head, aim, logits, y, periods, judged),
        "per_class": per_class(head, logits, y, periods, judged) if head.names else None,
        "residuals": None
        if head.names
        else residuals(head.decide(head.transform(logits)), y, judged),
        "importance": importance(graph, student, nodes, hears),
        "groups": _by_group(graph, name, answered, stakes),
        "timeline": timeline(graph, nodes, head, shown),
        "replay": replay,
        "memory": remembered(student),
    }
