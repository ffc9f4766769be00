"""The encoded rows of the tables beside the questions: tables of events, and lookups."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, Matrix, places_among


@dataclass(frozen=True)
class EventRows:
    """Features, link keys `[rows, links]`, float64 times, and the keys of any ids.

    Each counts `delay` after its time, which is a day where events have only dates and the
    questions have times of day.
    """

    x: Matrix
    links: Array
    times: Array
    ids: Array | None
    delay: float = 0.0

    def take(self, rows: Array) -> "EventRows":
        ids = None if self.ids is None else self.ids[rows]
        return EventRows(self.x[rows], self.links[rows], self.times[rows], ids, self.delay)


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
