"""rkd against its rival on real tables, by the contest script that is kept beside those tables.

The script defines the problems, their splits, the rival and the score. This times the two models
that were scored, and keeps each result as it comes.
"""

import runpy
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.files import atomic_file
from rkd.base.threads import usable_cores
from rkd.training.settings import check_choice

from .beside_rival import mean_times, timed_beside, timing_tables
from .rivals import answers_and_rival
from .tables import Results, format_table

_MEASURES = {
    "binary": "ROC AUC",
    "classes": "accuracy",
    "regression": "R²",
    "multilabel": "average precision",
}


def _contest(script: dict[str, Any], name: str, seed: int) -> dict[str, Any]:
    problem = script["PROBLEMS"][name]()
    part = script["split"](problem, seed)
    scored = problem.rows.label.notna().to_numpy()[part == "new"]
    truth = script["targets"](problem)[0][part == "new"][scored]
    theirs, rival = answers_and_rival(lambda: script["rival"](problem, part, seed))
    answers = {"rival": theirs}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        answers["rkd"] = script["student"](problem, part, seed, Path(folder))
        seconds = time.perf_counter() - began
        times = timed_beside(Path(folder, "run"), rival)
    scores = {side: script["score"](problem, truth, one[scored]) for side, one in answers.items()}
    facts = {"measure": _MEASURES[problem.task], "rows": len(part), "cores": usable_cores()}
    return scores | times | facts | {"seconds": seconds}


def contest_table(path: Path, names: Sequence[str], seeds: Sequence[int], out: Path) -> str:
    """Scores on new rows and times of the same models, as means over `seeds`, and their plot."""
    script, results = runpy.run_path(str(path)), Results(out / "results")
    for name in names:
        check_choice("problem", name, script["PROBLEMS"])
    rows, leads, times, found = [], {}, {}, {}
    for name in names or script["PROBLEMS"]:
        for seed in seeds:
            if not results.get("timed contest", name, seed):
                results.put(_contest(script, name, seed), "timed contest", name, seed)
        own = found[name] = [results.get("timed contest", name, seed) for seed in seeds]
        ours, theirs = (np.array([one[side] for one in own]) for side in ("rkd", "rival"))
        leads[name], times[name] = float((ours - theirs).mean()), mean_times(own)
        scores = f"{theirs.mean():.1f}", f"{ours.mean():.1f}", f"{leads[name]:+.1f}"
        least = f"{(ours - theirs).min():+.1f}"
        one_row = (f"{times[name][side]:.1f}" for side in ("rival", "rkd"))
        rows.append([name, f"{own[0]['rows']:,}", own[0]["measure"], *scores, least, *one_row])
    rows.append(["mean", *[""] * 4, f"{np.mean(list(leads.values())):+.1f}", *[""] * 3])
    _plot(leads, times, out / "against-trees.png")
    header = ["problem", "rows", "measure", "rival", "rkd", "lead", "worst seed"]
    return f"{format_table([*header, 'rival, µs', 'rkd, µs'], rows)}\n\n{timing_tables(found)}"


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
        "rival": ("the rival, features ready", "^", "black"),
        "compiled": ("the rival compiled, with look-ups", "s", "grey"),
    }
    for side, (label, marker, color) in sides.items():
        speed.plot([times[name][side] for name in names], names, marker, color=color, label=label)
    speed.set(xscale="log", xlabel="microseconds for one row (p50)")
    speed.xaxis.set_major_formatter("{x:g}")
    speed.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize="small")
    for axes in (score, speed):
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)
