"""The head of a classification."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array, softmax

from .. import measures
from ..spelling import text_of
from .base import TINY, Head, Named, Readout

if TYPE_CHECKING:
    from torch import Tensor

COMMA_ZERO = re.compile(r"(?<=[0-9]),00?$")
"""What follows a whole number that is written with a decimal comma, as in `1,0`."""


@dataclass(frozen=True)
class Classes(Named):
    """One class a node. `y` is int64 `[nodes]`: a place in `names`, or -1.

    Of two classes, number `positive` is the answer where its probability reaches `threshold`.
    Without a threshold, the answer is the likeliest class.
    """

    positive: int | None = None
    threshold: float | None = None

    task = "classification"
    exclusive = True
    unlabelled = -1
    names_are = values_are = "classes"

    @property
    def description(self) -> str:
        return f"{self.width} classes"

    def is_sound(self) -> bool:
        if self.threshold is None or self.positive is None:
            return True
        return self.binary and self.positive in (0, 1)

    def place(self, label: Any) -> int:
        found = super().place(label)
        return super().place(COMMA_ZERO.sub("", text_of(label))) if found < 0 else found

    def comparable_with(self, other: Head) -> bool:
        """Of several classes, one student may know more than the other."""
        several = isinstance(other, Classes) and min(self.width, other.width) > 2
        return several or super().comparable_with(other)

    def activate(self, logits: Array) -> Array:
        return softmax(logits)

    def logits_of(self, targets: Array) -> Array:
        logits: Array = np.log(targets + TINY)
        return logits

    def decide(self, transformed: Array) -> Array:
        if self.threshold is None or self.positive is None:
            return np.asarray(transformed.argmax(axis=1))
        flagged = transformed[:, self.positive] >= np.float32(self.threshold)
        return np.where(flagged, self.positive, 1 - self.positive)

    def naming(self) -> Callable[[Array], Any]:
        texts = self.names and isinstance(self.names[0], str)
        return np.array(self.names, object if texts else None).__getitem__

    @property
    def readout(self) -> Readout:
        """A class's logit less the other's, or less the mean of several."""
        if self.binary:
            return Readout(1, -1, 1 if self.positive is None else self.positive)
        return Readout(1 - 1 / self.width, -1 / self.width)

    def signals(self, logits: Array) -> dict[str, Array]:
        chances = self.transform(logits)
        if self.width <= 2:
            return {self.output: chances[:, 1:]}
        return {
            "class": chances.argmax(axis=1)[:, None],
            "confidence": chances.max(axis=1)[:, None],
        }

    @property
    def takes_thresholds(self) -> bool:
        return self.binary

    def needs_thresholds(self, y: Array) -> bool:
        """Where one of two classes is much the commoner."""
        return self.binary and self.measure(y) == "roc_auc"

    def flag_cases(self, logits: Array, y: Array) -> tuple[Array, Array] | None:
        if self.positive is None:
            return None
        return self.transform(logits)[:, [self.positive]], (y == self.positive)[:, None]

    def flagged(self, decided: Array) -> Array:
        return np.asarray(decided == self.positive)

    def with_positive(self, place: int) -> Head:
        return replace(self, positive=place)

    def with_thresholds(self, thresholds: list[float]) -> Head:
        (threshold,) = thresholds
        return replace(self, threshold=threshold)

    def reported_thresholds(self) -> dict[str, Any]:
        return {"positive": self.names[self.positive or 0], "threshold": self.threshold}

    def _y_of(self, cells: list[Any]) -> Array:
        return np.array(list(map(self._place_or_gap, cells)), np.int64)

    def y_of_places(self, count: int, rows: Array, places: Array) -> Array:
        return places

    def fit(self, y: Array, nodes: Array) -> tuple[Array, Head]:
        kept = np.unique(y[nodes])
        numbers = np.full(self.width + 1, -1)
        numbers[kept] = np.arange(len(kept))
        return numbers[y], self._keeping(kept)

    def known(self, y: Array) -> Array:
        return y >= 0

    def strange(self, y: Array) -> Array:
        return np.asarray(y == self.width)

    def strata(self, y: Array) -> Array:
        return y

    def class_shares(self, y: Array) -> Array:
        return np.unique(y, return_counts=True)[1] / max(1, len(y))

    def counts(self, y: Array) -> Array:
        return np.bincount(y, minlength=self.width)

    def having(self, y: Array, place: int) -> Array:
        return np.asarray(y == place)

    def distance(self, y: Array, other: Array) -> float:
        return float(np.mean(y != other))

    def targets(self, y: Array) -> Array:
        return np.asarray(y[:, None] == np.arange(self.width), np.float32)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """KL(target || student)."""
        log_student = logits.T.contiguous().log_softmax(0).T  # the long axis vectorises
        return (targets.xlogy(targets) - targets * log_student).sum(1)

    def errors(self, predicted: Array, y: Array) -> Array:
        return -self.logits_of(predicted[np.arange(len(y)), y])

    def wrong(self, predicted: Array, y: Array) -> Array:
        return np.asarray(predicted.argmax(axis=1) != y)

    def measure(self, y: Array) -> str:
        return measures.selection_measure(y, self.width)

    def score(self, measure: str, logits: Array, y: Array) -> float:
        return measures.MEASURES[measure](logits, y)
