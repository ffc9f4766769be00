"""The head of a multilabel task."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rkd.base.arrays import Array, sigmoid

from .base import TINY, Named

if TYPE_CHECKING:
    from torch import Tensor

JOINER = re.compile("[,;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
"""What people put between labels, and also inside a label's name. A bar always divides."""


@dataclass(frozen=True)
class Labels(Named):
    """Any number of labels a node. `y` is float32 `[nodes, labels]` of 0 and 1, or a row of NaN.

    A label is given where its probability reaches its place in `thresholds`, or else a half.
    """

    thresholds: list[float] | None = None

    task = "multilabel"

    def listed_in(self, text: str) -> list[str]:
        """The labels in a text with no bar: itself if it is one, or else its parts."""
        return [text] if self.place(text) >= 0 else JOINER.split(text)

    def activate(self, logits: Array) -> Array:
        return sigmoid(logits)

    def logits_of(self, targets: Array) -> Array:
        logits: Array = np.log(targets + TINY) - np.log(1 - targets + TINY)
        return logits

    def decide(self, transformed: Array) -> Array:
        return transformed >= np.asarray(self.thresholds or 0.5, np.float32)

    def targets(self, y: Array) -> Array:
        return y.astype(np.float32)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Binary cross-entropy, summed over the labels."""
        return (logits.logaddexp(logits.new_zeros(())) - targets * logits).sum(1)

    def errors(self, predicted: Array, y: Array) -> Array:
        return np.asarray(-np.log(np.where(y > 0, predicted, 1 - predicted) + TINY).sum(axis=1))

    def wrong(self, predicted: Array, y: Array) -> Array:
        """Its likeliest label is not one of the node's."""
        return np.asarray(y[np.arange(len(y)), predicted.argmax(axis=1)] == 0)

    def measure(self, y: Array) -> str:
        return "average_precision"
