"""The head of a multilabel task."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array, as_list, sigmoid

from .base import TINY, Head, Named

if TYPE_CHECKING:
    from torch import Tensor

JOINER = re.compile("[,;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
"""What people put between labels, and also inside a label's name. A bar always divides."""
_UNLIKELY = np.float32(0.05)
"""Below this, how improbable a label is changes no answer."""


@dataclass(frozen=True)
class Labels(Named):
    """Any number of labels a node. `y` is float32 `[nodes, labels]` of 0 and 1, or a row of NaN.

    A label is given where its probability reaches its place in `thresholds`, or else a half.
    """

    thresholds: list[float] | None = None

    task = "multilabel"
    names_are = "labels, any number to a node"

    def is_sound(self) -> bool:
        return self.thresholds is None or len(self.thresholds) == self.width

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

    def naming(self) -> Callable[[Array], Any]:
        return self._listed

    def _listed(self, decided: Array) -> list[list[Any]]:
        return [list(compress(self.names, row)) for row in decided.tolist()]

    def signals(self, logits: Array) -> dict[str, Array]:
        return {self.output: np.maximum(self.transform(logits), _UNLIKELY)}

    @property
    def takes_thresholds(self) -> bool:
        return True

    def needs_thresholds(self, y: Array) -> bool:
        return True

    def flag_cases(self, logits: Array, y: Array) -> tuple[Array, Array]:
        return self.transform(logits), y > 0

    def flagged(self, decided: Array) -> Array:
        return decided

    def with_thresholds(self, thresholds: list[float]) -> Head:
        return replace(self, thresholds=thresholds)

    def reported_thresholds(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds}

    def no_labels(self, count: int) -> Array:
        return np.full((count, self.width), np.nan, np.float32)

    def _y_of(self, cells: list[Any]) -> Array:
        y = self.no_labels(len(cells))
        for row, cell in zip(y, cells, strict=True):
            names = as_list(cell)
            if isinstance(cell, str):
                names = [name for text in cell.split("|") for name in self.listed_in(text)]
            if given := set(map(self._place_or_gap, names)) - {-1}:
                row[:] = np.isin(np.arange(self.width), list(given))
        return y

    def y_of_places(self, count: int, rows: Array, places: Array) -> Array:
        y = self.no_labels(count)
        y[rows[places >= 0]] = 0
        own = (places >= 0) & (places < self.width)
        y[rows[own], places[own]] = 1
        return y

    def fit(self, y: Array, nodes: Array) -> tuple[Array, Head]:
        kept = np.flatnonzero(y[nodes].any(axis=0))
        return y[:, kept], self._keeping(kept)

    def known(self, y: Array) -> Array:
        return np.asarray(~np.isnan(y[:, 0]))

    def counts(self, y: Array) -> Array:
        return np.asarray((y > 0).sum(axis=0))

    def having(self, y: Array, place: int) -> Array:
        return y[:, place] > 0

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
