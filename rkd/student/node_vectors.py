"""How the vectors of a node store are made, offline, for rows and for linked values.

A stored vector is `[summary | message | statistics | label | known]`:

- a row's *message* is learned from its features and label; a value's is the mean of its rows';
- the *summary* is learned from the message, the neighbours' mean message and the statistics;
- the *statistics* are the neighbours' shrunken label means and log counts.

They come from *tallies*: sums over a node's neighbours of `[label | known | 1]`.
"""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, Matrix

_LIGHT, _HEAVY = 1.0, 10.0
"""A shrunken mean counts this many more neighbours, whose label is the average."""
_FEW_LABELS = 8
"""Beyond this many label columns, a second mean of each is not worth its room."""
_COUNT_SCALE = 0.5
"""Brings log counts near the size of the other inputs."""


@dataclass(frozen=True)
class LabelCode:
    """A label as columns: the last `len(center)` of its targets, centred and divided by `scale`."""

    center: Array
    scale: float

    @classmethod
    def fitted(cls, targets: Array) -> "LabelCode":
        """Two columns that add up to 1 say no more than the second."""
        two_classes = targets.shape[1] == 2 and bool((targets.sum(axis=1) == 1).all())
        columns = targets[:, int(two_classes) :]
        return cls(columns.mean(axis=0), float(columns.std(axis=0).max()) or 1.0)

    @property
    def width(self) -> int:
        return len(self.center)

    def tallies(self, known: Array, targets: Array) -> Array:
        """What each node adds to its neighbours' tallies. `targets` are the `known` nodes'."""
        own = np.zeros((len(known), self.width + 2), np.float32)
        own[known, :-2] = (targets[:, -self.width :] - self.center) / self.scale
        own[:, -2], own[:, -1] = known, 1
        return own


def statistics_of(tallies: Array) -> Array:
    sums, labelled = tallies[:, :-2], tallies[:, -2:-1]
    shrinkages = (_LIGHT, _HEAVY) if sums.shape[1] <= _FEW_LABELS else (_LIGHT,)
    means = [sums / (labelled + shrinkage) for shrinkage in shrinkages]
    return np.hstack([*means, _COUNT_SCALE * np.log1p(tallies[:, -2:])], dtype=np.float32)


def tallies_of(statistics: Array, labels: int) -> Array:
    """The inverse of `statistics_of`."""
    counts = np.expm1(statistics[:, -2:].astype(np.float64) / _COUNT_SCALE).round()
    return np.hstack([statistics[:, :labels] * (counts[:, :1] + _LIGHT), counts])


def surroundings(tallies: list[Array]) -> Array:
    """What a row's message may use, from the tallies of its edges and of each of its links."""
    few = tallies[0].shape[1] - 2 <= _FEW_LABELS
    return np.hstack([statistics_of(one if few else one[:, -2:]) for one in tallies])


@dataclass(frozen=True)
class NodeEncoder:
    """`message` and `summary` are each a weight, a bias, then after a ReLU a weight and a bias."""

    code: LabelCode
    message: tuple[Array, ...]
    summary: tuple[Array, ...]

    @property
    def message_columns(self) -> slice:
        start = len(self.summary[-1])
        return slice(start, start + len(self.message[-1]))

    def messages(self, scaled: Matrix, own: Array, around: list[Array]) -> Array:
        """For rows with these scaled features, their own tallies and those `around` them."""
        first, bias, second, last = self.message
        rest = np.hstack([own[:, :-1], surroundings(around)])
        hidden = scaled @ first[: scaled.shape[1]] + rest @ first[scaled.shape[1] :] + bias
        return np.asarray(np.maximum(hidden, 0) @ second + last, np.float32)

    def vectors(self, messages: Array, heard: Array, tallies: Array, own: Array) -> Array:
        """`heard` is the mean of the neighbours' messages, and `own` is zeros for a value."""
        first, bias, second, last = self.summary
        statistics = statistics_of(tallies)
        hidden = np.hstack([messages, heard, statistics], dtype=np.float32) @ first + bias
        summaries = np.maximum(hidden, 0) @ second + last
        return np.hstack([summaries, messages, statistics, own[:, :-1]], dtype=np.float32)
