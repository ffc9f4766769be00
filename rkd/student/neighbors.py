"""The neighbours that a request names for each of its rows."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array

from .keys import NO_NODE


@dataclass(frozen=True)
class Relation:
    """One kind of neighbour, such as the edges of a type that point at a row."""

    name: str = "edges"
    link: bool = False
    """The neighbour is not a node but the value in the row's link column of this name."""
    weight_unit: float | None = None
    """What edge weights are divided by. Without one, every neighbour weighs 1."""


@dataclass(frozen=True)
class Neighbors:
    """Row i's neighbours are places `offsets[i]` to `offsets[i + 1]` of the other three arrays.

    `offsets` and `keys` are int64, `relations` (places in `Pool.relations`) int32, and `weights`
    float32 in the user's own units.
    """

    offsets: Array
    keys: Array
    relations: Array
    weights: Array

    @classmethod
    def listed(
        cls,
        count: int,
        rows: Array,
        keys: Array,
        relations: Array | int = 0,
        weights: Array | float = 1.0,
    ) -> "Neighbors":
        """From one entry for each neighbour, in any order, for a request of `count` rows."""
        order = np.argsort(rows, kind="stable")
        return cls(
            np.r_[0, np.bincount(rows, minlength=count).cumsum()].astype(np.int64),
            keys[order].astype(np.int64),
            np.broadcast_to(relations, keys.shape)[order].astype(np.int32),
            np.broadcast_to(weights, keys.shape)[order].astype(np.float32),
        )

    @classmethod
    def of_padded(
        cls, keys: Array, relations: Array | int = 0, weights: Array | float = 1.0
    ) -> "Neighbors":
        """From `[rows, K]` keys padded with `NO_NODE`, as tensors hold them."""
        used = keys != NO_NODE
        relations, weights = (np.broadcast_to(a, keys.shape)[used] for a in (relations, weights))
        return cls.listed(len(keys), np.nonzero(used)[0], keys[used], relations, weights)

    @property
    def rows(self) -> Array:
        """The row of each neighbour."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
