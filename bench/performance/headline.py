"""A table and a plot of accuracy on Cora's unseen nodes against the time for one node."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.data.splits import FOLDS

from ..accuracy import accuracy_tables
from ..latency import measure_latency
from ..tables import Results, format_table, mean_and_deviation
from .workbench import Workbench


@dataclass(frozen=True)
class _Setup:
    variant: str
    """Its name in `rkd bench accuracy`."""
    labels: str
    """The labels that its models learn."""
    flags: str
    """What makes a run of the same models, to time."""
    models: dict[str, str]
    """Each model's name in `rkd bench accuracy`, and its title."""


_RUNS = {
    "cora-glnn": _Setup(
        "paper-gcn",
        "training",
        "--recipe paper --method glnn",
        {"teacher": "GCN teacher", "glnn": "GLNN student"},
    ),
    "cora-no-refit": _Setup("no-refit", "training", "--no-refit", {"rkd": "rkd student, no refit"}),
    "cora": _Setup(
        "default", "training and validation", "", {"teacher": "rkd teacher", "rkd": "rkd student"}
    ),
    "cora-context": _Setup(
        "default",
        "training and validation",
        "--student context",
        {"context": "rkd context student"},
    ),
}


def _plot(points: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for title, point in points.items():
        axes.plot(*point, "o", color="C0" if title.startswith("rkd") else "grey", markersize=8)
        axes.annotate(title, point, (8, -3), textcoords="offset points")
    times = [time for time, _ in points.values()]
    axes.set(
        xscale="log",
        xlim=(min(times) / 2, max(times) * 8),  # room for the last title
        xlabel="microseconds for one node (p50)",
        ylabel="accuracy on unseen Cora nodes (%)",
    )
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)


def _microseconds(bench: Workbench, name: str, model: str) -> float:
    """A student through the call that a user makes; a teacher with its neighbourhood's fetch."""
    run = bench.run(name, "cora", *_RUNS[name].flags.split())
    timed = bench.once(f"headline {name}", measure_latency, run, [1], 1, 0.5, False, True)
    times: dict[str, float] = {row["runtime"]: row["p50_us"] for row in timed["results"]}
    if (runtime := "teacher" if model == "teacher" else "rkd-user") not in times:
        raise RkdError(f"The {model} of {run} could not be timed: {timed['left_out']}")
    return times[runtime]


def accuracy_against_latency(bench: Workbench) -> str:
    folder, rows, points = bench.folder / "accuracy", [], {}
    for name, setup in _RUNS.items():
        # All of a variant's students at once, so that its teachers are trained once.
        wanted = [m for one in _RUNS.values() if one.variant == setup.variant for m in one.models]
        accuracy_tables(["cora"], [setup.variant], FOLDS, folder, "label", wanted)
        for model, title in setup.models.items():
            found = [Results(folder).get("cora", setup.variant, n, model) for n in range(FOLDS)]
            seen, unseen = ([one[nodes] for one in found] for nodes in ("seen", "unseen"))
            time = _microseconds(bench, name, model)
            points[title] = time, 100 * float(np.mean(unseen))
            scores = map(mean_and_deviation, (seen, unseen))
            rows.append([title, setup.labels, *scores, f"{time:,.1f}"])
    _plot(points, bench.folder / "accuracy-latency.png")
    return format_table(["Cora", "labels learned", "seen, %", "unseen, %", "one node, µs"], rows)
