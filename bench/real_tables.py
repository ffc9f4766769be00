"""rkd against its rival on real tables or streams, by the script that is kept beside them.

The script defines the problems, their splits, the rival and the score. This times the two models
that were scored, and keeps each result as it comes.
"""

import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rkd
from rkd.base.arrays import Array
from rkd.base.files import atomic_file
from rkd.base.threads import usable_cores
from rkd.runtime.student import Student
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
_UNFED = "rkd, never fed"


class _Contest(NamedTuple):
    """`rival` and `student` train, and answer the new rows. The latter writes `FOLDER/run`."""

    measure: str
    rows: int
    rival: Callable[[], Array]
    student: Callable[[Path], Array]
    score: Callable[[Array], float]
    unfed: Callable[[Student], Array] | None = None


def _on_a_table(script: dict[str, Any], problem: Any, seed: int) -> _Contest:
    part = script["split"](problem, seed)
    scored = problem.rows.label.notna().to_numpy()[part == "new"]
    truth = script["targets"](problem)[0][part == "new"][scored]
    return _Contest(
        _MEASURES[problem.task],
        len(part),
        partial(script["rival"], problem, part, seed),
        partial(script["student"], problem, part, seed),
        lambda answers: script["score"](problem, truth, answers[scored]),
    )


def _on_a_stream(script: dict[str, Any], problem: Any, seed: int) -> _Contest:
    stream, coming, learned = script["cut"](problem, seed)

    def unfed(student: Student) -> Array:
        rows = stream.rows[coming]
        return student.predict_proba(rows)[:, 1] if student.classes else student.predict(rows)

    return _Contest(
        stream.measure.replace("R2", "R²"),
        len(coming),
        partial(script["rival"], stream, coming, learned, seed),
        partial(script["student"], stream, coming, learned, seed),
        partial(script["score"], stream, coming),
        unfed,
    )


def _result(contest: _Contest) -> dict[str, Any]:
    began = time.perf_counter()
    theirs, rival = answers_and_rival(contest.rival)
    answers, middle = {"rival": theirs}, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        answers["rkd"] = contest.student(Path(folder))
        seconds = {"seconds": time.perf_counter() - middle, "rival seconds": middle - began}
        times = timed_beside(Path(folder, "run"), rival)
        if contest.unfed:
            answers[_UNFED] = contest.unfed(rkd.load(Path(folder, "run")))
    scores = {side: contest.score(one) for side, one in answers.items()}
    facts = {"measure": contest.measure, "rows": contest.rows, "cores": usable_cores()}
    return scores | times | facts | seconds


def contest_table(path: Path, names: Sequence[str], seeds: Sequence[int], out: Path) -> str:
    """Scores on new rows and times of the same models, as means over `seeds`, and their plot."""
    sys.path.insert(0, str(path.resolve().parent))  # as Python does for a script
    script, results = runpy.run_path(str(path)), Results(out / "results")
    of_streams = "STREAMS" in script
    problems = script["STREAMS"] | script["DATABASES"] if of_streams else script["PROBLEMS"]
    contest = _on_a_stream if of_streams else _on_a_table
    for name in names:
        check_choice("problem", name, problems)
    rows, leads, times, found = [], {}, {}, {}
    for name in names or problems:
        for seed in seeds:
            if not results.get(path.stem, name, seed):
                results.put(_result(contest(script, problems[name](), seed)), path.stem, name, seed)
        own = found[name] = [results.get(path.stem, name, seed) for seed in seeds]
        ours, theirs = (np.array([one[side] for one in own]) for side in ("rkd", "rival"))
        leads[name], times[name] = float((ours - theirs).mean()), mean_times(own)
        rows.append([name, f"{own[0]['rows']:,}", own[0]["measure"], f"{theirs.mean():.1f}"])
        rows[-1] += f"{ours.mean():.1f}", f"{leads[name]:+.1f}", f"{(ours - theirs).min():+.1f}"
        for key in [_UNFED] * of_streams + ["rival seconds", "seconds"]:
            rows[-1].append(f"{np.mean([one[key] for one in own]):.1f}")
    header = ["problem", "rows", "measure", "rival", "rkd", "lead", "worst seed"]
    header += [_UNFED] * of_streams + ["rival, s", "rkd, s"]
    mean = ["mean", *[""] * 4, f"{np.mean(list(leads.values())):+.1f}"]
    rows.append(mean + [""] * (len(header) - len(mean)))
    _plot(leads, times, out / f"{path.stem}.png")
    return f"{format_table(header, rows)}\n\n{timing_tables(found)}"


def _plot(leads: dict[str, float], times: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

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
    speed.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    speed.xaxis.set_major_formatter("{x:g}")
    speed.xaxis.set_minor_formatter("")
    speed.set_xlim(left=min(0.9, speed.get_xlim()[0]))
    speed.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize="small")
    for axes in (score, speed):
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as unfinished:
        figure.savefig(unfinished, dpi=110)
