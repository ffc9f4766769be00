"""The encoded rows of the tables beside the questions: tables of events, and lookups."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, Matrix


def places_among(keys: Array, known: Array) -> Array:
    """Each key's place among the sorted `known` ones, or -1 for another and for a gap."""
    places = known.searchsorted(keys)
    return np.where((np.append(known, -1)[places] == keys) & (keys >= 0), places, -1)


@dataclass(frozen=True)
class EventRows:
    """Features, link keys `[rows, links]`, float64 times, and the keys of any ids."""

    x: Matrix
    links: Array
    times: Array
    ids: Array | None

    def take(self, rows: Array) -> "EventRows":
        ids = None if self.ids is None else self.ids[rows]
        return EventRows(self.x[rows], self.links[rows], self.times[rows], ids)


@dataclass(frozen=True)
class LookupRows:
    """`x` has a row for each of the sorted `keys`, and then one of gaps."""

    keys: Array
    x: Matrix

    def places(self, keys: Array) -> Array:
        """Each key's row of `x`, which is -1 if it lacks the key."""
        return places_among(keys, self.keys)

    def missing_share(self, keys: Array) -> float:
        """Of the keys that are no gaps."""
        places = self.places(keys[keys >= 0])
        return float(np.mean(places < 0)) if len(places) else 0.0
