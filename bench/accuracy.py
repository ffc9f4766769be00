"""`rkd bench accuracy`: the accuracy tables, resumable, with mean and deviation over seeds."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.data.splits import FOLDS
from rkd.distill.baselines import arriving_tests
from rkd.distill.mixture import Mixture
from rkd.distill.objective import Trial
from rkd.distill.pipeline import Taught, courses, learn, teach
from rkd.distill.plan import plan_for
from rkd.distill.student import choose_student
from rkd.report.scores import node_sets
from rkd.student.network import Network
from rkd.teachers.loop import Session
from rkd.training.settings import Settings, check_choice
from rkd.training.workers import device_for

from .accuracy_variants import ABLATIONS, VARIANTS, graph_for
from .tables import Results, format_table, mean_and_deviation

_NODES = "seen", "unseen"
_PARTS = {
    "refinement": ("refined", "unrefined"),
    "the policy": ("policy", "refined"),
    "the policy, without refinement": ("policy-unrefined", "unrefined"),
    "the student's state in the policy": ("policy", "policy-iso"),
    "the policy, over its actions shuffled": ("policy", "policy-rand"),
}
"""Each part is credited with the first student's lead over the second."""


def _figures(graph: Graph, logits: Array) -> dict[str, Any]:
    """`logits` are for `graph.test`."""
    measure = "roc_auc" if graph.head.measure(graph.y[graph.val]) == "roc_auc" else "accuracy"
    figures: dict[str, Any] = {"measure": measure}
    for name, nodes in node_sets(graph).items():
        if name in _NODES:
            rows = np.isin(graph.test, nodes)
            figures[name] = graph.head.score(measure, logits[rows], graph.y[graph.test[rows]])
    return figures


def _student_figures(graph: Graph, network: Network, trial: Trial) -> dict[str, Any]:
    neighbors = graph.neighbors(graph.test) if network.pool else None
    logits = network.activations(graph.x[graph.test], neighbors)[-1]
    figures = _figures(graph, logits)
    if (unseen := np.isin(graph.test, graph.hidden)).any():
        figures["confidence"] = float(graph.head.activate(logits[unseen]).max(axis=1).mean())
    return figures | {"kept": float(trial.objective.method.kept().mean())}


def _student(
    name: str, taught: Taught, settings: Settings, session: Session
) -> tuple[Network, Trial]:
    if name in ABLATIONS:
        method, refines = ABLATIONS[name]
        taught = replace(taught, plan=replace(taught.plan, refines=refines))
        first, course = courses(taught, replace(settings, method=method), session)
        course = course.after(choose_student(first, taught.observed, taught.plan, session, None))
        rows = np.arange(len(course.examples))
        trial = course.train(taught.plan.students[-1], rows, session, "final student")
        return trial.model.network(Mixture.even(1, course.examples.head)), trial
    context = name == "context"
    settings = replace(settings, student="context") if context else replace(settings, method=name)
    taught = replace(taught, plan=plan_for(taught.observed, settings))
    student = learn(taught, settings, session).student
    return student.network, student.saved


def _garbled_logits(graph: Graph, share: float, session: Session) -> Array:
    taught = teach(graph, Settings(recipe="paper"), session)
    logits, rng = taught.teachers.final.answer(taught.examples), np.random.default_rng(session.seed)
    garbled = rng.random(len(logits)) < share
    logits[garbled] = rng.permuted(logits[garbled], axis=1)
    return logits


def measure(
    data: str, name: str, seed: int, label_column: str, students: Sequence[str], results: Results
) -> None:
    """Train one set of teachers, and from them each of `students` that `results` lacks."""
    variant, key = VARIANTS[name], (Path(data).name, name, seed)
    if all(results.get(*key, model) for model in ("teacher", *students)):
        return
    print(f"{key[0]}, {name}, seed {seed}", file=sys.stderr, flush=True)
    settings = Settings(seed=seed, fold=seed % FOLDS, label_column=label_column, **variant.settings)
    graph, session = graph_for(data, settings, variant), Session(seed, device_for(settings.device))
    given = _garbled_logits(graph, variant.garbled, session) if variant.garbled else None
    taught = teach(graph, settings, session, given)
    answers = taught.teachers.final.answer(arriving_tests(taught, taught.source))
    results.put(_figures(graph, answers), *key, "teacher")
    for model in students:
        if not results.get(*key, model):
            student = _student(model, taught, settings, session)
            results.put(_student_figures(graph, *student), *key, model)


def _cells(found: list[dict[str, Any]]) -> list[str]:
    """One model's figures over seeds."""
    names = *_NODES, "confidence", "kept"
    return [mean_and_deviation([one[name] for one in found if name in one]) for name in names]


def paired_interval(gains: Sequence[float]) -> str:
    """The mean in points, and the half-width of its 95% interval by Student's t."""
    if len(gains) < 2:
        return f"{100 * gains[0]:+.1f}" if gains else ""
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{100 * np.mean(gains):+.1f} ± {100 * half:.1f}"


def _credits(results: Results, variant: str, runs: list[tuple[str, int]]) -> list[list[str]]:
    rows = []
    for part, models in _PARTS.items():
        pairs = [[results.get(data, variant, seed, one) for one in models] for data, seed in runs]
        if pairs := [pair for pair in pairs if all(pair)]:
            gains = ([a[nodes] - b[nodes] for a, b in pairs if nodes in a] for nodes in _NODES)
            rows.append([variant, part, str(len(pairs)), *map(paired_interval, gains)])
    return rows


def accuracy_tables(
    datasets: Sequence[str],
    variants: Sequence[str],
    seeds: int,
    folder: Path,
    label_column: str,
    only: Sequence[str] = (),
) -> str:
    """Seed n hides fold n, so five seeds test every test node once as unseen."""
    results, rows, credits = Results(folder), [], []
    for name in variants:
        check_choice("variant", name, VARIANTS)
    for name in variants:
        students = [one for one in VARIANTS[name].students if one in only or not only]
        for data in datasets:
            for seed in range(seeds):
                measure(data, name, seed, label_column, students, results)
            for model in ("teacher", *students):
                found = [results.get(Path(data).name, name, seed, model) for seed in range(seeds)]
                rows.append([Path(data).name, name, model, *_cells(found)])
        runs = [(Path(data).name, seed) for data in datasets for seed in range(seeds)]
        credits += _credits(results, name, runs)
    tables = [format_table(["graph", "variant", "model", *_NODES, "confidence", "kept"], rows)]
    if credits:
        header = ["variant", "part", "runs", "gain, seen", "gain, unseen"]
        tables.append(format_table(header, credits))
    return "\n\n".join(tables)
