"""What a context student with a very large node store costs to load and to add to."""

from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.report.timing import time_calls
from rkd.runtime.student import Student
from rkd.student.head import Classes
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features, Linear, Pool

from ..tables import format_table
from .workbench import Workbench, timed_process

_SIZES, _WIDTH, _HIDDEN, _NEIGHBORS = (100_000, 10_000_000), 22, 128, 10
_FIRST_ANSWER = f"import rkd, sys; rkd.load(sys.argv[1]).predict([0.0] * {_WIDTH}, [[1, 2, 3]])"


def _save_untrained(nodes: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    pool = Pool(NodeStore.of(np.arange(nodes), rng.random((nodes, _WIDTH), np.float32)))
    layers = [
        Linear(rng.standard_normal(shape, np.float32), np.zeros(shape[1], np.float32))
        for shape in ((2 * _WIDTH, _HIDDEN), (_HIDDEN, _WIDTH))
    ]
    network = Network((Features(_WIDTH), pool, *layers), Classes(list(range(_WIDTH))))
    Student(network).save(folder, overwrite=True)


def _costs(nodes: int, folder: Path) -> dict[str, Any]:
    _save_untrained(nodes, folder)
    student, x = rkd.load(folder, threads=1), np.ones((1, _WIDTH), np.float32)
    student.warm_up()
    lists = np.random.default_rng(0).integers(nodes, size=(20_000, 1, _NEIGHBORS)).tolist()
    adding = time_calls(
        lambda one: student.add_nodes(["new"], x, one).logits(x), [(lists[0],)], 0.2
    )
    answering = time_calls(student.logits, [(x, one) for one in lists], 0.2)
    return timed_process("-c", _FIRST_ANSWER, folder) | {
        "file_gb": (folder / "student.safetensors").stat().st_size / 1e9,
        "add_us": float(np.median(adding)),
        "answer_us": float(np.median(answering)),
    }


def loading_and_adding(bench: Workbench) -> str:
    rows = []
    for nodes in _SIZES:
        cost = bench.once(f"store {nodes}", _costs, nodes, bench.folder / f"store-{nodes}")
        figures = (f"{cost[key]:.2f}" for key in ("file_gb", "seconds", "peak_gb"))
        rows.append([f"{nodes:,}", *figures, f"{cost['add_us']:.0f}", f"{cost['answer_us']:.1f}"])
    header = ["synthetic nodes", "file, GB", "new process to first answer, s", "its peak GB"]
    return format_table([*header, "add one node, µs", f"{_NEIGHBORS} random neighbours, µs"], rows)
