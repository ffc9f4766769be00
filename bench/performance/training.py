"""Training against stock PyG, and on graphs of OGB's sizes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rkd.data.load import load_graph
from rkd.data.splits import SPLITS
from rkd.distill.evaluation import teacher_scores
from rkd.distill.experiment import Experiment
from rkd.teachers.loop import Session
from rkd.training.settings import Settings

from ..latency import measure_latency
from ..tables import format_table, mean_and_deviation
from .workbench import Workbench, timed_process

_SCALES = {
    "arxiv-size": ((170_000, 1_200_000, 128, 40), ("sage", "cluster-gcn", "graphsaint")),
    "ten-times": ((1_700_000, 12_000_000, 128, 40), ("cluster-gcn",)),
    "products-size": ((2_450_000, 62_000_000, 100, 47), ("auto",)),
}


def _report(run: Path) -> Any:
    return json.loads((run / "report.json").read_bytes())


def _stock(bench: Workbench, name: str, report: Any) -> dict[str, Any]:
    graph, path = load_graph(name), bench.folder / f"{name}.npz"
    arrays: dict[str, Any] = {
        f"x_{part}": getattr(graph.x, part) for part in ("data", "indices", "indptr", "shape")
    }
    arrays |= {
        f"{split}_mask": np.isin(np.arange(graph.num_nodes), getattr(graph, split))
        for split in SPLITS
    }
    np.savez(path, edge_index=np.array(graph.adjacency.nonzero(), np.int64), y=graph.y, **arrays)
    epochs = [len(report[model]["curves"]["loss"]) for model in ("teacher", "student")]
    return timed_process("-P", Path(__file__).with_name("stock_pyg.py"), path, *epochs) | {
        "epochs": epochs
    }


def against_stock_pyg(bench: Workbench) -> str:
    rows = []
    for name in ("computers", "cs"):
        ours = bench.distil(f"glnn-{name}", name, "--recipe", "paper", "--method", "glnn")
        stock = bench.once(
            f"stock {name}", _stock, bench, name, _report(bench.folder / f"glnn-{name}")
        )
        rows.append(
            [
                name,
                "{} + {}".format(*stock["epochs"]),
                *(f"{one['seconds']:.0f} s, {one['peak_gb']:.1f} GB" for one in (ours, stock)),
                f"{stock['seconds'] / ours['seconds']:.1f}x",
            ]
        )
    return format_table(["graph", "epochs", "rkd", "stock PyG", "ratio"], rows)


def at_scale(bench: Workbench) -> str:
    rows = []
    for scale, (shape, teachers) in _SCALES.items():
        for teacher in teachers:
            name = f"{scale}-{teacher}"
            cost, report = (
                bench.distil(name, bench.synthetic(*shape), "--teacher", teacher),
                _report(bench.folder / name),
            )
            unseen = (
                f"{100 * report[model]['unseen']['accuracy']:.1f}"
                for model in ("teacher", "student", "mlp")
            )
            rows.append(
                [scale, teacher, f"{cost['seconds']:.0f}", f"{cost['peak_gb']:.1f}", *unseen]
            )
    table = format_table(
        ["synthetic graph", "teacher", "seconds", "peak GB", "teacher", "student", "plain MLP"],
        rows,
    )
    latency = bench.once(
        "latency products-size",
        measure_latency,
        bench.folder / "products-size-auto",
        [10],
        1,
        2.0,
        False,
        True,
    )
    times = {row["runtime"]: row["p50_us"] for row in latency["results"]}
    served = [
        [name, f"{times[name]:,.0f}", f"{times[name] / times['rkd']:,.0f}x"]
        for name in ("rkd", "teacher-sampled", "teacher")
    ]
    header = ["10 nodes, products-size", "p50 us", "over the student"]
    return f"{table}\n\n{format_table(header, served)}"


def _teacher_accuracy(data: str, name: str, seed: int) -> dict[str, Any]:
    settings = Settings(recipe="paper", teacher=name, seed=seed)
    experiment = Experiment(load_graph(data, seed), settings, Session(seed))
    return {"accuracy": teacher_scores(experiment)["test_accuracy"]}


def sampled_teachers(bench: Workbench) -> str:
    rows = []
    for data in ("computers", "physics"):
        names = "sage", "sampled-sage", "cluster-gcn", "graphsaint"
        found = [
            [
                bench.once(f"{data} {name} {seed}", _teacher_accuracy, data, name, seed)["accuracy"]
                for seed in range(2)
            ]
            for name in names
        ]
        rows.append([data, *map(mean_and_deviation, found)])
    return format_table(["graph", "full-batch sage", *names[1:]], rows)
