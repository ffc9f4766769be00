"""The memory: a record of fixed size for each linked value, which every event updates.

This describes it. `memory_reference.py` defines what it recalls, the kernels do so quickly, and
`runtime/memory_state.py` holds its contents.

A *subject* is a kind of thing with records: a link such as the card, or a pair such as a card at a
merchant. It has a *role* for each way in which a row names one, such as payer and payee. For each
role, a record has a *track* of its events and one of its labels: sums of a few quantities over each
of eight *horizons*. It also has a *rating*, which each label moves by how surprising it was.
`other_tables.py` describes what is kept of any tables beside that of these rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from rkd.base.arrays import Array

from .other_tables import EventTable, Lookup
from .scaling import Scaling

HALF_LIVES, HORIZONS, RATINGS = 6, 8, 4
"""The horizons are six half-lives, then the last few instants, then the last instant alone."""
KEPT_BY_AN_INSTANT = 0.8
"""What the seventh horizon keeps of its sums at each new instant."""
SHRINKAGE = 0.5
"""A mean counts so many more events, whose quantities are 0."""
USUAL = HALF_LIVES - 1
"""The horizon whose mean is a value's usual number."""
LARGEST_QUANTITY = 6.0
"""Numbers and labels are standardised, and held within so many deviations."""
IDS_KEPT = 1 << 20
"""Repeats are recognised among at least so many of the latest events and labels."""
_AGES = "since", "since high", "since low"


@dataclass(frozen=True)
class Subject:
    """`roles` `[roles, 2]` are places among a row's keys: a link's, and its partner's or -1.

    With `has_events`, each role tracks its rows' count, the memory's `numbers` at these places, and
    for each its *excess*: the square of how far it stood above the value's usual one. A role's
    rating counts towards a row's expected label with its `signs`, and starts with variance
    `priors`.
    """

    roles: Array
    has_events: bool
    numbers: Array
    signs: Array
    priors: Array


class Reading(NamedTuple):
    """What one recalled input is.

    A row reads the record of the value in its `role`, and there the track that `fed_by` writes.
    `quantity` is a place among the subject's numbers or the memory's outputs.

    Of another table, `subject` is its number among the tables of events or among the lookups,
    `role` is a link of the questions, and `fed_by` one of its own.
    """

    subject: int
    role: int
    fed_by: int
    track: Literal["events", "labels", "rating", "clock", "table", "lookup"]
    what: str
    quantity: int
    horizon: int


@dataclass(frozen=True)
class Memory:
    """Durations are in the time column's unit, which for dates is the second.

    A row's *keys* are its `links` link keys, and then its value in each of `categories` `[n, 2]`,
    which are ranges of one-hot features. The features `numbers` are remembered after `scaling`, and
    the head's `outputs` less `label_center` and over `label_scale`.

    With one output, ratings are kept. A row's expected label is `base + features @ feature_weights
    + numbers @ number_weights` and its ratings; if `logistic`, that is a logit. Each of the four
    ratings returns to its prior in its own `rating_times`.
    """

    subjects: tuple[Subject, ...]
    half_lives: Array
    links: int
    categories: Array
    numbers: Array
    scaling: Scaling
    outputs: Array
    label_center: Array
    label_scale: float
    logistic: bool
    base: float
    feature_weights: Array
    number_weights: Array
    rating_times: Array
    lateness: float
    """A late row is answered if all that it would hear of its future is within so long."""
    ahead: float
    """How far a row may be past the memory's clock, `end`, and if `dated` the present."""
    end: float
    dated: bool
    lifetime: float
    """A value that has been idle for so long is forgotten."""
    graces: Array
    """For events and for labels: the longest silence that is usual while the memory is fed."""
    oldest: float
    """A memory that has not been fed for longer is read as if only so long had passed."""
    delay: float
    """After how long a table's label is known, where no column says so."""
    tables: tuple[EventTable, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    """These two are in the order of the encoding's `events` and `lookups`."""

    @property
    def rated(self) -> bool:
        return len(self.outputs) == 1

    def label_code(self, targets: Array) -> Array:
        """`[rows, outputs]`, from the head's targets."""
        code = (targets[:, self.outputs].astype(float) - self.label_center) / self.label_scale
        return np.asarray(code.clip(-self.largest_label, self.largest_label), np.float32)

    @property
    def largest_label(self) -> float:
        """A rare class is far from its mean, and is no outlier."""
        return np.inf if self.logistic or not self.rated else LARGEST_QUANTITY

    def event_width(self, subject: Subject) -> int:
        """The quantities in a track, the count being the first."""
        return subject.has_events * (1 + 2 * len(subject.numbers))

    @property
    def label_width(self) -> int:
        """The count, the outputs, and if it is rated the surprise."""
        return 1 + len(self.outputs) + self.rated

    @cached_property
    def readings(self) -> list[Reading]:
        """Every input that a row can recall, in order."""
        readings = [Reading(-1, 0, 0, "clock", what, 0, 0) for what in ("events", "labels")]
        readings += [Reading(-1, 0, 0, "rating", "expected", 0, n) for n in range(RATINGS)]
        for number, subject in enumerate(self.subjects):
            for role in range(len(subject.roles)):
                for fed_by in range(len(subject.roles)):
                    readings += self._of_tracks(number, role, fed_by)
                for what in ("mean", "variance"):
                    readings += [
                        Reading(number, role, role, "rating", what, 0, n) for n in range(RATINGS)
                    ]
        return readings + list(self._of_other_tables())

    def _of_other_tables(self) -> Iterator[Reading]:
        for number, table in enumerate(self.tables):
            yield Reading(number, 0, 0, "clock", "table", 0, 0)
            of_amounts = product(("mean", "total"), range(len(table.usual)))
            sums = list(product([("count", 0), *of_amounts], range(HORIZONS)))
            for fed_by, role in table.heard.tolist():
                for what in _AGES:
                    yield Reading(number, role, fed_by, "table", what, 0, 0)
                for (what, quantity), horizon in sums:
                    yield Reading(number, role, fed_by, "table", what, quantity, horizon)
        for number, lookup in enumerate(self.lookups):
            for role, place in product(lookup.places.tolist(), range(len(lookup.gap))):
                yield Reading(number, role, 0, "lookup", "amount", place, 0)

    def _of_tracks(self, number: int, role: int, fed_by: int) -> Iterator[Reading]:
        subject = self.subjects[number]
        numbers, outputs = range(len(subject.numbers)), range(len(self.outputs))
        of_numbers = [(what, n) for what in ("mean", "excess", "gap") for n in numbers]
        of_labels = [*(("mean", n) for n in outputs), *[("surprise", 0)] * self.rated]
        tracks: list[tuple[Literal["events", "labels"], list[tuple[str, int]]]]
        tracks = [("events", of_numbers), ("labels", of_labels)]
        for track, quantities in tracks[not subject.has_events :]:
            for what in _AGES:
                yield Reading(number, role, fed_by, track, what, 0, 0)
            for what, quantity in [("count", 0), *quantities]:
                for horizon in range(HORIZONS):
                    yield Reading(number, role, fed_by, track, what, quantity, horizon)
