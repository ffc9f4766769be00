"""`--weight-column`: how much each row counts."""

from collections.abc import Callable

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError


def checked_weights(values: Array, labelled: Array, where: Callable[[int], str]) -> Array:
    """`Graph.weights`, from numbers with NaN for a gap. `where` names a row's cell for an error."""
    usable = np.isfinite(values) & (values >= 0)
    if len(rows := np.flatnonzero(labelled & ~usable)):
        found = "no weight" if np.isnan(values[rows[0]]) else f"the weight {values[rows[0]]:g}"
        raise RkdError(
            f"{where(rows[0])} has a label and {found}. Every labelled row needs a finite weight "
            "of 0 or more."
        )
    if labelled.any() and not values[labelled].any():
        raise RkdError(
            f"{where(int(labelled.argmax()))} has a weight of zero, as has every labelled row, so "
            "nothing would count."
        )
    return np.where(usable, values, values[usable].mean() if usable.any() else 1.0)


def weightless(weights: Array | None) -> Array:
    """The rows that count for nothing. They are in no split, so no split or fold weighs nothing."""
    return np.empty(0, np.int64) if weights is None else np.flatnonzero(weights == 0)
