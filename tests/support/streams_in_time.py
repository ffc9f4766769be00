"""Small synthetic tables of linked rows in time, and quick students of them."""

import numpy as np
import pandas as pd

from rkd.distill import fit
from rkd.runtime.student import Student

START = pd.Timestamp("2024-01-01")
TRAINED = 600
"""So many of a table's rows are for training."""


def stream(rows=900, seed=0):
    """Some rows share a time. `label` follows the card, and becomes `known` hours later."""
    rng = np.random.default_rng(seed)
    card, amount = rng.integers(30, size=rows), rng.lognormal(3, 1, rows).round(2)
    time = START + pd.to_timedelta(rng.choice([0, 1800, 5400], rows).cumsum(), "s")
    bad = (card + np.arange(rows) // 200) % 4 == 0
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": time,
            "card": [f"card-{n}" for n in card],
            "shop": 4_000_123_400_005_000 + rng.integers(6, size=rows),
            "kind": rng.choice(["web", "till"], rows),
            "amount": amount,
            "label": np.where(bad ^ (rng.random(rows) < 0.05), "fraud", "fine"),
            "known": time + pd.to_timedelta(rng.integers(0, 30, rows), "h"),
        }
    )


SETTINGS = {
    "link": ["card", "shop"],
    "time_column": "time",
    "effort": 0.03,
    "hidden": 16,
    "progress": False,
}


def quick_student(table, **settings):
    return fit(table[:TRAINED], **SETTINGS | settings)


def emptied(student):
    return Student(student.network, student.profile, memory=student.memory.emptied())


def fed_one_by_one(student, table, times, known):
    """The logits of each row, with each label given just before the first row that may hear it."""
    rows, labels = table.to_dict("records"), table.label.tolist()
    times, known, logits = list(times), list(known), []
    waiting = sorted(range(len(rows)), key=known.__getitem__)
    for row, time in zip(rows, times, strict=True):
        while waiting and known[n := waiting[0]] < time:
            student.observe_labels(rows[n], [labels[n]], at=known[waiting.pop(0)])
        logits.append(student.logits(row, observe=True)[0])
    return np.array(logits)
