"""The README's table and plot: accuracy on Cora's unseen nodes against the time for one node."""

from pathlib import Path

import numpy as np

from rkd.base.files import atomic_file
from rkd.data.splits import FOLDS

from ..accuracy import accuracy_tables
from ..latency import measure_latency
from ..tables import Results, format_table, mean_and_deviation
from .workbench import Workbench

_MODELS = {
    # title: accuracy variant and model, then the run and runtime that are timed
    "GCN teacher": ("paper-gcn", "teacher", "cora-glnn", "teacher"),
    "GLNN student": ("paper-gcn", "glnn", "cora-glnn", "rkd"),
    "rkd teacher": ("default", "teacher", "cora", "teacher"),
    "rkd student": ("default", "rkd", "cora", "rkd"),
    "rkd context student": ("default", "context", "cora-context", "rkd"),
}
_FLAGS = {
    "cora-glnn": ("--recipe", "paper", "--method", "glnn"),
    "cora": (),
    "cora-context": ("--student", "context"),
}


def _plot(points: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for title, point in points.items():
        axes.plot(*point, "o", color="C0" if title.startswith("rkd") else "grey", markersize=8)
        axes.annotate(title, point, (8, -3), textcoords="offset points")
    axes.set(
        xscale="log",
        xlim=(1, 3e4),
        xlabel="microseconds for one node (p50)",
        ylabel="accuracy on unseen Cora nodes (%)",
    )
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)


def accuracy_against_latency(bench: Workbench) -> str:
    folder, rows, points = bench.folder / "accuracy", [], {}
    for title, (variant, model, name, runtime) in _MODELS.items():
        accuracy_tables(["cora"], [variant], FOLDS, folder, "label", [model])
        found = [Results(folder).get("cora", variant, seed, model) for seed in range(FOLDS)]
        run = bench.run(name, "cora", *_FLAGS[name])
        timed = bench.once(f"headline {name}", measure_latency, run, [1], 1, 0.5, False, True)
        time = next(row["p50_us"] for row in timed["results"] if row["runtime"] == runtime)
        points[title] = time, 100 * float(np.mean([one["unseen"] for one in found]))
        rows.append(
            [
                title,
                *(
                    mean_and_deviation([one[nodes] for one in found])
                    for nodes in ("seen", "unseen")
                ),
                f"{time:,.1f}",
            ]
        )
    _plot(points, bench.folder / "accuracy-latency.png")
    return format_table(["Cora", "seen", "unseen", "one node, us"], rows)
