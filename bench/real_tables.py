"""rkd against its rival on real tables, by the contest script that is kept beside those tables.

The script defines the problems, their splits, the rival and the score. This keeps each result as
it comes, and one run of each problem for `rkd bench performance --parts raw-rows` to time.
"""

import runpy
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.files import atomic_file
from rkd.base.threads import usable_cores
from rkd.training.settings import check_choice

from .tables import Results, format_table

KEPT_RUNS = "table-runs"
_MEASURES = {
    "binary": "ROC AUC",
    "classes": "accuracy",
    "regression": "R²",
    "multilabel": "average precision",
}


def _contest(script: dict[str, Any], name: str, seed: int, out: Path) -> dict[str, Any]:
    problem = script["PROBLEMS"][name]()
    part = script["split"](problem, seed)
    scored = problem.rows.label.notna().to_numpy()[part == "new"]
    truth = script["targets"](problem)[0][part == "new"][scored]
    answers = {"rival": script["rival"](problem, part, seed)}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        answers["rkd"] = script["student"](problem, part, seed, Path(folder))
        seconds = time.perf_counter() - began
        if not seed:
            shutil.copytree(Path(folder, "run"), out / KEPT_RUNS / name, dirs_exist_ok=True)
    scores = {side: script["score"](problem, truth, one[scored]) for side, one in answers.items()}
    facts = {"measure": _MEASURES[problem.task], "rows": len(part), "cores": usable_cores()}
    return scores | facts | {"seconds": seconds}


def contest_table(path: Path, names: Sequence[str], seeds: Sequence[int], out: Path) -> str:
    """Scores on new rows, as means over `seeds`. With timings at hand, it also draws the plot."""
    script, results, rows, leads = runpy.run_path(str(path)), Results(out / "results"), [], {}
    for name in names:
        check_choice("problem", name, script["PROBLEMS"])
    for name in names or script["PROBLEMS"]:
        for seed in seeds:
            if not results.get("contest", name, seed):
                results.put(_contest(script, name, seed, out), "contest", name, seed)
        found = [results.get("contest", name, seed) for seed in seeds]
        ours, theirs = (np.array([one[side] for one in found]) for side in ("rkd", "rival"))
        leads[name] = float((ours - theirs).mean())
        scores = f"{theirs.mean():.1f}", f"{ours.mean():.1f}", f"{leads[name]:+.1f}"
        least = f"{(ours - theirs).min():+.1f}"
        rows.append([name, f"{found[0]['rows']:,}", found[0]["measure"], *scores, least])
    rows.append(["mean", *[""] * 4, f"{np.mean(list(leads.values())):+.1f}", ""])
    times = {name: timed["1"] for name in leads if (timed := results.get(f"raw rows {name}"))}
    if times:
        _plot(leads, times, out / "against-trees.png")
    return format_table(["problem", "rows", "measure", "rival", "rkd", "lead", "worst seed"], rows)


def _plot(leads: dict[str, float], times: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = sorted(leads, key=leads.__getitem__)
    figure = Figure((8.4, 3.8), layout="constrained")
    score, speed = figure.subplots(1, 2, sharey=True)
    score.barh(names, [leads[name] for name in names], color="C0")
    score.axvline(0, color="black", linewidth=0.8)
    score.set_xlabel("points ahead of the rival, on new rows")
    sides = {
        "rkd": ("rkd, from the raw row", "o", "C0"),
        "compiled": ("compiled trees, with look-ups", "s", "grey"),
        "lightgbm": ("LightGBM, features ready", "^", "black"),
    }
    timed = [name for name in names if name in times]
    for side, (label, marker, color) in sides.items():
        speed.plot([times[name][side] for name in timed], timed, marker, color=color, label=label)
    speed.set(xscale="log", xlabel="microseconds for one row (p50)")
    speed.xaxis.set_major_formatter("{x:g}")
    speed.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize="small")
    for axes in (score, speed):
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)
