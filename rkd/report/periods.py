"""Rows of one day share its weather, so they are less evidence than their number suggests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from rkd.base.arrays import Array
from rkd.student.encoding import DAY, Encoding

_FEWEST, _MOST = 4, 10
"""A few long periods also cover what carries over from one day to the next."""


def is_dated(encoding: Encoding | None) -> bool:
    """Whether times are seconds since 1970, and not plain counts."""
    return bool(encoding and any(one.kind == "time" for one in encoding.time_columns[:1]))


@dataclass(frozen=True)
class Periods:
    """`numbers` has each row's period, from 0 to below `count`."""

    numbers: Array
    count: int

    @classmethod
    def of(cls, times: Array, dated: bool) -> "Periods | None":
        """Runs of about as many rows each: of whole days, or failing that of whole instants.

        None where the rows have too few times for the periods' spread to be known.
        """
        for units in [times // DAY] * dated + [times]:
            _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
            middles = (sizes.cumsum() - sizes / 2) / len(units)
            found, numbers = np.unique((_MOST * middles).astype(int), return_inverse=True)
            if len(found) >= _FEWEST:
                return cls(numbers[unit], len(found))
        return None

    def reach(self, pulls: Array) -> float:
        """Half the 95% interval of a measure, were whole periods drawn again (batch means)."""
        totals, freedom = np.bincount(self.numbers, pulls, self.count), self.count - 1
        return float(stdtrit(freedom, 0.975) * np.sqrt(totals @ totals * self.count / freedom))
