"""The run's boosted trees, handed their features ready-made: the least that serving them costs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array

_MOST_CALLS = 256

Prepare = Callable[[int], list[tuple[Any, ...]]]


def trees_of(run: Path, threads: int) -> dict[str, tuple[Callable[..., Any], Prepare]]:
    """By runtime, the call and what gives its arguments for a batch size. Empty without trees."""
    files = sorted((run / "trees").glob("*.txt"))
    if not files:
        return {}
    import lightgbm

    boosters = [lightgbm.Booster(model_str=file.read_text(encoding="utf-8")) for file in files]
    rows = np.load(run / "trees" / "rows.npy")

    def predict(x: Array) -> list[Any]:
        return [booster.predict(x, num_threads=threads) for booster in boosters]

    return {"trees-lightgbm": (predict, partial(_batches, rows))}


def _batches(rows: Array, batch: int) -> list[tuple[Any, ...]]:
    count = max(1, min(_MOST_CALLS, len(rows) // batch))
    return [
        (rows[places % len(rows)],) for places in np.arange(count * batch).reshape(count, batch)
    ]
