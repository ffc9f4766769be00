"""One `rkd distill`: from data to a run folder."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable, write_json
from rkd.data.from_arrays import to_numpy
from rkd.data.graph import Graph
from rkd.data.load import load_graph, source_of
from rkd.data.tables.folder import Columns
from rkd.report.machine import describe_machine
from rkd.report.page import render_page
from rkd.report.verdict import verdict
from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student
from rkd.student import saved_format
from rkd.teachers import catalog
from rkd.teachers.loop import workers
from rkd.training import saved_encoders
from rkd.training.pretraining import encoder_folder
from rkd.training.settings import Settings, check_choice
from rkd.training.workers import device_for, fingerprint, open_session

from . import evaluation, recipes
from .experiment import Experiment

_MARKER = "student/student.json"


def run(
    data: Any,
    out: Path | None,
    settings: Settings,
    teacher_logits: Any,
    overwrite: bool,
    progress: bool,
) -> Student:
    started = time.monotonic()
    check_choice("teacher", settings.teacher, ("auto", *catalog.NAMES))
    check_choice("method", settings.method, recipes.METHODS)
    device_for(settings.device)
    if settings.method == "mlp" and settings.student == "context":
        raise RkdError("A context student needs a teacher; --method mlp has none.")
    if teacher_logits is not None:
        if settings.setting == "inductive" or settings.init:
            raise RkdError(
                "Your teacher is trained already, so it takes no init and no inductive setting."
            )
        settings = replace(settings, setting="transductive")
    if (saved := encoder_folder(settings)) and not settings.setting:
        settings = replace(settings, setting="transductive")  # it may have seen every node
    if out:
        check_replaceable(out, overwrite, "run", _MARKER)
    graph = load_graph(data, settings.seed, Columns.of(settings), settings.hidden_fold)
    logits = None if teacher_logits is None else _checked_logits(teacher_logits, graph)
    inputs = [graph.x, graph.adjacency, graph.y, graph.train, graph.val, graph.test]
    inputs += [] if logits is None else [logits]
    if saved and Path(saved).is_dir():
        inputs += saved_format.read(Path(saved), "encoder")[1].values()
    with open_session(settings, out, fingerprint(settings, *inputs), progress) as session:
        experiment = Experiment(graph, settings, session, logits)
        outcome = experiment.distil(settings.method, settings.student == "context")
        student, sample = outcome.student, evaluation.real_rows(experiment, outcome.student)
        report = evaluation.measurements(experiment, outcome, sample) | describe_machine()
        report["data"]["source"] = source_of(data)
        report |= {
            "settings": asdict(settings),
            "device": session.device.type,
            "seconds": round(time.monotonic() - started, 1),
        }
        student.report = report | {"verdict": verdict(report)}
        if out and workers()[0] == 0:
            check_replaceable(out, overwrite, "run", _MARKER)
            with atomic_folder(out) as partial:
                _write(partial, experiment, student, sample, student.report)
    return student


def _checked_logits(given: Any, graph: Graph) -> Array:
    logits = np.asarray(to_numpy(given), np.float32)
    if logits.shape != (expected := (graph.num_nodes, graph.head.width)):
        raise RkdError(
            f"teacher_logits has shape {list(logits.shape)}; this graph needs "
            f"{list(expected)}, a column for each class that has a label."
        )
    if not np.isfinite(logits).all():
        raise RkdError("teacher_logits holds NaN or infinity.")
    return logits


def _write(
    folder: Path, experiment: Experiment, student: Student, sample: Sample, report: dict[str, Any]
) -> None:
    student.save(folder / "student")
    tensors, members = {"logits": experiment.whole_graph_teacher_logits}, []
    for number, member in enumerate(experiment.final.members):
        description, weights = saved_encoders.described(member.model, f"{number}.")
        members.append(description | {"temperature": member.temperature, "weight": member.weight})
        tensors |= weights
    tensors |= saved_format.scaling_tensors(experiment.scaling)
    saved_format.write(
        folder / "teacher", "teacher", {"classes": student.classes, "members": members}, tensors
    )
    sample.save(folder)
    write_json(folder / "report.json", report)
    (folder / "report.html").write_text(render_page(report), encoding="utf-8")
