"""What a row hears of other rows, and the operation that serves it.

`soft_labels` stores the teachers' answers for each node. `listener` learns the stored vectors
from `episodes`, in which rows leave the graph and come back as new ones. With times, rows hear a
`memory` of the earlier ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from rkd.base.arrays import Array, Matrix
from rkd.student.operations import Pool, Recall

from .groups import Pooled


@dataclass(frozen=True)
class Passes:
    """`count` matrices with a row for each example. `make` gives each, when it is first read."""

    count: int
    make: Callable[[int], Matrix | Pooled]
    groups: Array | None = None
    """A number for each column, if a noisy copy may take each group from another row."""
    _made: dict[int, Matrix | Pooled] = field(default_factory=dict)

    def of(self, rows: Array, version: int) -> Matrix:
        return self.whole(version)[rows]

    def whole(self, version: int) -> Matrix | Pooled:
        if (number := version % self.count) not in self._made:
            self._made[number] = self.make(number)
        return self._made[number]


@dataclass(frozen=True)
class Context:
    """`heard` is what `operation` would give each example, were it a new row."""

    operation: Pool | Recall
    heard: Passes
    stale: Passes | None = None
    """The same from memories that have not been kept fed, which only the student learns."""
    own_gain: float = 1.0
    """Below 1, a row's own features are learned more slowly than what it hears."""
