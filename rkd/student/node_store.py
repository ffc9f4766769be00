"""What a context student knows of each node, apart from its weights: a vector under each key."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError


@dataclass(frozen=True)
class HashTable:
    """A key is among `keys[starts[b] : starts[b + 1]]`, where b is the key modulo `buckets`.

    `starts` is int32 `[buckets + 1]`, `keys` int64 `[nodes]`, `vectors` float32 `[nodes, width]`.
    """

    starts: Array
    keys: Array
    vectors: Array

    def __post_init__(self) -> None:
        """The kernels read these arrays in place, and trust them."""
        starts, arrays = self.starts, (self.starts, self.keys, self.vectors)
        forms = [(array.dtype.str, array.ndim, array.flags.c_contiguous) for array in arrays]
        if forms != [("<i4", 1, True), ("<i8", 1, True), ("<f4", 2, True)]:
            raise ValueError("its node store's arrays have the wrong types")
        ends = [0, len(self.keys), len(self.keys)]
        if len(starts) < 2 or [starts[0], starts[-1], len(self.vectors)] != ends:
            raise ValueError("its node store's arrays do not fit one another")
        if (starts[1:] < starts[:-1]).any():
            raise ValueError("its node store's buckets are out of order")

    @classmethod
    def of(cls, keys: Array, vectors: Array) -> "HashTable":
        # A prime spreads ids that go up in tens or thousands.
        buckets = next(
            n for n in count(len(keys) + 2) if all(n % d for d in range(2, math.isqrt(n) + 1))
        )
        bucket = keys % buckets
        order = np.argsort(bucket, kind="stable")
        starts = np.r_[0, np.bincount(bucket, minlength=buckets).cumsum()].astype(np.int32)
        return cls(
            starts,
            keys[order].astype(np.int64, copy=False),
            np.ascontiguousarray(vectors[order], np.float32),
        )

    @property
    def buckets(self) -> int:
        return len(self.starts) - 1

    @property
    def window(self) -> int:
        """The most keys in one bucket."""
        return int(np.diff(self.starts).max())

    def rows_of(self, keys: Array) -> Array:
        """Each key's row, or -1."""
        bucket = keys % self.buckets
        rows, place, stop = np.full(len(keys), -1), self.starts[bucket], self.starts[bucket + 1]
        while len(unsettled := np.flatnonzero((rows < 0) & (place < stop))):
            hits = unsettled[self.keys[place[unsettled]] == keys[unsettled]]
            rows[hits] = place[hits]
            place[unsettled] += 1
        return rows


@dataclass(frozen=True)
class NodeStore:
    """`tables` are newest first, and the first that has a key answers for it.

    Added nodes get a table of their own, merged with the next only once it is half that size, so
    adding costs by what is added and a large table can stay mapped from disk.
    """

    tables: tuple[HashTable, ...]

    def __post_init__(self) -> None:
        if len({table.vectors.shape[1] for table in self.tables}) != 1:
            raise ValueError("its node store's vectors are not all of one width")

    @classmethod
    def of(cls, keys: Array, vectors: Array) -> "NodeStore":
        return cls((HashTable.of(keys, vectors),))

    @property
    def width(self) -> int:
        return int(self.tables[0].vectors.shape[1])

    def lookup(self, keys: Array) -> tuple[Array, Array]:
        """Whether each key is known, and its vector `[keys, width]`, or zeros."""
        found, vectors = np.zeros(len(keys), bool), np.zeros((len(keys), self.width), np.float32)
        for table in self.tables:
            rows = table.rows_of(keys)
            new = (rows >= 0) & ~found
            vectors[new], found[new] = table.vectors[rows[new]], True
        return found, vectors

    def updated(self, keys: Array, vectors: Array) -> "NodeStore":
        """With these nodes added, replacing any that it had."""
        if len(np.unique(keys)) != len(keys):
            raise RkdError("The ids to add are not all different.")
        newest, older = HashTable.of(keys, vectors), list(self.tables)
        while older and 2 * len(newest.keys) >= len(older[0].keys):
            newest = NodeStore((newest, older.pop(0))).merged()
        return NodeStore((newest, *older))

    def without(self, keys: Array) -> "NodeStore":
        """This costs by the size of the store, unless there are no `keys`."""
        if not len(keys):
            return self
        table = self.merged()
        kept = ~np.isin(table.keys, keys)
        return NodeStore.of(table.keys[kept], table.vectors[kept])

    def merged(self) -> HashTable:
        """Everything in one table."""
        if len(self.tables) == 1:
            return self.tables[0]
        keys, first = np.unique(np.concatenate([t.keys for t in self.tables]), return_index=True)
        return HashTable.of(keys, np.concatenate([t.vectors for t in self.tables])[first])
