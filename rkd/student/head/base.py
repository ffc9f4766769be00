"""What every head can be asked.

`logits` are the last layer's outputs and `targets` what `activate` should make of them, both
`[rows, width]`. `y` holds the labels, a row for each node, in the form that each head names.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from rkd.base.arrays import Array, as_list
from rkd.base.errors import RkdError

from .. import measures
from ..spelling import GAPS, folded, places_of, text_of

if TYPE_CHECKING:
    from torch import Tensor

Names: TypeAlias = list[str] | list[int] | list[bool] | list[float]
"""Classes or labels, in the type that the training labels had."""
TINY = np.float32(1e-9)


class Readout(NamedTuple):
    """A score: `chosen` times one logit, plus `others` times each of the rest.

    Unless a caller chooses, it is the logit at `place`, or without that the row's largest.
    """

    chosen: float = 1.0
    others: float = 0.0
    place: int | None = None


class Head:
    task: ClassVar[str]
    """Its name for `--task`."""
    output: ClassVar[str] = "probabilities"
    """The name of what `transform` gives, in exports and on Triton."""
    has_probabilities: ClassVar[bool] = True
    exclusive: ClassVar[bool] = False
    """Whether a node has just one of `names`, so that `activate` gives one distribution."""
    unlabelled: ClassVar[float] = np.nan
    """What fills `y` for a node without a label."""
    names_are: ClassVar[str]
    values_are: ClassVar[str] = "different values"
    """What messages call its `names`, and the distinct rows of `y`."""

    names: Names
    """One for each output, or none if the output is a number."""
    positive: int | None = None
    threshold: float | None = None
    """Of two classes, the one to flag and the probability from which it is flagged."""
    center: float = 0.0
    scale: float = 1.0
    """What turns an activated output into the label's own units."""

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def binary(self) -> bool:
        """Whether it chooses between two classes."""
        return self.exclusive and self.width == 2

    @property
    def description(self) -> str:
        """To follow "this is" in a message."""
        return f"a {self.task} task"

    def is_sound(self) -> bool:
        """Whether its stored numbers fit its outputs, which the kernels take on trust."""
        raise NotImplementedError

    def place(self, label: Any) -> int:
        """Its place in `names`, or -1."""
        return -1

    def comparable_with(self, other: Head) -> bool:
        """Whether the two answer the same question, so that their scores may be compared."""
        return self.task == other.task

    # From logits to answers.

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

    @property
    def decides_by_argmax(self) -> bool:
        """Whether the answer is simply the place of the largest output."""
        return self.exclusive and self.threshold is None

    def naming(self) -> Callable[[Array], Any]:
        """A function from what `decide` gives to what `predict` gives. Every call runs it."""
        raise NotImplementedError

    @property
    def readout(self) -> Readout:
        """The score that `explain` accounts for."""
        return Readout(self.scale)

    def signals(self, logits: Array) -> dict[str, Array]:
        """By name, `[rows, signals]`: the numbers in which a drift of its answers would show."""
        return {self.output: self.transform(logits)}

    # Thresholds. What reaches its threshold is "flagged".

    @property
    def takes_thresholds(self) -> bool:
        return False

    def needs_thresholds(self, y: Array) -> bool:
        """Whether these labels call for fitted thresholds, even where the user states no aim."""
        return False

    def flag_cases(self, logits: Array, y: Array) -> tuple[Array, Array] | None:
        """The probability and the truth of all that can be flagged, `[nodes, flags]`, if any."""
        return None

    def flagged(self, decided: Array) -> Array:
        """Which of `decide`'s answers reached a threshold."""
        return np.zeros(decided.shape, bool)

    def with_positive(self, place: int) -> Head:
        """For a `binary` head."""
        raise NotImplementedError

    def with_thresholds(self, thresholds: list[float]) -> Head:
        """One for each column of `flag_cases`."""
        raise NotImplementedError

    def reported_thresholds(self) -> dict[str, Any]:
        """For a head that has `flag_cases`."""
        raise NotImplementedError

    # Labels.

    def no_labels(self, count: int) -> Array:
        """`y` for so many nodes without a label."""
        return np.full(count, self.unlabelled)

    def y_of(self, labels: Any) -> Array:
        """From a user's label for each node: a class, names listed or joined, a number or a gap."""
        cells = as_list(labels)
        return self._y_of([None if type(cell).__name__ == "NAType" else cell for cell in cells])

    def _y_of(self, cells: list[Any]) -> Array:
        raise NotImplementedError

    def fit(self, y: Array, nodes: Array) -> tuple[Array, Head]:
        """The head that the labels of `nodes` alone would give, and all of `y` in its form."""
        raise NotImplementedError

    def known(self, y: Array) -> Array:
        """Whether each node has a label."""
        raise NotImplementedError

    def strange(self, y: Array) -> Array:
        """Whether each node has a class that this head lacks."""
        return np.zeros(len(y), bool)

    def only(self, y: Array, nodes: Array) -> Array:
        """A copy of `y` in which no other node has a label."""
        kept = np.full_like(y, self.unlabelled)
        kept[nodes] = y[nodes]
        return kept

    def strata(self, y: Array) -> Array:
        """For each node, the group that a split shares out evenly, or -1 if it has no label."""
        return np.where(self.known(y), 0, -1)

    def class_shares(self, y: Array) -> Array | None:
        """Of the classes among these labelled nodes, if a node has one class."""
        return None

    def counts(self, y: Array) -> Array:
        """For each of `names`, how many of these labelled nodes, or answers, have it."""
        raise NotImplementedError

    def having(self, y: Array, place: int) -> Array:
        """Whether each node has the name at `place`."""
        raise NotImplementedError

    def distance(self, y: Array, other: Array) -> float:
        """How far apart two labels for each node are, on average."""
        return float(np.mean(np.abs(1.0 * y - other)))

    # Training.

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

    def score(self, measure: str, logits: Array, y: Array) -> float:
        """A measure of `measures.MEASURES`, higher being better."""
        return measures.MEASURES[measure](logits, self.targets(y))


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

    def comparable_with(self, other: Head) -> bool:
        places = sorted(self.place(str(name)) for name in other.names)
        return super().comparable_with(other) and places == list(range(self.width))

    def y_of_places(self, count: int, rows: Array, places: Array) -> Array:
        """`y` for `count` nodes, from each label's row and its place in `names`.

        The place of a gap is -1, and that of a name which this head lacks is `width`.
        """
        raise NotImplementedError

    def _place_or_gap(self, label: Any) -> int:
        found = self.place(label)
        if found < 0 and text_of(label) not in GAPS:
            raise RkdError(f"The label {label!r} is not one of this student's {self.names!r:.200}.")
        return found

    def _keeping(self, places: Array) -> Self:
        return replace(self, names=np.array(self.names, object)[places].tolist())
