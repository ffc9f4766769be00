"""Bringing a student's store or memory up to date, with no training."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable, write_json
from rkd.data.graph import Graph
from rkd.data.load import load_graph_like, source_of
from rkd.data.options import DataOptions
from rkd.data.tables.edges import trained_options
from rkd.data.tables.remote import located
from rkd.runtime.example_rows import SAMPLE_FILE, sample_of_graph
from rkd.runtime.memory_state import MEMORY_FILES
from rkd.runtime.student import Student
from rkd.student.network import Network
from rkd.student.node_store import NodeStore

from .context.entities import Entities
from .refresh_checks import check_loses_little
from .refresh_memory import Refreshed, with_memory

RUN_MARKER = "student/student.json"
RUN_FILES = (
    *(f"student/{name}" for name in MEMORY_FILES),
    *("report.json", "report.html", "refresh.json", "threshold.json"),
    *(f"{kind}/{kind}.{form}" for kind in ("teacher", "trees") for form in ("json", "safetensors")),
)
"""What only some runs have. Left from a run that is replaced, they would describe that one."""
_ROUNDS = 2
"""How often new nodes, which may be each other's neighbours, hear one another's answers."""


def with_store_of(network: Network, graph: Graph) -> Network:
    """With a store of every node of `graph`, which knows its training and validation labels."""
    pool, head = network.pool, network.head
    assert pool is not None
    labelled = np.r_[graph.train, graph.val]
    graph = replace(graph, y=head.only(graph.y, labelled))
    if pool.encoder:
        entities = Entities(graph, pool.encoder.code, network.scaling)
        return network.with_store(entities.store(pool.encoder), entities.ledger())
    # These vectors are teachers' answers, which the student's own cannot improve on.
    found, vectors = pool.store.lookup(graph.keys)
    vectors[labelled], found[labelled] = head.targets(graph.y[labelled]), True
    new = np.flatnonzero(~found)
    network = network.with_store(NodeStore.of(graph.keys[found], vectors[found]))
    for _ in range(_ROUNDS if len(new) else 0):
        vectors[new] = head.activate(
            Student(network).logits_with(graph.x[new], graph.neighbors(new))
        )
        network = network.with_store(NodeStore.of(graph.keys, vectors))
    return network


def refresh(
    run: Path,
    data: Any,
    out: Path,
    options: DataOptions,
    overwrite: bool,
    allow_loss: bool,
    add: bool = False,
) -> dict[str, Any]:
    """Write the refreshed run, and return what `refresh.json` says of it."""
    started, student = time.monotonic(), Student.load(run)
    if not (student.memory or student.network.pool):
        raise RkdError(f"{run} is a plain student, which stores no nodes. Distil it again instead.")
    if add and not student.memory:
        raise RkdError(f"--add is for a student with a memory. Give {run} all its rows instead.")
    if (options.events or options.lookup) and not student.memory:
        raise RkdError("--events and --lookup are for a student that was distilled with them.")
    if data is None and not (options.events or options.lookup):
        raise RkdError("Give the rows in --data; or for other tables, --events or --lookup.")
    check_replaceable(out, overwrite, "run", RUN_MARKER)
    if student.memory:
        done = with_memory(student, run, data and located(data), options, allow_loss, add)
    else:
        done = _with_store(student, data, options, allow_loss)
    summary = {"source": source_of(data), **done.summary}
    with atomic_folder(out, ours=(*RUN_FILES, SAMPLE_FILE)) as partial:
        done.student.save(partial / "student")
        if done.sample is not None:
            done.sample.save(partial)
        summary["seconds"] = round(time.monotonic() - started, 1)
        write_json(partial / "refresh.json", summary)
    return summary


def _with_store(student: Student, data: Any, options: DataOptions, allow_loss: bool) -> Refreshed:
    graph = load_graph_like(data, student.network, 0, options)
    # Nothing is judged after a refresh, so a test row's label is stored like any other.
    graph = replace(graph, train=np.union1d(graph.train, graph.test), test=graph.test[:0])
    refreshed = Student(with_store_of(student.network, graph), student.profile)
    old, new = student.network.pool, refreshed.network.pool
    assert old is not None and new is not None
    if not allow_loss:
        check_loses_little(graph, trained_options(options, student.network).label_column, old, new)
    summary = {
        "entries": len(new.store.merged().keys),
        "nodes": graph.num_nodes,
        "labels": len(graph.train) + len(graph.val),
        "notes": list(graph.notes),
    }
    sample = sample_of_graph(graph, refreshed.network, np.arange(graph.num_nodes))
    return Refreshed(refreshed, sample, summary)
