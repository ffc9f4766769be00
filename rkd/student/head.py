"""Heads: all that depends on the kind of target.

`logits` are the last layer's outputs and `targets` what `activate` should make of them, both
`[rows, width]`. `y` holds the labels, a row for each node, in the form that each head names.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from rkd.base.arrays import Array, sigmoid, softmax

from . import measures
from .spelling import folded, places_of, text_of

if TYPE_CHECKING:
    from torch import Tensor

Names: TypeAlias = list[str] | list[int] | list[bool] | list[float]
"""Classes or labels, in the type that the training labels had."""
JOINER = re.compile("[,;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
"""What people put between labels, and also inside a label's name. A bar always divides."""
COMMA_ZERO = re.compile(r"(?<=[0-9]),00?$")
"""What follows a whole number that is written with a decimal comma, as in `1,0`."""
_TINY = np.float32(1e-9)


class Head:
    task: ClassVar[str]
    """Its name for `--task`."""
    output: ClassVar[str] = "probabilities"
    """The name of what `transform` gives, in exports and on Triton."""
    unlabelled: ClassVar[float] = np.nan
    """What fills `y` for a node without a label."""

    @property
    def width(self) -> int:
        raise NotImplementedError

    def activate(self, logits: Array) -> Array:
        raise NotImplementedError

    def logits_of(self, targets: Array) -> Array:
        """The inverse of `activate`."""
        raise NotImplementedError

    def transform(self, logits: Array) -> Array:
        """What users are given: probabilities, or a prediction in the label's own units."""
        return self.activate(logits)

    def decide(self, transformed: Array) -> Array:
        """The answer for each row, in the form of `y`."""
        raise NotImplementedError

    def known(self, y: Array) -> Array:
        """Whether each node has a label."""
        known: Array = ~np.isnan(y if y.ndim == 1 else y[:, 0])
        return known

    def only(self, y: Array, nodes: Array) -> Array:
        """A copy of `y` in which no other node has a label."""
        kept = np.full_like(y, self.unlabelled)
        kept[nodes] = y[nodes]
        return kept

    def targets(self, y: Array) -> Array:
        """float32, for labelled nodes."""
        raise NotImplementedError

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`[rows]`, for labels or a teacher's soft ones."""
        raise NotImplementedError

    def errors(self, predicted: Array, y: Array) -> Array:
        """`[rows]`: the loss of activated outputs against labels."""
        raise NotImplementedError

    def wrong(self, predicted: Array, y: Array) -> Array:
        """Whether a teacher's activated outputs count as a mistake on each node."""
        raise NotImplementedError

    def measure(self, y: Array) -> str:
        """The name in `measures.MEASURES` of what chooses models, given the known labels."""
        raise NotImplementedError


@dataclass(frozen=True)
class Named(Head):
    """A head with an output for each of `names`."""

    names: Names

    @property
    def width(self) -> int:
        return len(self.names)

    def place(self, label: Any) -> int:
        """Its place in `names`, or -1, as a value or as text: `1`, `"1"` and `"1.0"` are one."""
        if not isinstance(label, str) and label in self.names:
            return self.names.index(label)
        text = text_of(label)
        if self.names and not isinstance(self.names[0], str):
            text = text.removeprefix("+")
        found = self._places.get(text)
        return self._places.get(folded(text), -1) if found is None else found

    @cached_property
    def _places(self) -> dict[str, int]:
        return places_of(list(map(text_of, self.names)))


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
        logits: Array = np.log(targets + _TINY)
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
        logits: Array = np.log(targets + _TINY) - np.log(1 - targets + _TINY)
        return logits

    def decide(self, transformed: Array) -> Array:
        return transformed >= np.asarray(self.thresholds or 0.5, np.float32)

    def targets(self, y: Array) -> Array:
        return y.astype(np.float32)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Binary cross-entropy, summed over the labels."""
        return (logits.logaddexp(logits.new_zeros(())) - targets * logits).sum(1)

    def errors(self, predicted: Array, y: Array) -> Array:
        return np.asarray(-np.log(np.where(y > 0, predicted, 1 - predicted) + _TINY).sum(axis=1))

    def wrong(self, predicted: Array, y: Array) -> Array:
        """Its likeliest label is not one of the node's."""
        return np.asarray(y[np.arange(len(y)), predicted.argmax(axis=1)] == 0)

    def measure(self, y: Array) -> str:
        return "average_precision"


@dataclass(frozen=True)
class Regression(Head):
    """A number a node. `y` is float64 `[nodes]`, or NaN; the network gives (y - center) / scale."""

    center: float = 0.0
    scale: float = 1.0

    task = "regression"
    output = "prediction"

    @classmethod
    def fitted(cls, y: Array) -> Regression:
        return cls(float(y.mean()), float(y.std()) or 1.0)

    @property
    def width(self) -> int:
        return 1

    def activate(self, logits: Array) -> Array:
        return logits

    def logits_of(self, targets: Array) -> Array:
        return targets

    def transform(self, logits: Array) -> Array:
        """float64, so that a label far from zero keeps its digits."""
        return self.center + self.scale * logits.astype(np.float64)

    def decide(self, transformed: Array) -> Array:
        return transformed[:, 0]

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


def score(head: Head, measure: str, logits: Array, y: Array) -> float:
    """A measure of `measures.MEASURES`, higher being better."""
    return measures.MEASURES[measure](logits, y if isinstance(head, Classes) else head.targets(y))


HEADS = {head.task: head for head in (Classes, Labels, Regression)}
