"""`rkd bench accuracy`: the accuracy tables, resumable, with mean and deviation over seeds."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.data.graph import Graph
from rkd.data.load import load_graph
from rkd.data.splits import FOLDS, SPLITS, few_label_masks, rank_in_class
from rkd.data.tables.folder import Columns
from rkd.distill import evaluation
from rkd.distill.experiment import Experiment
from rkd.teachers.catalog import FULL_BATCH
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session
from rkd.teachers.pretrain.registry import INITIALISERS
from rkd.training.settings import Settings, check_choice
from rkd.training.workers import device_for

from .tables import Results, format_table, mean_and_deviation


@dataclass(frozen=True)
class Variant:
    """Students that share a teacher. A student is a method, or `context` for rkd with context."""

    settings: dict[str, Any]
    students: tuple[str, ...]
    labels_per_class: int | None = None


_SHARES = "kept", "right_kept", "wrong_dropped"
_PAPER = {"recipe": "paper", "setting": "inductive"}
_BASELINES = "mlp", "glnn", "entropy", "cluster", "reweight", "rkd-iso", "rkd-rand", "rkd"
VARIANTS = {
    "default": Variant({}, ("mlp", "glnn", "rkd", "context")),
    "no-refit": Variant({"refit": False}, ("glnn", "rkd")),
    "default-gcn": Variant({"teacher": "gcn"}, ("glnn", "rkd")),
    "baselines": Variant({"recipe": "paper"}, _BASELINES),
    **{
        f"paper-{name}": Variant(_PAPER | {"teacher": name}, ("glnn", "rkd")) for name in FULL_BATCH
    },
    **{
        f"{name or 'none'}-{labels}": Variant({"init": name, "refit": False}, ("rkd",), labels)
        for name in (None, *INITIALISERS)
        for labels in (20, 5)
    },
}

_encoders: dict[tuple[str, str, int], Encoder | None] = {}
"""Pretraining sees no labels, so variants that differ in labels alone share it."""


def _graph(data: str, seed: int, label_column: str, labels_per_class: int | None) -> Graph:
    """Tables get 20 training and 30 validation nodes a class, like the named graphs."""
    graph = load_graph(data, seed, Columns(label=label_column))
    if graph.encoding:
        masks = few_label_masks(graph.y, seed)
        graph = replace(graph, **{split: np.flatnonzero(masks[split]) for split in SPLITS})  # type: ignore[arg-type]
    if labels_per_class:
        graph = replace(
            graph,
            train=graph.train[rank_in_class(graph.y, graph.train, seed)[0] < labels_per_class],
        )
    return graph


def _figures(experiment: Experiment, scores: dict[str, Any]) -> dict[str, Any]:
    measure = "roc_auc" if experiment.measure == "roc_auc" else "accuracy"
    return {nodes: scores[nodes][measure] for nodes in ("seen", "unseen") if scores[nodes]} | {
        "measure": measure
    }


def _measure(
    data: str, name: str, seed: int, label_column: str, students: Sequence[str], results: Results
) -> None:
    variant, key = VARIANTS[name], (Path(data).name, name, seed)
    if not (
        missing := [student for student in ("teacher", *students) if not results.get(*key, student)]
    ):
        return
    print(f"{key[0]}, {name}, seed {seed}", file=sys.stderr, flush=True)
    settings = Settings(seed=seed, fold=seed % FOLDS, **variant.settings)
    graph = _graph(data, seed, label_column, variant.labels_per_class)
    experiment = Experiment(graph, settings, Session(seed, device_for(settings.device)))
    if settings.init:
        if (pretrained := (data, settings.init, seed)) not in _encoders:
            _encoders[pretrained] = experiment.encoder
        experiment.encoder = _encoders[pretrained]
    for student in missing:
        if student == "teacher":
            figures = _figures(experiment, evaluation.teacher_scores(experiment))
        else:
            outcome = experiment.distil(
                "rkd" if student == "context" else student, student == "context"
            )
            figures = _figures(experiment, evaluation.outcome_scores(experiment, outcome))
            if student != "mlp":
                figures["policy"] = evaluation.policy_scores(experiment, outcome)
            if student == "context":
                alone = evaluation.student_logits(experiment, outcome.student, context=False)
                results.put(
                    _figures(experiment, evaluation.scores(experiment, alone, outcome.val_logits)),
                    *key,
                    "context-alone",
                )
        results.put(figures, *key, student)


def _cells(found: list[dict[str, Any]]) -> list[str]:
    """One model's figures over seeds."""
    scores = ([one[nodes] for one in found if nodes in one] for nodes in ("seen", "unseen"))
    policies = [one["policy"] for one in found if "policy" in one]
    shares = ([p[share] for p in policies if p[share] is not None] for share in _SHARES)
    return [*map(mean_and_deviation, scores), *(f"{np.mean(s):.0%}" if s else "" for s in shares)]


def accuracy_tables(
    datasets: Sequence[str],
    variants: Sequence[str],
    seeds: int,
    folder: Path,
    label_column: str,
    only: Sequence[str] = (),
) -> str:
    """Seed n hides fold n, so five seeds test every test node once as unseen."""
    results, rows = Results(folder), []
    for name in variants:
        check_choice("variant", name, VARIANTS)
    for data in datasets:
        for name in variants:
            students = [
                student for student in VARIANTS[name].students if student in only or not only
            ]
            for seed in range(seeds):
                _measure(data, name, seed, label_column, students, results)
            after = ["context-alone"] * ("context" in students)
            for student in ("teacher", *students, *after):
                found = [results.get(Path(data).name, name, seed, student) for seed in range(seeds)]
                rows.append([Path(data).name, name, student, *_cells(found)])
    return format_table(["graph", "variant", "model", "seen", "unseen", *_SHARES], rows)
