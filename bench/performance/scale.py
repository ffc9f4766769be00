"""Whole runs on synthetic graphs of ogbn-arxiv's size and larger, with one worker and with two."""

import os
import socket
import sys
from typing import Any

from rkd.base.threads import usable_cores

from ..tables import format_table
from .workbench import Workbench, timed_process

ARXIV_SIZE = {"nodes": 170_000, "edges": 1_200_000, "features": 128, "classes": 40}
_MODELS = {"teacher": "teacher, %", "student": "student, %", "mlp": "plain MLP, %"}


def _unseen_accuracies(report: Any) -> list[str]:
    return [f"{100 * report[model]['unseen']['accuracy']:.1f}" for model in _MODELS]


def _whole_runs(bench: Workbench, size: dict[str, int], *teachers: str) -> str:
    rows = []
    for teacher in teachers:
        name = f"{size['nodes']}-nodes-{teacher}"
        cost = bench.distil(name, bench.synthetic(**size), "--teacher", teacher)
        spent = f"{cost['seconds']:.0f}", f"{cost['peak_gb']:.1f}"
        accuracies = _unseen_accuracies(bench.report(name))
        rows.append([f"{size['nodes']:,}", teacher, *spent, *accuracies])
    header = ["synthetic nodes", "--teacher", "seconds", "peak GB", *_MODELS.values()]
    return format_table(header, rows)


def at_arxivs_size(bench: Workbench) -> str:
    return _whole_runs(bench, ARXIV_SIZE, "auto", "cluster-gcn", "graphsaint")


def at_ten_times_that(bench: Workbench) -> str:
    return _whole_runs(bench, ARXIV_SIZE | {"nodes": 1_700_000, "edges": 12_000_000}, "auto")


def _with_workers(bench: Workbench, name: str, workers: int, threads: int) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={workers}", *address
    flags = "--data", bench.synthetic(**ARXIV_SIZE), "--out", bench.folder / name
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
    header = [f"workers, on {ARXIV_SIZE['nodes']:,} nodes", "threads each", "seconds"]
    return format_table([*header, *_MODELS.values()], rows)
