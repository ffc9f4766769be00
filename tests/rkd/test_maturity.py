"""Tables in which one class is known sooner than another."""

import numpy as np
import pandas as pd
import pytest

from rkd.data.load import load_graph
from rkd.data.options import DataOptions

ROWS, DAYS, CANCELLED, STAY = 3000, 300, 0.3, 60


def bookings(tmp_path, days_to_cancel):
    """Each is stayed two months after it is made. Labels that are still unknown are gaps."""
    rng = np.random.default_rng(0)
    day, cancelled = np.sort(rng.uniform(0, DAYS, ROWS)), rng.random(ROWS) < CANCELLED
    known = day + np.where(cancelled, days_to_cancel, STAY)
    dated = {"time": day, "known": np.where(known < DAYS, known, np.nan)}
    frame = pd.DataFrame(
        {name: pd.Timestamp("2025") + pd.to_timedelta(days, "D") for name, days in dated.items()}
        | {"agent": rng.integers(40, size=ROWS), "price": rng.normal(size=ROWS)}
        | {"label": np.where(known < DAYS, cancelled, np.nan)}
    )
    frame.to_parquet(tmp_path / "bookings.parquet")
    options = DataOptions(link=("agent",), time_column="time", label_time="known")
    graph = load_graph(str(tmp_path / "bookings.parquet"), options)
    return graph, day, np.r_[graph.train, graph.val, graph.test]


def test_the_latest_cancellations_are_heard_but_neither_learned_nor_tested(tmp_path):
    graph, day, used = bookings(tmp_path, days_to_cancel=1)
    assert day[used].max() == pytest.approx(DAYS - STAY, abs=2)
    assert graph.y[graph.test].mean() == pytest.approx(CANCELLED, abs=0.06)
    recent = (day > DAYS - STAY) & graph.head.known(graph.y)
    assert recent.sum() > 100 and (graph.y[recent] == 1).all()


def test_every_label_is_used_where_the_classes_come_alike(tmp_path):
    graph, _, used = bookings(tmp_path, days_to_cancel=STAY)
    assert sorted(used) == list(np.flatnonzero(graph.head.known(graph.y)))
