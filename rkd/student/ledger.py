"""What a store's linked values have counted, so that adding a row again can take it back first.

Answers never read it. It is kept in node stores, which hold only float32, so a key is kept as three
parts of 21 bits, and a tally as its rounded value and the remainder.
"""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array

from .keys import NO_NODE
from .node_store import NodeStore

_PART_BITS = 21
_SHIFTS = _PART_BITS * np.arange(3)
_LARGE_COUNT = 1 << 16
"""Smaller counts can be read back exactly from a stored vector's logarithms."""


@dataclass(frozen=True)
class Ledger:
    """`rows` has each row's link keys and its own tally, by its id's key.

    `values` has the tallies of the linked values that are large, or that rows were added to.
    """

    rows: NodeStore
    values: NodeStore

    @classmethod
    def of(cls, keys: Array, links: Array, own: Array, values: Array, tallies: Array) -> "Ledger":
        """`links` is int64 `[rows, links]`. `own` and `tallies` are as in `node_vectors.py`."""
        large = tallies[:, -1] >= _LARGE_COUNT
        return cls(
            NodeStore.of(keys, _of_rows(links, own)),
            NodeStore.of(values[large], _of_tallies(tallies[large])),
        )

    def updated(
        self, keys: Array, links: Array, own: Array, values: Array, tallies: Array
    ) -> "Ledger":
        return Ledger(
            self.rows.updated(keys, _of_rows(links, own)),
            self.values.updated(values, _of_tallies(tallies)),
        )

    def counted(self, keys: Array, links: int) -> tuple[Array, Array, Array]:
        """Whether it has each row, and if so the row's link keys and its own tally."""
        found, vectors = self.rows.lookup(keys)
        parts, own = np.hsplit(vectors, [links * len(_SHIFTS)])
        parts = parts.astype(np.int64).reshape(len(keys), links, len(_SHIFTS))
        joined = (parts << _SHIFTS).sum(axis=2)
        return found, np.where(joined > 0, joined, NO_NODE), own

    def tallies(self, values: Array, rounded: Array) -> Array:
        """Those that it has, and else the `rounded` ones."""
        found, vectors = self.values.lookup(values)
        return np.where(found[:, None], np.add(*np.hsplit(vectors.astype(np.float64), 2)), rounded)


def _of_rows(links: Array, own: Array) -> Array:
    """A gap becomes 0, which no linked value's key is."""
    parts = links.clip(0)[:, :, None] >> _SHIFTS & (1 << _PART_BITS) - 1
    return np.hstack(
        [parts.reshape(len(own), links.shape[1] * len(_SHIFTS)), own], dtype=np.float32
    )


def _of_tallies(tallies: Array) -> Array:
    rounded = tallies.astype(np.float32)
    return np.hstack([rounded, tallies - rounded], dtype=np.float32)
