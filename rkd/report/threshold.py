"""Choosing the probability from which a class or label is given, for the aim that a user states."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.head import Head
from rkd.training.settings import Settings, check_choice

from .estimates import Ranking
from .figures import rarer_class

LIKELIEST = 0.5
_FEWEST_POSITIVES = 30
"""A label with fewer would get a threshold fitted to chance, so it takes that of all labels."""
_FEWEST_FLAGGED = 10
"""A precision measured on fewer nodes says little."""


@dataclass(frozen=True)
class Aim:
    """The best `f1`, or a `level` of `precision`, `recall` or `share` flagged."""

    kind: str = "f1"
    level: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Aim":
        kind, equals, number = (part.strip() for part in text.lower().partition("="))
        if kind == "f1" and not equals:
            return cls()
        try:
            level = float(number)
        except ValueError:
            level = 0.0
        if kind not in ("precision", "recall", "share") or not 0 < level <= 1:
            raise RkdError(
                f"--aim cannot be {text!r}. It takes f1, or precision, recall or share with a "
                "number above 0 and up to 1, such as precision=0.9."
            )
        return cls(kind, level)

    def __str__(self) -> str:
        return "f1" if self.kind == "f1" else f"{self.kind}={self.level:g}"

    def threshold(self, probabilities: Array, truth: Array) -> float:
        """Midway between the lowest probability to flag and the next."""
        ranking = Ranking.of(probabilities.astype(np.float32), truth)
        step = self._step(ranking)
        lowest, following = np.append(ranking.scores, np.float32(0))[step : step + 2]
        middle = (lowest + following) / np.float32(2)
        return float(middle if middle > following else lowest)

    def _step(self, ranking: Ranking) -> int:
        if self.kind == "f1":
            return int(ranking.f1.argmax())
        if self.kind == "recall":
            return int((ranking.recall >= self.level).argmax())
        if self.kind == "share":
            return int(np.abs(ranking.flagged / ranking.flagged[-1] - self.level).argmin())
        # The most recall at that precision, or at the best precision if that is out of reach.
        precision = ranking.precision * (ranking.flagged >= min(_FEWEST_FLAGGED, ranking.positives))
        precise = precision >= min(self.level, precision.max())
        return int(np.where(precise, ranking.hits, -1).argmax())


def check_aim(head: Head, settings: Settings) -> None:
    """Refuse an `--aim` or a `--positive` that does not fit these labels."""
    if settings.aim is not None:
        Aim.parse(settings.aim)
        if not head.takes_thresholds:
            raise RkdError(
                f"--aim is for two classes or a multilabel task, and this is {head.description}."
            )
    if settings.positive is not None:
        if not head.binary:
            raise RkdError(f"--positive is for two classes, and this is {head.description}.")
        if head.place(settings.positive) < 0:
            check_choice("class", settings.positive, [str(name) for name in head.names])


def aim_for(head: Head, settings: Settings, y: Array) -> Aim | None:
    """None leaves the likeliest class. `y` holds the known labels."""
    if settings.aim is not None:
        return Aim.parse(settings.aim)
    named_positive = head.binary and settings.positive is not None
    return Aim() if named_positive or head.needs_thresholds(y) else None


def with_positive(head: Head, settings: Settings, y: Array) -> Head:
    if not head.binary:
        return head
    named = settings.positive
    return head.with_positive(rarer_class(y) if named is None else head.place(named))


def with_threshold(head: Head, aim: Aim | None, logits: Array, y: Array) -> Head:
    """`logits` come from a model that did not learn the labels `y`."""
    if not (cases := head.flag_cases(logits, y)):
        return head
    probabilities, truth = cases
    shared = aim.threshold(probabilities, truth) if aim and truth.any() else LIKELIEST
    thresholds = [
        aim.threshold(stated, due) if aim and due.sum() >= _FEWEST_POSITIVES else shared
        for stated, due in zip(probabilities.T, truth.T, strict=True)
    ]
    return head.with_thresholds(thresholds)
