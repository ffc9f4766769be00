"""Boosted trees by LightGBM, for one or several outputs."""

from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
import torch

from rkd.base.arrays import Array, Matrix

_PATIENCE, _MANY_ROWS = 40, 20_000
_SETTINGS = {
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3.0,
    "deterministic": True,
    "force_col_wise": True,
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
        threads = torch.get_num_threads()
        raw = np.column_stack(
            [b.predict(x, raw_score=True, num_threads=threads) for b in self.boosters]
        )
        return np.asarray(np.c_[-raw, raw] / 2 if self.two_classes else raw, np.float32)


def _labels(targets: Array, task: str) -> list[Array]:
    """What each booster learns."""
    return [targets.argmax(axis=1)] if task == "classification" else list(targets.T)


def boost_again(trees: Trees, x: Matrix, targets: Array) -> Trees:
    """With the same settings and as many rounds, on other rows."""
    boosters = []
    for old, labels in zip(trees.boosters, _labels(targets, trees.task), strict=True):
        settings = old.params | {"num_iterations": old.best_iteration or old.current_iteration()}
        boosters.append(lightgbm.train(settings, lightgbm.Dataset(x, labels)))
    return replace(trees, boosters=boosters)


def boost(
    x: Matrix, targets: Array, task: str, folds: list[tuple[Array, Array]], rounds: int, seed: int
) -> list[Trees]:
    """A model for each fold's (learned, held out) rows, stopped when the held-out loss rises.

    `targets` is `[rows, outputs]`, one-hot for the task "classification". Fewer `rounds` take
    longer steps.
    """
    count, width = targets.shape
    settings: dict[str, Any] = _SETTINGS | {
        "objective": "l2" if task == "regression" else "binary",
        "learning_rate": float(np.clip(20 / rounds, 0.04, 0.3)),
        "num_leaves": int(np.clip(count**0.5 / 5, 8, 63)),
        "min_data_in_leaf": int(np.clip(count // 20, 2, 20)),
        "feature_fraction": float(np.clip(4 / x.shape[1] ** 0.5, 0.15, 0.7)),
        "max_bin": 255 if count > _MANY_ROWS else 63,
        "num_threads": torch.get_num_threads(),
        "seed": seed % (1 << 31),
    }
    two_classes, columns = task == "classification" and width == 2, _labels(targets, task)
    if task == "classification" and not two_classes:
        settings |= {"objective": "multiclass", "num_class": width}
    models = []
    for learned_rows, held_rows in folds:
        learned = lightgbm.Dataset(x[learned_rows], params=settings).construct()
        held, boosters = learned.create_valid(x[held_rows], params=settings).construct(), []
        for column in columns:
            learned.set_label(column[learned_rows])
            held.set_label(column[held_rows])
            stop = lightgbm.early_stopping(min(_PATIENCE, 3 + rounds // 10), verbose=False)
            boosters.append(lightgbm.train(settings, learned, rounds, [held], callbacks=[stop]))
        models.append(Trees(boosters, task, two_classes))
    return models
