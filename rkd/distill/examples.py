"""The rows that every model of a run learns from, each independent of the others.

A row comes in several *versions*. In each *pass* it hears other things, since other rows are
missing from the graph. A *noisy copy* of a pass takes some of its columns from another row, and
has no label but a teacher's answer. A *stale* version hears a memory that has not been kept fed,
and is taught the answer to the first pass. A batch of any version is made when it is asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.data.graph import Graph
from rkd.data.splits import and_copies
from rkd.student.head import Head

from .context import Context, Passes
from .inputs import Inputs

CHUNK_ROWS = 2048
"""So few that a model's hidden values stay in the cache."""
_SWAPPED_SHARE = 0.2
_MOST_SWAP_GROUPS, _PATTERNS = 512, 4093
_STRIDE = 1_000_003
"""A prime, so that each version pairs the rows differently."""


@dataclass(frozen=True)
class Batch:
    """Version `version` of the examples `rows`. `features` and `places` are as `Inputs` gives."""

    examples: "Examples"
    rows: Array
    version: int
    features: Matrix
    places: Array

    @property
    def nodes(self) -> Array:
        """The rows' numbers in the whole graph."""
        return np.asarray(self.examples.nodes[self.rows])

    @property
    def heard(self) -> Matrix:
        """What the student's last input operation gives."""
        context, stale = self.examples.context, self.version - self.examples.taught_versions
        assert context is not None
        if context.stale and stale >= 0:
            return context.stale.of(self.rows, stale)
        return self.examples.version_of(context.heard, self.rows, self.version)

    @property
    def statistics(self) -> Array:
        """What trees read of the rows' neighbours."""
        assert self.examples.statistics is not None
        return np.asarray(
            self.examples.version_of(self.examples.statistics, self.rows, self.version)
        )


@dataclass(frozen=True)
class Examples:
    """Example i is node `nodes[i]` of the whole `graph`; the nodes are sorted.

    `features` and `places` have a row for each example.
    """

    graph: Graph
    nodes: Array
    inputs: Inputs
    features: Matrix
    places: Array
    context: Context | None = None
    statistics: Passes | None = None
    noisy_copies: int = 0

    @classmethod
    def of(cls, graph: Graph, nodes: Array, inputs: Inputs, x: Matrix) -> "Examples":
        """`x` are the nodes' features."""
        return cls(graph, nodes, inputs, inputs.scaled(x), inputs.places(x))

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def head(self) -> Head:
        return self.graph.head

    @property
    def alone(self) -> "Examples":
        """Hearing nothing, as a plain student has them."""
        return replace(self, context=None, statistics=None)

    @property
    def clean(self) -> "Examples":
        """Without the noisy copies, which have no labels."""
        return replace(self, noisy_copies=0)

    @cached_property
    def y(self) -> Array:
        return np.asarray(self.graph.y[self.nodes])

    @cached_property
    def targets(self) -> Array:
        """`[examples, head.width]`, zeros where there is no label."""
        targets, known = np.zeros((len(self), self.head.width), np.float32), self.head.known(self.y)
        targets[known] = self.head.targets(self.y[known])
        return targets

    @property
    def weighted(self) -> bool:
        return self.graph.weights is not None

    @cached_property
    def weights(self) -> Array:
        """How much each example counts, in all of its versions."""
        given = self.graph.weights
        return np.ones(len(self), np.float32) if given is None else given[self.nodes]

    @cached_property
    def train(self) -> Array:
        return np.flatnonzero(np.isin(self.nodes, self.graph.train))

    @cached_property
    def val(self) -> Array:
        return np.flatnonzero(np.isin(self.nodes, self.graph.val))

    @cached_property
    def unlabelled(self) -> Array:
        return np.flatnonzero(~self.head.known(self.y))

    @cached_property
    def times(self) -> Array | None:
        return None if self.graph.times is None else self.graph.times[self.nodes]

    @cached_property
    def copies(self) -> Array | None:
        """As in `Graph`: rows that the table itself repeats."""
        return None if self.graph.copies is None else self.graph.copies[self.nodes]

    def and_copies(self, rows: Array) -> Array:
        return and_copies(rows, self.copies)

    @property
    def passes(self) -> int:
        return self.context.heard.count if self.context else 1

    @property
    def taught_versions(self) -> int:
        """The passes, then the noisy copies: those that teachers answer."""
        return self.passes + self.noisy_copies

    @property
    def versions(self) -> int:
        """The stale ones come last."""
        stale = self.context.stale if self.context else None
        return self.taught_versions + (stale.count if stale else 0)

    def version_of(self, passes: Passes, rows: Array, version: int) -> Matrix:
        own = passes.of(rows, version)
        if version < self.passes or passes.groups is None:
            return own
        others, swapped = self._swaps(rows, version)
        groups = -1 - passes.groups % _MOST_SWAP_GROUPS  # from the end, apart from the features'
        return _mixed(own, passes.of(others, version), swapped, groups)

    def _swaps(self, rows: Array, version: int) -> tuple[Array, Array]:
        """For each row: the row that it takes from, and whether it takes each group."""
        turn = rows + version * _STRIDE
        return self._shuffled[turn % len(self)], self._patterns[turn % _PATTERNS]

    def batch(self, rows: Array, version: int = 0) -> Batch:
        features, places = self.features[rows], self.places[rows]
        if self.passes <= version < self.taught_versions:
            (others, swapped), groups = self._swaps(rows, version), self._swap_groups
            features = _mixed(features, self.features[others], swapped, groups)
            if bins := self.inputs.bins:
                places = _mixed(places, self.places[others], swapped, groups[bins.features])
        return Batch(self, rows, version, features, places)

    def batches(self, rows: Array | None = None, version: int = 0) -> Iterator[Batch]:
        """`rows`, or all, a chunk at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        for start in range(0, max(len(rows), 1), CHUNK_ROWS):
            yield self.batch(rows[start : start + CHUNK_ROWS], version)

    @cached_property
    def _swap_groups(self) -> Array:
        """For each feature, a number that it shares with the features that must change with it."""
        groups, encoding = np.arange(self.features.shape[1]), self.graph.encoding
        for column in encoding.columns if encoding else []:
            if encoding and column.kind in ("number", "time", "category"):
                groups[encoding.slices[column.name]] = encoding.slices[column.name].start
        return np.unique(groups, return_inverse=True)[1] % _MOST_SWAP_GROUPS

    @cached_property
    def _patterns(self) -> Array:
        """`[patterns, groups]`: whether each group is swapped."""
        heard = self.statistics is not None and self.statistics.groups is not None
        shape = _PATTERNS, self._swap_groups.max() + 1 + _MOST_SWAP_GROUPS * heard
        return np.random.default_rng(0).random(shape) < _SWAPPED_SHARE

    @cached_property
    def _shuffled(self) -> Array:
        return np.random.default_rng(0).permutation(len(self))


def _mixed(own: Matrix, others: Matrix, swapped: Array, groups: Array) -> Matrix:
    """`own`, but `others` where `swapped` `[rows, groups]` says so of a column's group."""
    if not is_sparse(own):
        return np.where(swapped[:, groups], others, own)
    for part, wanted in ((own, False), (others, True)):
        rows = np.repeat(np.arange(part.shape[0]), np.diff(part.indptr))
        part.data *= swapped[rows, groups[part.indices]] == wanted
    return own + others
