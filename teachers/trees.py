"""Boosted trees by LightGBM, for one or several outputs.

LightGBM always runs on one thread, and its jobs run side by side. Its own threads would wait for
each other at every split, which is slow on shared cores. On macOS they would also crash: torch and
LightGBM each bring an OpenMP library, and only the first to be loaded can start threads.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

import numpy as np
import torch

# isort: split
import lightgbm  # after torch, for macOS

from rkd.base.arrays import Array, Matrix
from rkd.base.threads import in_parts

_PATIENCE, _MANY_ROWS = 40, 20_000
_FEWEST_PART_ROWS = 256
_SETTINGS = {
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3.0,
    "bin_construct_sample_cnt": 25_000,  # with the usual 200,000, a fifth of the time is binning
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True)
class Trees:
    """One booster, or for independent labels one each. Outputs are logits `[rows, outputs]`."""

    boosters: list[Any]
    task: str
    two_classes: bool

    def logits(self, x: Matrix) -> Array:
        if not len(x):
            return np.empty((0, 1), np.float32)
        threads, parts = torch.get_num_threads(), {}

        def predict(start: int, stop: int) -> int:
            parts[start] = np.column_stack(
                [b.predict(x[start:stop], raw_score=True, num_threads=1) for b in self.boosters]
            )
            return 0

        in_parts(predict, len(x), threads, max(_FEWEST_PART_ROWS, -(-len(x) // threads)))
        raw = np.vstack([parts[start] for start in sorted(parts)])
        return np.asarray(np.c_[-raw, raw] / 2 if self.two_classes else raw, np.float32)


def _labels(targets: Array, task: str) -> list[Array]:
    """What each booster learns."""
    return [targets.argmax(axis=1)] if task == "classification" else list(targets.T.copy())


def _side_by_side(train: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
    """`train(*job, callback)` for each job. The callback ends a training that nobody waits for."""
    abandoned = threading.Event()

    def end_if_abandoned(_: object) -> None:
        if abandoned.is_set():
            raise CancelledError

    with ThreadPoolExecutor(torch.get_num_threads(), "rkd-trees") as pool:
        try:
            return list(pool.map(lambda job: train(*job, end_if_abandoned), jobs))
        finally:
            abandoned.set()


def boost_again(trees: Trees, x: Matrix, targets: Array, weights: Array | None = None) -> Trees:
    """With the same settings and as many rounds, on other rows."""

    def train(old: Any, labels: Array, callback: Any) -> Any:
        settings = old.params | {"num_iterations": old.best_iteration or old.current_iteration()}
        return lightgbm.train(
            settings, lightgbm.Dataset(x, labels, weight=weights), callbacks=[callback]
        )

    jobs = zip(trees.boosters, _labels(targets, trees.task), strict=True)
    return replace(trees, boosters=_side_by_side(train, jobs))


def boost(
    x: Matrix,
    targets: Array,
    task: str,
    folds: list[tuple[Array, Array]],
    rounds: int,
    seed: int,
    weights: Array | None = None,
) -> list[Trees]:
    """A model for each fold's (learned, held out) rows, stopped when the held-out loss rises.

    `targets` is `[rows, outputs]`, one-hot for the task "classification". Fewer `rounds` take
    longer steps. The rows' `weights` should average 1, which the penalties assume.
    """
    count, width = targets.shape
    settings: dict[str, Any] = _SETTINGS | {
        "objective": "l2" if task == "regression" else "binary",
        "learning_rate": float(np.clip(20 / rounds, 0.04, 0.3)),
        "num_leaves": int(np.clip(count**0.5 / 5, 8, 63)),
        "min_data_in_leaf": int(np.clip(count // 20, 2, 20)),
        "feature_fraction": float(np.clip(4 / x.shape[1] ** 0.5, 0.15, 0.7)),
        "max_bin": 255 if count > _MANY_ROWS else 63,
        "seed": seed % (1 << 31),
    }
    two_classes, columns = task == "classification" and width == 2, _labels(targets, task)
    if task == "classification" and not two_classes:
        settings |= {"objective": "multiclass", "num_class": width}

    def train(fold: tuple[Array, Array], some_columns: list[Array], callback: Any) -> list[Any]:
        learned_rows, held_rows = fold
        learned = lightgbm.Dataset(x[learned_rows], params=settings).construct()
        held, boosters = learned.create_valid(x[held_rows], params=settings).construct(), []
        if weights is not None:
            learned.set_weight(weights[learned_rows])
            held.set_weight(weights[held_rows])
        for column in some_columns:
            learned.set_label(column[learned_rows])
            held.set_label(column[held_rows])
            stop = lightgbm.early_stopping(min(_PATIENCE, 3 + rounds // 10), verbose=False)
            boosters.append(
                lightgbm.train(settings, learned, rounds, [held], callbacks=[stop, callback])
            )
        return boosters

    # The columns of one job share the binning of its rows, so there are no more jobs than needed.
    per_job = -(-len(columns) // max(1, torch.get_num_threads() // len(folds)))
    groups = [columns[start : start + per_job] for start in range(0, len(columns), per_job)]
    boosters = list(chain.from_iterable(_side_by_side(train, product(folds, groups))))
    return [
        Trees(boosters[start : start + len(columns)], task, two_classes)
        for start in range(0, len(boosters), len(columns))
    ]
