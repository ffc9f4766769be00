"""What a memory keeps of the tables beside the questions, which are the rows that it answers.

Both kinds hold *amounts*: features after a `Scaling` that leaves 0 as 0, so that sums mean totals.
"""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array, Matrix, to_dense

from .scaling import Scaling

LARGEST_AMOUNT = 100.0
"""In units of a feature's typical size."""
MOST_QUANTITIES = 16
"""Of a table of events. A value's record then has 656 bytes."""
MEAN_SHRINKAGE = 0.1
"""A mean amount counts so many more events, of the usual amount."""


def amounts(x: Matrix, features: Array, scaling: Scaling) -> Array:
    """float32 `[rows, features]`."""
    scaled = scaling.of_values(to_dense(x[:, features]), slice(None))
    return np.asarray(scaled.clip(-LARGEST_AMOUNT, LARGEST_AMOUNT), np.float32)


@dataclass(frozen=True)
class Lookup:
    """A table with a row for each key. A key's record is a 1 and then its `features` as amounts.

    A key that it lacks reads `gap`. Questions read it by their links at `places`.
    """

    features: Array
    scaling: Scaling
    gap: Array
    places: Array

    def records(self, x: Matrix) -> Array:
        """float32 `[rows, len(gap)]`."""
        return np.insert(amounts(x, self.features, self.scaling), 0, 1, axis=1)

    def with_only(self, places: Array) -> "Lookup":
        """These places of its record, of which the first is 0."""
        features, scaling = self.features[places[1:] - 1], self.scaling.of_columns(places[1:] - 1)
        return replace(self, features=features, scaling=scaling, gap=self.gap[places])


@dataclass(frozen=True)
class EventTable:
    """A table of timed rows without labels. Each has so many `features` and `links`.

    An event's *quantities* are its features `numbers` as amounts, and then for each row of `joined`
    `[n, 3]` what one of its links finds in a lookup, at a place in the record. `usual` are their
    means.

    Each row of `heard` `[n, 2]` is one of its links and a link of the questions that reads it. A
    value of that link has a record with one track: its count and quantities, over these
    `half_lives`. `grace` is the longest silence that is usual while the table is fed. An event
    counts `delay` after its time.
    """

    features: int
    links: int
    heard: Array
    numbers: Array
    scaling: Scaling
    joined: Array
    usual: Array
    half_lives: Array
    grace: float
    delay: float

    @property
    def width(self) -> int:
        """Of a track, the count being the first."""
        return 1 + len(self.usual)

    @property
    def remembered_by(self) -> Array:
        """The links that have records, in the order of their shelves."""
        return np.unique(self.heard[:, 0])

    def with_only(self, quantities: Array) -> "EventTable":
        own, joined = np.split(quantities, [quantities.searchsorted(len(self.numbers))])
        return replace(
            self,
            numbers=self.numbers[own],
            scaling=self.scaling.of_columns(own),
            joined=self.joined[joined - len(self.numbers)],
            usual=self.usual[quantities],
        )
