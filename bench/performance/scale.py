"""Whole runs on synthetic graphs of OGB's sizes, and with more than one worker."""

import os
import socket
import sys
from collections.abc import Sequence
from typing import Any

from rkd.base.threads import usable_cores

from ..latency import measure_latency
from ..tables import format_table
from .workbench import Workbench, timed_process

_GRAPHS = {
    "arxiv-size": {"nodes": 170_000, "edges": 1_200_000, "features": 128, "classes": 40},
    "products-size": {"nodes": 2_450_000, "edges": 62_000_000, "features": 100, "classes": 47},
}
_MODELS = {"teacher": "teacher, %", "student": "student, %", "mlp": "plain MLP, %"}


def _unseen_accuracies(report: Any) -> list[str]:
    return [f"{100 * report[model]['unseen']['accuracy']:.1f}" for model in _MODELS]


def _runs(bench: Workbench, graph: str, teachers: Sequence[str]) -> str:
    rows = []
    for teacher in teachers:
        name = f"{graph}-{teacher}"
        cost = bench.distil(name, bench.synthetic(**_GRAPHS[graph]), "--teacher", teacher)
        spent = f"{cost['seconds']:.0f}", f"{cost['peak_gb']:.1f}"
        rows.append([graph, teacher, *spent, *_unseen_accuracies(bench.report(name))])
    header = ["synthetic graph", "--teacher", "seconds", "peak GB", *_MODELS.values()]
    return format_table(header, rows)


def at_arxivs_size(bench: Workbench) -> str:
    return _runs(bench, "arxiv-size", ["auto"])


def other_samplers(bench: Workbench) -> str:
    return _runs(bench, "arxiv-size", ["cluster-gcn", "graphsaint"])


def at_products_size(bench: Workbench) -> str:
    table, run = _runs(bench, "products-size", ["auto"]), bench.folder / "products-size-auto"
    latency = bench.once("latency products-size", measure_latency, run, [10], 1, 2.0, False, True)
    times = {row["runtime"]: row["p50_us"] for row in latency["results"]}
    served = [
        [name, f"{times[name]:,.0f}", f"{times[name] / times['rkd']:,.0f}x"]
        for name in ("rkd", "teacher-sampled", "teacher")
    ]
    header = ["10 nodes, products-size", "p50, µs", "over the student"]
    return f"{table}\n\n{format_table(header, served)}"


def _with_workers(bench: Workbench, name: str, workers: int, threads: int) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={workers}", *address
    flags = "--data", bench.synthetic(**_GRAPHS["arxiv-size"]), "--out", bench.folder / name
    loopback = "lo" if sys.platform == "linux" else "lo0"
    variables = os.environ | {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": loopback}
    return timed_process(
        *launcher, "-m", "rkd.distill", *flags, "--overwrite", "--device", "cpu", env=variables
    )


def two_workers(bench: Workbench) -> str:
    """Each worker has half of the cores, as if it were a machine of its own."""
    rows, threads = [], max(1, usable_cores() // 2)
    for workers in (1, 2):
        name = f"workers-{workers}"
        seconds = bench.once(name, _with_workers, bench, name, workers, threads)["seconds"]
        rows.append([workers, threads, f"{seconds:.0f}", *_unseen_accuracies(bench.report(name))])
    return format_table(["workers", "threads each", "seconds", *_MODELS.values()], rows)
