"""Choosing the probability from which a class or label is given, for the aim that a user states."""

import math
from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.head import Head
from rkd.training.settings import Settings, check_choice

from .estimates import Ranking
from .figures import rarer_class
from .stakes import NO_STAKES, Stakes, as_weighed

LIKELIEST = 0.5
NEEDS_DATES = "--aim alerts counts by the day, so it needs a --time-column of dates."
_MOST = {"precision": 1, "recall": 1, "fpr": 1, "share": 1, "alerts": math.inf}
"""The aims that have a level, each with its highest."""
_FEWEST_POSITIVES = 30
"""A label with fewer would get a threshold fitted to chance, so it takes that of all labels."""
_FEWEST_FLAGGED = 10
"""A precision measured on fewer nodes says little."""


@dataclass(frozen=True)
class Aim:
    """The best `f1`, the least `cost`, or a `level` of one of `_MOST`."""

    kind: str = "f1"
    level: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Aim":
        kind, equals, number = (part.strip() for part in text.lower().partition("="))
        if kind in ("f1", "cost") and not equals:
            return cls(kind)
        try:
            level = float(number)
        except ValueError:
            level = 0.0
        if not (0 < level <= _MOST.get(kind, 0) and math.isfinite(level)):
            raise RkdError(
                f"--aim cannot be {text!r}. It takes f1; precision, recall, fpr or share with a "
                "number above 0 and up to 1, such as precision=0.9; alerts a day, such as "
                "alerts=50; or cost, with --review-cost and --loss-column."
            )
        return cls(kind, level)

    def __str__(self) -> str:
        return f"{self.kind}={self.level:g}" if self.kind in _MOST else self.kind

    @property
    def needs_labels(self) -> bool:
        return self.kind not in ("share", "alerts")

    @property
    def measure(self) -> str:
        """The figure that says how well it is met."""
        named = {"fpr": "false_positive_rate", "share": "flagged", "alerts": "alerts_a_day"}
        return (named | {"cost": "saved"}).get(self.kind, self.kind)

    def threshold(self, probabilities: Array, truth: Array, stakes: Stakes = NO_STAKES) -> float:
        """Midway between the lowest probability to flag and the next. Each has a row a node."""
        stated, truth = (cases.reshape(len(truth), -1) for cases in (probabilities, truth))
        ranking = Ranking.of(stated.astype(np.float32), truth, stakes.counts(len(truth)))
        # Where no step should be flagged, the one above them all stands in, even above 1.
        above = max(np.float32(1), np.nextafter(ranking.scores[0], np.float32(2)))
        step = self._step(ranking, truth, stakes) + 1
        lowest, following = np.r_[above, ranking.scores, 0].astype(np.float32)[step : step + 2]
        middle = (lowest + following) / np.float32(2)
        return float(middle if middle > following else lowest)

    def _step(self, ranking: Ranking, truth: Array, stakes: Stakes) -> int:
        """The last step to flag, or -1 for none."""
        if self.kind == "f1":
            return int(ranking.f1.argmax())
        if self.kind == "recall":
            return int((ranking.recall >= self.level).argmax())
        if self.kind == "fpr":
            false = ranking.summed(stakes.counts(len(truth))[:, None] * ~truth)
            return int(false.searchsorted(self.level * false[-1], "right")) - 1
        if self.kind == "cost":
            return int(np.r_[0, ranking.summed(stakes.gains(truth[:, 0]))].argmax()) - 1
        if not self.needs_labels:
            share = self.level / ((self.kind == "alerts" and stakes.rows_a_day) or 1)
            return int(np.abs(ranking.flagged / ranking.flagged[-1] - share).argmin())
        # The most recall at that precision, or at the best precision if that is out of reach.
        precision = ranking.precision * (ranking.summed() >= min(_FEWEST_FLAGGED, truth.sum()))
        precise = precision >= min(self.level, precision.max())
        return int(np.where(precise, ranking.hits, -1).argmax())


def check_aim(head: Head, settings: Settings) -> None:
    """Refuse an aim, a positive class or costs that do not fit these labels or one another."""
    aim = None if settings.aim is None else Aim.parse(settings.aim)
    if aim and not head.takes_thresholds:
        raise RkdError(
            f"--aim is for two classes or a multilabel task, and this is {head.description}."
        )
    told = {
        "--aim alerts": aim and aim.kind == "alerts",
        "--aim cost": aim and aim.kind == "cost",
        "--positive": settings.positive is not None,
    }
    for flag, given in told.items():
        if given and not head.binary:
            raise RkdError(f"{flag} is for two classes, and this is {head.description}.")
    if settings.positive is not None and head.place(settings.positive) < 0:
        check_choice("class", settings.positive, [str(name) for name in head.names])
    if told["--aim cost"] or settings.loss_column or settings.review_cost is not None:
        check_costs(head, settings.loss_column, settings.review_cost)


def check_costs(head: Head, loss_column: str | None, review_cost: float | None) -> None:
    if not head.binary:
        raise RkdError(f"--loss-column is for two classes, and this is {head.description}.")
    if not loss_column or review_cost is None:
        raise RkdError("Counting money needs both --loss-column and --review-cost.")
    if not 0 <= review_cost < math.inf:
        raise RkdError(f"--review-cost must be a finite number of 0 or more, not {review_cost}.")


def telling_labels(head: Head, y: Array, stakes: Stakes) -> Array:
    """The labels by which a class counts as rare. Sampling may have made two classes look even."""
    by_weight = head.binary and not head.needs_thresholds(y)
    return as_weighed(y, stakes.weights) if by_weight and stakes.weights is not None else y


def aim_for(head: Head, settings: Settings, y: Array) -> Aim | None:
    """None leaves the likeliest class. `y` holds the known labels."""
    if settings.aim is not None:
        return Aim.parse(settings.aim)
    if settings.loss_column:
        return Aim("cost")
    named_positive = head.binary and settings.positive is not None
    return Aim() if named_positive or head.needs_thresholds(y) else None


def with_positive(head: Head, named: str | None, y: Array) -> Head:
    if not head.binary:
        return head
    return head.with_positive(rarer_class(y) if named is None else head.place(named))


def with_threshold(head: Head, aim: Aim | None, logits: Array, y: Array, stakes: Stakes) -> Head:
    """`logits` come from a model that did not learn the labels `y`."""
    if not (cases := head.flag_cases(logits, y)):
        return head
    probabilities, truth = cases
    reachable = aim and (truth.any() or not aim.needs_labels)
    shared = aim.threshold(probabilities, truth, stakes) if aim and reachable else LIKELIEST
    thresholds = [
        aim.threshold(stated, due, stakes) if aim and due.sum() >= _FEWEST_POSITIVES else shared
        for stated, due in zip(probabilities.T, truth.T, strict=True)
    ]
    return head.with_thresholds(thresholds)
