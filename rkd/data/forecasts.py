"""Forecasts: questions whose labels sum up a window that ends when they become known.

Two windows that overlap share their events, so to have learned one label is to know part of the
other. No window that is learned may therefore reach into a period that judges the model.
"""

import numpy as np

from rkd.base.arrays import Array

_ALIKE = 1.25
"""The longest window over the shortest, which allows for months and quarters."""
_FEWEST_IN_A_ROUND = 5


def are_forecasts(times: Array, known_at: Array, values: Array, has_events: bool) -> bool:
    """Of the labelled rows, whose first links have these `values`.

    Their windows are of one length. Without tables of events they must also come in rounds, each of
    which asks once about each value, since a payment's late label sums up no window.
    """
    windows = known_at - times
    if not len(windows) or not 0 < windows.max() <= _ALIKE * windows.min():
        return False
    rounds = np.unique(times, return_inverse=True)[1]
    in_rounds = _FEWEST_IN_A_ROUND * (rounds.max() + 1) <= len(times)
    return has_events or (in_rounds and len(np.unique(np.c_[rounds, values], axis=0)) == len(times))


def reaching(nodes: Array, judged: Array, times: Array, known_at: Array) -> Array:
    """Those `nodes` whose windows overlap the window of one of the nodes `judged`."""
    starts, ends = np.sort(times[judged]), np.sort(known_at[judged])
    overlaps = starts.searchsorted(known_at[nodes]) - ends.searchsorted(times[nodes], "right")
    return np.asarray(nodes[overlaps > 0])
