"""What rides on each row's answer, besides being right: its weight, and any money."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import DAY

_NEARLY_A_DAY = 20 / 24 * DAY


@dataclass(frozen=True)
class Stakes:
    """The arrays are `[rows]`, in the user's units. Without `weights`, every row counts once.

    Flagging a row costs `review_cost`, and prevents its loss if it is positive.
    `rows_a_day` is how much weight a day brings, where alerts are counted by the day.
    """

    weights: Array | None = None
    losses: Array | None = None
    review_cost: float = 0.0
    rows_a_day: float | None = None

    def of(self, rows: Array) -> "Stakes":
        """For some of the rows, which are no longer a whole day's."""
        weights, losses = (
            None if own is None else own[rows] for own in (self.weights, self.losses)
        )
        return replace(self, weights=weights, losses=losses, rows_a_day=None)

    def counts(self, rows: int) -> Array:
        """How much each of so many rows counts."""
        return np.ones(rows) if self.weights is None else self.weights

    def prevented(self, truth: Array) -> Array:
        """The loss that flagging each row would prevent. `truth` is `[rows]`."""
        assert self.losses is not None
        return np.asarray(self.counts(len(truth)) * np.where(truth, self.losses, 0))

    def gains(self, truth: Array) -> Array:
        """The same, less the cost of its review."""
        return np.asarray(self.prevented(truth) - self.review_cost * self.counts(len(truth)))


NO_STAKES = Stakes()


def as_weighed(y: Array, weights: Array) -> Array:
    """As many labels, in the shares that the weights give them."""
    order = np.argsort(y, kind="stable")
    ends = weights[order].cumsum()
    return np.asarray(y[order[ends.searchsorted((np.arange(len(y)) + 0.5) / len(y) * ends[-1])]])


def check_losses(losses: Array, positive: Array, column: str) -> None:
    """`column` names the table and the column for an error."""
    if len(rows := np.flatnonzero(positive & ~(losses >= 0))):
        found = "no loss" if np.isnan(losses[rows[0]]) else f"the loss {losses[rows[0]]:g}"
        raise RkdError(
            f"{column}: row {rows[0] + 1} below the header is positive and has {found}. Every "
            "positive row needs a loss of 0 or more."
        )


def rows_a_day(times: Array, weights: Array | None) -> float:
    """Over the last whole days of `times`, in seconds, since a part of a day is not like it."""
    counts, span = Stakes(weights).counts(len(times)), float(np.ptp(times))
    if days := span // DAY:
        return float(counts[times > times.max() - days * DAY].sum() / days)
    if span < _NEARLY_A_DAY and (span or times[0] % DAY):  # one date alone is a whole day
        raise RkdError(
            f"The rows span only {24 * span / DAY:.2g} hours, which does not say how many a day "
            "brings. Give a whole day or more, or aim for a share of the rows."
        )
    return float(counts.sum())
