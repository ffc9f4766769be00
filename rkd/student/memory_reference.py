"""What a memory recalls, in float64 and straight from the whole history. Only tests run it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rkd.base.arrays import Array, sigmoid

from .keys import NO_NODE
from .memory import (
    HORIZONS,
    KEPT_BY_AN_INSTANT,
    LARGEST_QUANTITY,
    RATINGS,
    SHRINKAGE,
    USUAL,
    Memory,
)
from .other_tables import MEAN_SHRINKAGE, amounts

_Value = tuple[int, int, int]
"""A subject's number and its one or two keys."""
_Track = list[tuple[float, Array]]


@dataclass
class ReferenceMemory:
    """Events and labels must come in order of time, with no repeats.

    `x` is a row's features and `links` its link keys.
    """

    memory: Memory
    tracks: dict[tuple[_Value, str, int], _Track] = field(default_factory=lambda: defaultdict(list))
    ratings: dict[_Value, list[tuple[float, Array, Array]]] = field(default_factory=dict)
    table_tracks: dict[tuple[int, int, int], _Track] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By the table, its link and the key."""
    table_times: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    lookups: dict[tuple[int, int], Array] = field(default_factory=dict)
    """The records, by the lookup and the key."""
    times: dict[str, list[float]] = field(default_factory=lambda: {"events": [], "labels": []})

    def _numbers(self, x: Array) -> Array:
        numbers = self.memory.scaling.of_values(x[self.memory.numbers].astype(float), slice(None))
        return numbers.clip(-LARGEST_QUANTITY, LARGEST_QUANTITY)

    def _base(self, x: Array) -> float:
        memory = self.memory
        own = x @ memory.feature_weights + self._numbers(x) @ memory.number_weights
        return float(memory.base + own)

    def _values(self, x: Array, links: Array) -> list[tuple[int, int, _Value | None]]:
        """Each subject and role, with the value that the row has there."""
        hot = (np.flatnonzero(x[start:stop]) for start, stop in self.memory.categories)
        keys = [*links.tolist(), *(int(one[0]) if len(one) else NO_NODE for one in hot), 0]
        return [
            (number, role, None if NO_NODE in (keys[a], keys[b]) else (number, keys[a], keys[b]))
            for number, subject in enumerate(self.memory.subjects)
            for role, (a, b) in enumerate(subject.roles)
        ]

    def _sums(
        self, track: _Track, width: int, time: float, upto: float, half_lives: Array | None = None
    ) -> tuple[Array, Array]:
        """`[width, horizons]`, and the ages of the last instant, the last high and the last low."""
        sums, ages = np.zeros((width, HORIZONS)), np.full(3, self.memory.lifetime)
        for back, instant in reversed(
            list(enumerate(sorted({t for t, _ in track if t < time})[::-1]))
        ):
            total, age = sum(values for t, values in track if t == instant), upto - instant
            by_time = 0.5 ** (age / (self.memory.half_lives if half_lives is None else half_lives))
            sums += np.outer(total, [*by_time, KEPT_BY_AN_INSTANT**back, back == 0])
            high = width > 1 and np.asarray(total)[1] > 0
            ages[[0, 1 if high else 2]] = min(age, self.memory.lifetime)
        return sums, ages

    def _rating(
        self, number: int, value: _Value | None, time: float, upto: float
    ) -> tuple[Array, Array]:
        """After the labels before `time`, and faded until `upto`."""
        prior = self.memory.subjects[number].priors
        earlier = [one for one in self.ratings.get(value or (-1, 0, 0), []) if one[0] < time]
        then, mean, variance = earlier[-1] if earlier else (upto, np.zeros(RATINGS), prior)
        kept = np.exp(-(upto - then) / self.memory.rating_times)
        return kept * mean, prior + kept**2 * (variance - prior)

    def recall(self, x: Array, links: Array, time: float) -> Array:
        """One for each of `Memory.readings`."""
        memory, upto, stale = self.memory, {}, []
        unit, numbers = memory.half_lives[0], self._numbers(x)
        for (name, times), grace in zip(self.times.items(), memory.graces, strict=True):
            last = max((t for t in times if t < time), default=time)
            upto[name] = min(time, last + memory.oldest)
            stale.append(np.log1p(max(0, upto[name] - last - grace) / unit))
        parts, expected = [], np.full(RATINGS, self._base(x))
        for number, role, value in self._values(x, links):
            subject = memory.subjects[number]
            widths = {"events": memory.event_width(subject), "labels": memory.label_width}
            for fed_by in range(len(subject.roles)):
                for name in list(widths)[not subject.has_events :]:
                    track = self.tracks.get((value, name, fed_by), []) if value else []
                    sums, ages = self._sums(track, widths[name], time, upto[name])
                    parts += [
                        np.log1p(ages / unit),
                        np.log1p(sums[0]),
                        *sums[1:] / (sums[0] + SHRINKAGE),
                    ]
                    if name == "events":
                        parts += list(_gaps(numbers[subject.numbers], sums))
            mean, variance = self._rating(number, value, time, upto["labels"])
            parts += [mean, variance]
            expected += subject.signs[role] * mean
        return np.concatenate([stale, expected, *parts, *self._of_other_tables(links, time)])

    def _looked_up(self, number: int, key: int) -> Array:
        return self.lookups.get((number, key), self.memory.lookups[number].gap)

    def _of_other_tables(self, links: Array, time: float) -> Iterator[Array]:
        for number, table in enumerate(self.memory.tables):
            last = max((t for t in self.table_times[number] if t < time), default=time)
            unit = table.half_lives[0]
            upto = min(time, last + self.memory.oldest)
            yield np.log1p([max(0, upto - last - table.grace) / unit])
            for own, asking in table.heard:
                track = self.table_tracks[number, own, links[asking]]
                sums, ages = self._sums(track, table.width, time, upto, table.half_lives)
                means = (sums[1:] - np.outer(table.usual, sums[0])) / (sums[0] + MEAN_SHRINKAGE)
                yield from map(_signed_log, (ages / unit, sums[0], *means, *sums[1:]))
        for number, lookup in enumerate(self.memory.lookups):
            yield from (_signed_log(self._looked_up(number, links[n])) for n in lookup.places)

    def observe_event(self, number: int, x: Array, links: Array, time: float) -> None:
        """A row of one of the tables of events."""
        table = self.memory.tables[number]
        joined = [self._looked_up(n, links[link])[place] for link, n, place in table.joined]
        values = np.r_[1, amounts(x[None], table.numbers, table.scaling)[0], joined]
        self.table_times[number].append(time + table.delay)
        for link in table.remembered_by[links[table.remembered_by] != NO_NODE]:
            self.table_tracks[number, link, links[link]].append((time + table.delay, values))

    def observe(self, x: Array, links: Array, time: float) -> None:
        self.times["events"].append(time)
        for number, role, value in self._values(x, links):
            subject = self.memory.subjects[number]
            if value and subject.has_events:
                track = self.tracks[value, "events", role]
                numbers = self._numbers(x)[subject.numbers]
                sums = self._sums(track, self.memory.event_width(subject), time, time)[0]
                excess = _gaps(numbers, sums)[:, USUAL].clip(0, LARGEST_QUANTITY**0.5) ** 2
                track.append((time, np.r_[1, numbers, excess]))

    def observe_label(self, x: Array, links: Array, code: Array, at: float) -> None:
        """`code` is as `Memory.label_code` gives it."""
        self.times["labels"].append(at)
        values = [(number, role, value) for number, role, value in self._values(x, links) if value]
        surprise = (
            [self._rate(values, self._base(x), float(code[0]), at)] if self.memory.rated else []
        )
        for _, role, value in values:
            self.tracks[value, "labels", role].append((at, np.r_[1, code, surprise]))

    def _rate(
        self, values: list[tuple[int, int, _Value]], base: float, code: float, at: float
    ) -> float:
        """One step of a Kalman filter with a diagonal covariance. Gives the slowest's surprise."""
        memory, after = self.memory, np.nextafter(at, np.inf)
        before = [self._rating(number, value, after, at) for number, _, value in values]
        signs = [memory.subjects[number].signs[role] for number, role, _ in values]
        expected = np.full(RATINGS, base) + sum(
            s * mean for s, (mean, _) in zip(signs, before, strict=True)
        )
        doubt, slope, surprise = sum(variance for _, variance in before), 1.0, code - expected
        if memory.logistic:
            expected = sigmoid(expected)
            slope = expected * (1 - expected)
            surprise = code * memory.label_scale + memory.label_center[0] - expected
        for (number, _, value), sign in zip(values, signs, strict=True):
            mean, variance = self._rating(number, value, after, at)
            gain = variance / (1 + slope * doubt)
            updated = at, mean + sign * gain * surprise, variance * (1 - gain * slope)
            self.ratings.setdefault(value, []).append(updated)
        return float(surprise[0] / (memory.label_scale if memory.logistic else 1))


def _signed_log(values: Array) -> Array:
    return np.asarray(np.sign(values) * np.log1p(np.abs(values)))


def _gaps(numbers: Array, sums: Array) -> Array:
    """`[numbers, horizons]`: how far each stands above its mean, less so with few events."""
    return np.asarray(
        (numbers[:, None] * sums[0] - sums[1 : 1 + len(numbers)]) / (sums[0] + SHRINKAGE)
    )
