"""Listed edges as relations: who hears whom, by type and direction, and with what weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.student.neighbors import Relation
from rkd.student.spelling import folded, places_of

MOST_EDGE_TYPES = 200
_DIRECTIONS = ("in", "out")


@dataclass(frozen=True)
class EdgeKinds:
    """What a graph's edges mean. `types` is None if they have none."""

    types: Sequence[str] | None = None
    directed: bool = False

    @classmethod
    def of(cls, relations: Sequence[Relation], typed: bool | None = None) -> "EdgeKinds":
        """From a student's relations. Unless told, their names show if they are `typed`."""
        names = [relation.name for relation in relations if not relation.link]
        if typed is None:
            typed = names not in (cls().names, list(_DIRECTIONS))
        if not typed:
            return cls(None, names == list(_DIRECTIONS))
        directed = cls([name.removesuffix(":in") for name in names[::2]], True)
        return directed if directed.names == names else cls(names)

    @property
    def names(self) -> list[str]:
        """The relations, in order."""
        if self.types is None:
            return list(_DIRECTIONS) if self.directed else [Relation().name]
        if not self.directed:
            return list(self.types)
        return [f"{name}:{direction}" for name in self.types for direction in _DIRECTIONS]


@dataclass(frozen=True)
class EdgeList:
    """`ends` is `[2, E]` node numbers, sources first. `types` are places in `type_names`."""

    ends: Array
    type_names: Sequence[str] | None = None
    types: Array | None = None
    weights: Array | None = None

    def where(self, kept: Array) -> "EdgeList":
        types, weights = (None if a is None else a[kept] for a in (self.types, self.weights))
        return replace(self, ends=self.ends[:, kept], types=types, weights=weights)

    def of_types(self, names: Sequence[str] | None) -> "EdgeList":
        """With its types numbered as `names`, and without the edges of any other type."""
        if names is None or self.type_names is None or self.types is None:
            return self
        places = places_of(names)
        numbers = [places.get(name, places.get(folded(name), -1)) for name in self.type_names]
        types = np.array(numbers, np.int64)[self.types]
        return replace(self, type_names=names, types=types).where(types >= 0)

    def heard(self, count: int, directed: bool) -> tuple[Array, Array, Array, Array]:
        """Each distinct relation, node and neighbour, ascending in that order, and its weight.

        Self-loops and edges of weight 0 are dropped, and the weights of repeats add up. Without
        directions, equal weights in both directions are one edge that was listed twice.
        """
        weights = np.ones(self.ends.shape[1]) if self.weights is None else self.weights
        kept = (self.ends[0] != self.ends[1]) & (weights > 0)
        source, target = self.ends[:, kept].astype(np.int64)
        types = np.zeros_like(source) if self.types is None else self.types[kept]
        sides = 1 + directed
        shape = (sides * len(self.type_names or "."), count, count)
        inward, places = np.unique(
            np.ravel_multi_index((sides * types, target, source), shape), return_inverse=True
        )
        totals = np.bincount(places, weights[kept], len(inward))
        relation, target, source = np.unravel_index(inward, shape)
        outward = np.ravel_multi_index((relation + directed, source, target), shape)
        cells, first, places = np.unique(np.r_[inward, outward], True, True)
        totals = np.r_[totals, totals]
        both = np.bincount(places, totals, len(cells))
        both = np.where(both == 2 * totals[first], totals[first], both)
        relation, nodes, neighbors = np.unravel_index(cells, shape)
        return relation, nodes, neighbors, np.ones(len(cells)) if self.weights is None else both
