"""A student's calls on raw rows, timed in turns with a rival's."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.export.samples import sample_for
from rkd.report.timing import time_calls
from rkd.runtime.example_rows import user_method
from rkd.runtime.student import Student
from rkd.training.saved_trees import SavedTrees

from .compiled_trees import COMPILERS, compiled
from .rivals import Rival
from .tables import format_table
from .trees import after, look_ups

TimedCall = tuple[Callable[..., Any], Sequence[tuple[Any, ...]]]
SIDES = ("rkd", "rival", "compiled")
_BATCH, _TURNS, _SECONDS = 10_000, 7, 0.02


def medians(cases: Mapping[str, TimedCall]) -> dict[str, float]:
    """The p50 of each, in microseconds. They take turns, and the first turn only warms them up."""
    turns = [
        [np.median(time_calls(*case, _SECONDS, least=1)) for case in cases.values()]
        for _ in range(1 + _TURNS)
    ]
    return dict(zip(cases, np.median(turns[1:], axis=0).tolist(), strict=True))


def timed_beside(run: Path, rival: Rival | None = None) -> dict[str, Any]:
    """The run's student and a rival, by default the run's own trees. Times are by batch size."""
    student, rival = rkd.load(run, threads=1), rival or SavedTrees.load(run)
    assert rival is not None
    sample = sample_for(run, student)
    student = Student(sample.known_to(student.network), threads=1, memory=student.memory)
    ours, read = user_method(student, sample), look_ups(student, sample)
    compilers = filter(find_spec, COMPILERS) if rival.boosters else ()
    peers = {name: compiled(name, rival.boosters, rival.rows, 1) for name in compilers}
    found: dict[str, Any] = {"trees": sum(booster.num_trees() for booster in rival.boosters)}
    for batch in (1, _BATCH):
        raw = [rows.user_call() for rows in sample.batches(batch)]
        theirs, ready = rival.calls(batch)
        both = [(*one, *other) for one, other in zip(raw, ready, strict=False)]
        cases = {"rkd": (ours, raw[: len(both)]), "rival": (theirs, ready)}
        times = medians(cases | {name: (after(read, call), both) for name, call in peers.items()})
        fastest = min((times.pop(name) for name in peers), default=None)
        found[str(batch)] = times | {"compiled": fastest}
    named = 0 if sample.neighbors is None else len(sample.neighbors.keys)
    return found | {"neighbors": named / len(sample)}


def mean_times(results: Sequence[Mapping[str, Any]], batch: int = 1) -> dict[str, float]:
    """Microseconds a row for each of `SIDES`, over results of `timed_beside`. NaN if not timed."""
    return {
        side: float(np.array([one[str(batch)][side] for one in results], float).mean()) / batch
        for side in SIDES
    }


def timing_tables(found: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    tables = []
    for batch, title in (1, "one dict"), (_BATCH, f"{_BATCH:,} dicts"):
        rows = []
        for name, results in found.items():
            own, *others = mean_times(results, batch).values()
            sizes = (
                f"{np.mean([one[key] for one in results]):.0f}" for key in ("trees", "neighbors")
            )
            times = ("" if np.isnan(time) else f"{time:.2f}" for time in (own, *others))
            ratios = ("" if np.isnan(time) else f"{time / own:.1f}x" for time in others)
            rows.append([name, *sizes, *times, *ratios])
        header = [title, "trees", "neighbours", "rkd, µs a row", "rival, features ready"]
        header += ["compiled trees with look-ups", "over the rival", "over compiled"]
        tables.append(format_table(header, rows))
    return "\n\n".join(tables)
