"""The head of a regression."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from ..number_cells import number
from .base import Head, Names

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Regression(Head):
    """A number a node. `y` is float64 `[nodes]`, or NaN; the network gives (y - center) / scale."""

    center: float = 0.0
    scale: float = 1.0

    task = "regression"
    output = "prediction"
    has_probabilities = False

    @classmethod
    def fitted(cls, y: Array) -> Regression:
        return cls(float(y.mean()), float(y.std()) or 1.0)

    @cached_property
    def names(self) -> Names:  # type: ignore[override]
        return []

    @property
    def width(self) -> int:
        return 1

    def is_sound(self) -> bool:
        return math.isfinite(self.center) and math.isfinite(self.scale)

    def activate(self, logits: Array) -> Array:
        return logits

    def logits_of(self, targets: Array) -> Array:
        return targets

    def transform(self, logits: Array) -> Array:
        """float64, so that a label far from zero keeps its digits."""
        return self.center + self.scale * logits.astype(np.float64)

    def decide(self, transformed: Array) -> Array:
        return transformed[:, 0]

    def naming(self) -> Callable[[Array], Any]:
        return np.asarray

    def _y_of(self, cells: list[Any]) -> Array:
        y = np.array([number(cell) for cell in cells], np.float64)
        if np.isinf(y).any():
            raise RkdError("A label is infinite.")
        return y

    def fit(self, y: Array, nodes: Array) -> tuple[Array, Head]:
        return y, self.fitted(y[nodes])

    def known(self, y: Array) -> Array:
        return np.asarray(~np.isnan(y))

    def targets(self, y: Array) -> Array:
        return ((y[:, None] - self.center) / self.scale).astype(np.float32)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Half the squared error."""
        return (logits - targets).square().sum(1) / 2

    def errors(self, predicted: Array, y: Array) -> Array:
        return np.asarray(np.square(predicted - self.targets(y))[:, 0] / 2)

    def wrong(self, predicted: Array, y: Array) -> Array:
        """It is off by more than half the labels' standard deviation."""
        return np.asarray(np.abs(predicted - self.targets(y))[:, 0] > 0.5)

    def measure(self, y: Array) -> str:
        return "r2"
