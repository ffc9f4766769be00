"""The head of a classification."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array, softmax

from .. import measures
from ..spelling import text_of
from .base import TINY, Named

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
    unlabelled = -1

    def place(self, label: Any) -> int:
        found = super().place(label)
        return super().place(COMMA_ZERO.sub("", text_of(label))) if found < 0 else found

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

    def known(self, y: Array) -> Array:
        return y >= 0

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
