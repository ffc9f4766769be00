"""The features of a feature store: exact windows over each linked value's past.

A row hears the rows that came strictly before it, and the labels known strictly before it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, places_among, to_dense
from rkd.data.graph import Graph
from rkd.student.encoding import DAY, WEEK
from rkd.student.node_vectors import LabelCode

_CALENDAR = np.array([DAY / 24, DAY, WEEK, 30 * DAY, 365 * DAY])
_SHORTEST_SHARE, _LONGEST_SHARE = 1 / 3000, 1 / 3
"""Of the training rows' span, where the calendar does not fit it."""
_MOST_OUTPUTS = 4
_SHRINKAGE = 2.0
"""A rate counts so many more labels, of the average kind."""
_HEADROOM = 1000.0
"""A number counts for at most so many times the usual largest. More would drown running sums."""


@dataclass(frozen=True)
class Windows:
    """The windows' `lengths` end with infinity.

    The features `numbers` are averaged, each held within its `limits`, and so are the head's
    `outputs`, less their `centers`.
    """

    lengths: Array
    numbers: Array
    limits: Array
    outputs: Array
    centers: Array

    @classmethod
    def fitted(cls, graph: Graph, numbers: Array) -> "Windows":
        """Only the training rows are read."""
        assert graph.encoding and graph.times is not None
        targets = graph.head.targets(graph.y[graph.train])
        outputs = np.arange(graph.head.width)[-LabelCode.fitted(targets).width :]
        outputs = np.sort(outputs[np.argsort(-targets[:, outputs].std(axis=0))[:_MOST_OUTPUTS]])
        sizes = np.abs(to_dense(graph.x[graph.train][:, numbers]), dtype=np.float64)
        limits = _HEADROOM * np.maximum(np.quantile(sizes, 0.999, axis=0, method="lower"), 1)
        lengths = _lengths(graph.times[graph.train], graph.encoding.time_columns[0].kind == "time")
        return cls(lengths, numbers, limits, outputs, targets[:, outputs].mean(axis=0))

    def of(self, graph: Graph, nodes: Array) -> Array:
        """float32 `[nodes, features]`, with NaN where there is nothing to average.

        Every label in `graph.y` is heard, from `graph.known_at` on.
        """
        assert graph.encoding and graph.times is not None and graph.known_at is not None
        numbers = to_dense(graph.x[:, self.numbers]).clip(-self.limits, self.limits)
        known = np.flatnonzero(graph.head.known(graph.y))
        labels = graph.head.targets(graph.y[known])[:, self.outputs] - self.centers
        asked_at, own, parts = graph.times[nodes], numbers[nodes], list[Array]()

        def heard(keys: Array, asked: Array) -> Iterator[Array]:
            """What the keys `asked` `[columns, nodes]` hear of `keys` `[columns, all nodes]`."""
            assert graph.times is not None and graph.known_at is not None
            events = Past.of(keys, graph.times, [numbers] * len(keys))
            # The second column is taken for an opponent, whose win is the first one's loss.
            turned = [labels, *[-labels] * (len(keys) - 1)]
            outcomes = Past.of(keys[:, known], graph.known_at[known], turned)
            for values in asked:
                last, sums = events.before(values, asked_at, self.lengths)
                means = divided(sums[..., 1:], sums[..., :1])
                found = [last, *sums[..., :1], *means, *divided(own, means)]
                last, sums = outcomes.before(values, asked_at, self.lengths)
                found += [last, *sums[..., :1], *sums[..., 1:] / (sums[..., :1] + _SHRINKAGE)]
                yield np.hstack(found, dtype=np.float32)

        for keys in _keys_by_entity(graph):
            first, *others = heard(keys, keys[:, nodes])
            parts += [first, *others, *(first - other for other in others)]
            for column in keys[:, None] if others else ():
                parts += heard(column, column[:, nodes])
        return np.hstack(parts)


def _lengths(times: Array, dated: bool) -> Array:
    """Those that hold more than no row and fewer than all."""
    instants = np.unique(times)
    if len(instants) < 2:
        return np.array([np.inf])
    step, span = np.diff(instants).min(), np.ptp(instants)
    lengths = _CALENDAR
    if not dated or span < WEEK:
        shortest = max(step, _SHORTEST_SHARE * span)
        lengths = np.geomspace(shortest, max(shortest, _LONGEST_SHARE * span), len(_CALENDAR))
    return np.append(np.unique(lengths[(step <= lengths) & (lengths < span)]), np.inf)


def _keys_by_entity(graph: Graph) -> Iterator[Array]:
    """For each kind of linked value, `[its columns, nodes]` of small numbers; -1 is a gap."""
    assert graph.encoding is not None
    kinds = defaultdict(list)
    for column, link in zip(graph.encoding.links, graph.links, strict=True):
        kinds[column.entity or column.name].append(link)
    for links in kinds.values():
        keys = np.unique(np.concatenate([link.keys for link in links]))
        yield np.stack([places_among(link.row_keys, keys) for link in links])


def divided(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(np.abs(below) > 1e-9, below, np.nan))


@dataclass(frozen=True)
class Past:
    """Things that happened, sorted by key and then by time.

    A *stamp* is a key and a time's place among `instants`, as one number. Row i of `values` and
    `times` is that of the stamp before i, and of `totals` the count and sums up to there.
    """

    instants: Array
    stamps: Array
    times: Array
    values: Array
    totals: Array

    @classmethod
    def of(cls, keys: Array, times: Array, values: list[Array]) -> "Past":
        """`keys` are `[columns, things]`, and `values` `[things, n]` for each column."""
        instants, places = np.unique(times, return_inverse=True)
        stamps = (keys * (len(instants) + 1) + places).ravel()
        order = np.argsort(stamps, kind="stable")[np.count_nonzero(keys < 0) :]
        counted = np.c_[np.ones(len(order)), np.concatenate(values)[order]]
        counted = np.r_[np.zeros((1, counted.shape[1])), counted]
        times = np.r_[np.nan, np.tile(times, len(keys))[order]]
        return cls(instants, stamps[order], times, counted[:, 1:], counted.cumsum(axis=0))

    def before(self, keys: Array, times: Array, lengths: Array) -> tuple[Array, Array]:
        """The last values and their age; and the counts and sums, `[lengths, keys, 1 + n]`."""
        order = np.lexsort((times, keys))  # searching for sorted stamps is several times quicker
        first = keys * (len(self.instants) + 1)
        starts = np.empty((len(lengths) + 1, len(keys)), int)
        for start, length in zip(starts, [0, *lengths], strict=True):
            stamps = first + self.instants.searchsorted(times - length)
            start[order] = self.stamps.searchsorted(stamps[order])
        end = starts[0]
        last = np.c_[self.values[end], times - self.times[end]]
        last[end == starts[-1]] = np.nan
        return last, self.totals[end] - self.totals[starts[1:]]
