"""Bringing a student's store or memory up to date, with no training."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable, write_json
from rkd.data.graph import Graph
from rkd.data.load import load_graph_like, source_of
from rkd.data.options import DataOptions
from rkd.data.tables.edges import trained_options
from rkd.predict.events import Events
from rkd.predict.inputs import Reader
from rkd.runtime.example_rows import SAMPLE_FILE, Sample, sample_of_graph, saved_sample
from rkd.runtime.history import remember
from rkd.runtime.memory_state import MEMORY_FILES, MemoryState
from rkd.runtime.student import Student
from rkd.student.network import Network
from rkd.student.node_store import NodeStore

from .context.entities import Entities
from .refresh_checks import check_events, check_loses_little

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


class _Refreshed(NamedTuple):
    student: Student
    sample: Sample | None
    summary: dict[str, Any]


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
    check_replaceable(out, overwrite, "run", RUN_MARKER)
    if student.memory:
        done = _with_memory(student, run, Path(data), options, allow_loss, add)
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


def _with_store(student: Student, data: Any, options: DataOptions, allow_loss: bool) -> _Refreshed:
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
    return _Refreshed(refreshed, sample, summary)


def _with_memory(
    student: Student, run: Path, data: Path, options: DataOptions, allow_loss: bool, add: bool
) -> _Refreshed:
    old, network = student.memory, student.network
    assert old is not None
    events = Events(Reader(network, data, options=options, labels=True))
    if not (events.rows or add):
        raise RkdError(f"{data} has no rows.")
    if not allow_loss:
        check_events(events, old, add)
    events.identify()
    memory = old if add else MemoryState(old.recall)
    before, last = memory.counts, old.last_event
    remember(
        memory, events.entries, network.head, events.y, None if events.assumed else events.known_at
    )
    grown = {name: count - before[name] for name, count in memory.counts.items()}
    notes = events.strange_notes()
    if repeats := events.rows - grown["events"]:
        notes.append(f"{repeats:,} rows had been seen before, and count once.")
    if waiting := memory.counts["waiting"]:
        notes.append(f"{waiting:,} labels become known after the last row, and wait for that time.")
    if memory.last_event < last:
        notes.append(f"The old memory had later rows, until {old.written(last)}. They are gone.")
    summary = {
        "entries": memory.counts["values"],
        "nodes": grown["events"],
        "labels": grown["labels"],
        "clock": None if memory.clock is None else memory.written(memory.clock),
        "notes": notes,
    }
    refreshed = Student(network, student.profile, weights_of=student, memory=memory)
    return _Refreshed(refreshed, saved_sample(run, network), summary)
