"""The boosted trees that a run is compared with, kept so that they can be timed beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rkd.base.arrays import Array
from rkd.student import saved_format

from .trained import Answers

EXAMPLE_ROWS = 256


@dataclass(frozen=True)
class SavedTrees:
    """LightGBM's boosters, and real `rows` of the features that they read, ready-made."""

    boosters: list[Any]
    rows: Array

    def save(self, run: Path) -> None:
        texts = [booster.model_to_string() for booster in self.boosters]
        saved_format.write(run / "trees", "trees", {"boosters": texts}, {"rows": self.rows})

    @classmethod
    def load(cls, run: Path) -> "SavedTrees | None":
        if not (run / "trees" / "trees.json").exists():
            return None
        from lightgbm import Booster

        description, tensors = saved_format.read(run, "trees")
        with threadpool_limits(1, "openmp"):  # on macOS, more would crash beside torch
            boosters = [Booster(model_str=text) for text in description["boosters"]]
        return cls(boosters, tensors["rows"])

    def calls(self, batch: int = 1) -> tuple[Callable[..., Any], list[tuple[Any, ...]]]:
        """`predict` on one thread, and batches to pass it."""

        def predict(rows: Array) -> list[Any]:
            return [booster.predict(rows, num_threads=1) for booster in self.boosters]

        starts = range(0, len(self.rows), batch)
        return predict, [(self.rows.take(np.arange(s, s + batch), 0, mode="wrap"),) for s in starts]


@dataclass(frozen=True)
class TreeAnswers(Answers):
    trees: SavedTrees
