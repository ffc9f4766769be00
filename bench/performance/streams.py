"""What the measurements of a memory share: a run, fresh payments for it, and a large memory."""

from pathlib import Path
from typing import Any

import numpy as np

from rkd.data.datasets.payments import payments
from rkd.runtime.student import Student
from rkd.student.keys import FIRST_HASHED_KEY

from .workbench import PAYMENTS_DAYS, Workbench

FLAGS = "--label-column fraud --time-column time --link card --link merchant --label-time known_at"
LARGE = 10_000_000
_NAMED_EVERY, _ROWS_AT_ONCE = 50, 100_000


def live_run(bench: Workbench) -> Path:
    table = bench.payments("timed-payments", days=PAYMENTS_DAYS, known_at=True)
    return bench.run("live", table, *FLAGS.split())


def next_payments(count: int, cards: int = 0) -> list[dict[str, Any]]:
    """Those of the day after the run's table, as JSON would bring them.

    With `cards`, each is by a random card of `with_cards`.
    """
    rows: list[dict[str, Any]] = payments(PAYMENTS_DAYS, 1, count).drop_columns("fraud").to_pylist()
    rng = np.random.default_rng(0)
    for row in rows:
        row["time"] = row["time"].isoformat()
        if cards:
            row["card"] = f"large-{rng.integers(cards // _NAMED_EVERY) * _NAMED_EVERY}"
    return rows


def with_cards(student: Student, cards: int) -> Student:
    """It hears of one payment by each. Only the cards that `next_payments` uses need names."""
    memory, encoding, rng = student.memory, student.encoding, np.random.default_rng(0)
    assert memory is not None and encoding is not None and memory.clock is not None
    place = [link.name for link in encoding.links].index("card")
    x, links = encoding.encode(next_payments(min(cards, _ROWS_AT_ONCE)))
    for start in range(0, cards, len(x)):
        links[:, place] = FIRST_HASHED_KEY + rng.integers(FIRST_HASHED_KEY, size=len(x))
        named = range(start, start + len(x), _NAMED_EVERY)
        links[::_NAMED_EVERY, place] = [encoding.links[place].key(f"large-{n}") for n in named]
        memory.observe(memory.entries(x, links, np.full(len(x), memory.clock)))
    return student
