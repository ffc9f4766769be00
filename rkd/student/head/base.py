"""What every head can be asked.

`logits` are the last layer's outputs and `targets` what `activate` should make of them, both
`[rows, width]`. `y` holds the labels, a row for each node, in the form that each head names.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from rkd.base.arrays import Array

from ..spelling import folded, places_of, text_of

if TYPE_CHECKING:
    from torch import Tensor

Names: TypeAlias = list[str] | list[int] | list[bool] | list[float]
"""Classes or labels, in the type that the training labels had."""
TINY = np.float32(1e-9)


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
