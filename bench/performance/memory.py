"""A raw row answered and remembered in Python, beside what teams run for that job; and replays."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import rkd
from rkd.base.errors import require
from rkd.report.timing import time_calls
from rkd.runtime.memory_plan import record_sizes
from rkd.runtime.student import Student
from rkd.training.saved_trees import SavedTrees

from ..tables import format_table
from .streams import LARGE, live_run, next_payments, with_cards
from .valkey import valkey_server, with_look_ups
from .workbench import Workbench, timed_command

_TURNS, _ROWS_A_TURN, _ROWS_FOR_RIVALS = 10, 10_000, 1_000
_WINDOW_HOURS = 1, 24, 7 * 24, 30 * 24
_REPLAYED_DAYS, _REPLAYED_A_DAY = 50, 100_000
_TITLES = {
    "rkd": "rkd, answered and remembered",
    "large": f"the same, with {LARGE:,} more cards in the memory",
    "asked": "rkd, only answered",
    "lightgbm": "LightGBM's `predict` on ready features",
    "river": "River: 16 rolling sums and means, and a logistic regression",
    "valkey": "one round trip to Valkey, and LightGBM on ready features",
}


def _river() -> Callable[[dict[str, Any]], Any]:
    """Its model answers and does not learn, as ours does not."""
    river = require("river.api", "dev")
    windows = [
        river.feature_extraction.Agg("amount", link, river.utils.TimeRolling(statistic, period))
        for link in ("card", "merchant")
        for statistic in (river.stats.Sum, river.stats.Mean)
        for period in (timedelta(hours=hours) for hours in _WINDOW_HOURS)
    ]
    model = river.linear_model.LogisticRegression()

    def answer(row: dict[str, Any]) -> Any:
        time, features = datetime.fromisoformat(row["time"]), {-1: row["amount"]}
        for number, window in enumerate(windows):
            (features[number],) = window.transform_one(row).values()
            window.learn_one(row, t=time)
        return model.predict_proba_one(features)

    return answer


def _observing(student: Student, rows: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
    return student.predict_proba, [(row, None, True) for row in rows]


def one_row(run: Path, cards: int, rows_a_turn: int) -> dict[str, float]:
    """The cases take turns, and no row is sent twice."""
    small, large, trees = rkd.load(run, threads=1), rkd.load(run, threads=1), SavedTrees.load(run)
    assert trees is not None and large.memory is not None
    rows, spread = (next_payments(_TURNS * rows_a_turn, among) for among in (0, cards))
    before = psutil.Process().memory_info().rss
    with_cards(large, cards)
    grown = psutil.Process().memory_info().rss - before
    predict, ready = trees.calls()
    few = [(row,) for row in rows[:: max(1, rows_a_turn // _ROWS_FOR_RIVALS)]]
    with valkey_server() as (client, _):
        look_up = with_look_ups(client, trees)
        cases = {
            "rkd": _observing(small, rows),
            "large": _observing(large, spread),
            "asked": (rkd.load(run, threads=1).predict_proba, [(row,) for row in rows]),
            "lightgbm": (predict, [ready[n % len(ready)] for n in range(len(few))]),
            "river": (_river(), few),
            "valkey": (lambda row: look_up(row["card"], row["merchant"], row["amount"]), few),
        }
        turns: dict[str, list[float]] = {name: [] for name in cases}
        for turn in range(_TURNS):
            for name, (call, inputs) in cases.items():
                own = inputs[turn * len(inputs) // _TURNS : (turn + 1) * len(inputs) // _TURNS]
                turns[name].append(float(np.median(time_calls(call, own, 0, least=len(own)))))
    memory = large.memory.memory
    place = [link.name for link in large.encoding.links].index("card") if large.encoding else 0
    own_shelf = [one.roles[0].tolist() for one in memory.subjects].index([place, -1])
    sizes = {"record bytes": record_sizes(memory)[own_shelf], "grown bytes": grown / cards}
    return {name: float(np.median(times[1:])) for name, times in turns.items()} | sizes


def answering_and_remembering(bench: Workbench) -> str:
    found = bench.once("memory row", one_row, live_run(bench), LARGE, _ROWS_A_TURN)
    rows = [
        [title, f"{found[name]:.2f}", f"{found[name] / found['rkd']:.1f}x"]
        for name, title in _TITLES.items()
    ]
    table = format_table(["a dict of a synthetic payment, with two links", "µs", "over rkd"], rows)
    return (
        f"{table}\n\nA card's record is {found['record bytes']} bytes. With its index and its "
        f"pairs, the process grew by {found['grown bytes']:.0f} bytes a card."
    )


def replaying(bench: Workbench) -> str:
    table = bench.payments("replayed", days=_REPLAYED_DAYS, per_day=_REPLAYED_A_DAY, known_at=True)
    command = "replay", live_run(bench), table, "--out", bench.folder / "replayed-answers.parquet"
    cost, rows = bench.once("replay", timed_command, *command), _REPLAYED_DAYS * _REPLAYED_A_DAY
    return (
        f"`rkd replay` took {cost['seconds']:.1f} s and {cost['peak_gb']:.1f} GB for {rows:,} "
        f"synthetic payments and their labels, Parquet to Parquet: {rows / cost['seconds']:,.0f} "
        "rows a second."
    )
