"""The very models behind a contest rival's answers, so that what is scored is what is timed."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.training.saved_trees import EXAMPLE_ROWS, SavedTrees


@dataclass(frozen=True)
class LinearRival:
    """A scikit-learn classifier, in the shape of `SavedTrees`."""

    model: Any
    rows: Matrix
    boosters: list[Any] = field(default_factory=list)

    def calls(self, batch: int = 1) -> tuple[Callable[..., Any], list[tuple[Any, ...]]]:
        count = self.rows.shape[0]
        batches = (np.arange(start, start + batch) % count for start in range(0, count, batch))
        return self.model.predict, [(self.rows[rows],) for rows in batches]


Rival = SavedTrees | LinearRival


def answers_and_rival(answer: Callable[[], Array]) -> tuple[Array, Rival]:
    """A contest's rival returns only its answers, so its models are caught as they predict."""
    from lightgbm import Booster
    from sklearn.linear_model import LogisticRegression

    with ExitStack() as stack:
        trees, linear = [
            stack.enter_context(
                patch.object(kind, "predict", autospec=True, side_effect=kind.predict)
            )
            for kind in (Booster, LogisticRegression)
        ]
        answers = answer()
    if trees.called and not linear.called:
        boosters, rows = [call.args[0] for call in trees.call_args_list], trees.call_args.args[1]
        again = np.column_stack([booster.predict(rows) for booster in boosters])
        if np.array_equal(again, answers.reshape(len(answers), -1)):
            return answers, SavedTrees(boosters, rows[:EXAMPLE_ROWS].astype(np.float32))
    if linear.call_count == 1 and not trees.called:
        model, rows = linear.call_args.args
        if np.array_equal(model.predict(rows), answers.argmax(axis=1)):
            return answers, LinearRival(model, rows[:EXAMPLE_ROWS])
    raise RkdError(
        "The rival's answers are not those of LightGBM's boosters or of one logistic regression, "
        "so it cannot be timed."
    )
