"""One `rkd distill`: from data to a run folder."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable
from rkd.base.progress import Progress
from rkd.data.from_arrays import to_numpy
from rkd.data.graph import Graph
from rkd.data.load import load_graph, source_of
from rkd.report.assess import assess, completed
from rkd.report.page import write_report
from rkd.report.run_stakes import RunStakes
from rkd.runtime.example_rows import sample_of_graph
from rkd.runtime.student import Student
from rkd.student import saved_format
from rkd.teachers import catalog
from rkd.teachers.collective import workers
from rkd.teachers.loop import Session
from rkd.teachers.progress import RunProgress
from rkd.training.pretraining import encoder_folder
from rkd.training.saved_trees import TreeAnswers
from rkd.training.settings import Settings, check_choice
from rkd.training.thread_pools import sharing_cores
from rkd.training.trained import Trained
from rkd.training.workers import device_for, fingerprint, open_session

from .comparison import compared
from .context.memory_choice import replayed_once
from .methods import METHODS
from .pipeline import Fitted, fit_graph
from .refresh import RUN_FILES, RUN_MARKER, with_store_of

_READING = 0.5
"""Of the time that a replay takes."""


@sharing_cores()
def run(
    data: Any,
    out: Path | None,
    settings: Settings,
    teacher_logits: Any,
    overwrite: bool,
    progress: bool,
) -> Student:
    """Fit a student, compare it with its rivals on the test nodes, and write the run."""
    started = time.monotonic()
    settings = _checked(settings, given_teacher=teacher_logits is not None)
    if out:
        check_replaceable(out, overwrite, "run", RUN_MARKER)
    graph = _loaded(data, settings, progress, tested=True)
    with _fitted(graph, settings, teacher_logits, out, progress) as (fitted, session):
        trained = compared(fitted, graph, settings, session)
        device = session.device.type
        student = assess(
            graph, settings, trained, started=started, device=device, source=source_of(data)
        )
        student = _knowing_every_node(student, graph, trained.refitted)
        if out and workers()[0] == 0:
            check_replaceable(out, overwrite, "run", RUN_MARKER)
            with atomic_folder(out, ours=RUN_FILES) as partial:
                _write(partial, graph, trained, student)
    return student


@sharing_cores()
def fit_only(data: Any, settings: Settings, teacher_logits: Any, progress: bool) -> Student:
    """The student alone. No node is hidden, nothing is measured, and nothing is written."""
    settings = _checked(settings, given_teacher=teacher_logits is not None)
    graph = _loaded(data, settings, progress, tested=False)
    with _fitted(graph, settings, teacher_logits, None, progress) as (fitted, _):
        own, examples = fitted.student, fitted.taught.examples
        student = completed(
            graph, settings, own.network, examples.nodes[examples.val], own.val_logits
        )
        return _knowing_every_node(student, graph, fitted.taught.plan.refits)


def _loaded(data: Any, settings: Settings, progress: bool, tested: bool) -> Graph:
    """A large table is read and replayed here, under one progress bar."""
    bar = RunProgress(progress and int(os.environ.get("RANK", 0)) == 0)
    with ExitStack() as stack:
        begin = cache(lambda: stack.enter_context(bar.stage("reading and replaying")))

        def show(done: float) -> None:
            begin()
            bar.reach(done)

        reading, replaying = Progress(show).parts(_READING, bool(settings.link))
        graph = load_graph(
            data, settings, settings.seed, settings.hidden_fold, tested=tested, sampling=reading
        )
        graph.check_trainable()
        RunStakes.of(graph, settings, graph.head)  # refuses an aim or a column before any training
        return replayed_once(graph, settings, replaying) if graph.large else graph


@contextmanager
def _fitted(
    graph: Graph, settings: Settings, teacher_logits: Any, out: Path | None, progress: bool
) -> Iterator[tuple[Fitted, Session]]:
    """Checkpoints lie beside `out` until the block has succeeded."""
    if settings.context and not graph.links and not graph.adjacency.nnz:
        raise RkdError(
            f"{graph.name} has no edges, so a context student would hear nothing. Give an edge "
            "table or --link, or leave out --student context."
        )
    logits = None if teacher_logits is None else _checked_logits(teacher_logits, graph)
    key = fingerprint(settings, *_inputs(graph, settings, logits))
    with open_session(settings, out, key, progress) as session:
        if session.progress:
            print(*graph.summary, *graph.notes, sep="\n", file=sys.stderr)
        yield fit_graph(graph, settings, session, logits), session


def _knowing_every_node(student: Student, graph: Graph, refitted: bool) -> Student:
    """The figures are taken, so the store may now have the hidden nodes, without their labels."""
    if student.network.pool is None:
        return student
    graph = graph if refitted else replace(graph, val=graph.val[:0])
    complete = Student(with_store_of(student.network, graph), student.profile)
    complete.report = student.report
    return complete


def _checked(settings: Settings, given_teacher: bool) -> Settings:
    """Refuse what cannot run, and hide no node from a model that may have seen it already."""
    check_choice("teacher", settings.teacher, ("auto", *catalog.NAMES))
    catalog.check_installed(settings.teacher)
    check_choice("method", settings.method, METHODS)
    device_for(settings.device)
    if settings.method == "mlp" and settings.context:
        raise RkdError("A context student needs a teacher; --method mlp has none.")
    if given_teacher and (settings.setting == "inductive" or settings.init):
        raise RkdError(
            "Your teacher is trained already, so it takes no init and no inductive setting."
        )
    if (given_teacher or encoder_folder(settings)) and not settings.setting:
        return replace(settings, setting="transductive")
    return settings


def _checked_logits(given: Any, graph: Graph) -> Array:
    logits = np.asarray(to_numpy(given), np.float32)
    if logits.shape != (expected := (graph.num_nodes, graph.head.width)):
        raise RkdError(
            f"teacher_logits has shape {list(logits.shape)}; this graph needs "
            f"{list(expected)}, a row for each node and a column for each output."
        )
    if not np.isfinite(logits).all():
        raise RkdError("teacher_logits holds NaN or infinity.")
    return logits


def _inputs(graph: Graph, settings: Settings, logits: Array | None) -> list[Matrix]:
    """Every array that the result depends on."""
    inputs = [graph.x, graph.y, graph.train, graph.val, graph.test, graph.times, logits]
    inputs += [graph.weights, graph.known_at]
    inputs += [graph.large and np.frombuffer(graph.large.sha256.encode(), np.uint8)]
    inputs += [edges.matrix for edges in graph.edges] + [link.values for link in graph.links]
    inputs += [array for rows in graph.events for array in (rows.x, rows.links, rows.times)]
    inputs += [array for rows in graph.lookups for array in (rows.x, rows.keys)]
    if (saved := encoder_folder(settings)) and Path(saved).is_dir():
        inputs += saved_format.read(Path(saved), "encoder")[1].values()
    return [array for array in inputs if array is not None]


def _write(folder: Path, graph: Graph, trained: Trained, student: Student) -> None:
    student.save(folder / "student")
    saved_format.write(folder / "teacher", "teacher", *trained.saved_teacher)
    observed = np.setdiff1d(np.arange(graph.num_nodes), graph.hidden)
    sample_of_graph(graph, student.network, observed).save(folder)
    if isinstance(trees := trained.baselines.get("trees"), TreeAnswers):
        trees.trees.save(folder)
    write_report(folder, student.report or {})
