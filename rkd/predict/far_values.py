"""Numbers far outside those of training, which often means another unit or another column.

The student's profile has a histogram of each number, whose outer edges enclose most of training.
"""

from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array, Matrix, to_dense
from rkd.student.explain import column_names
from rkd.student.network import Network

_FAR = 3
"""A far value is beyond an outer edge by so many times the distance between the two."""
_MANY = 0.05
_STANDARD_ERRORS = 3
_SAMPLE_ROWS = 1024
"""Only so many rows of a chunk are looked at, so that scoring is no slower."""
_MOST_NAMED = 5


class _Range(NamedTuple):
    """`tails` are the shares of training below and above the outer edges."""

    name: str
    feature: int
    low: float
    high: float
    tails: Array


def _ranges(network: Network, histograms: dict[str, Any]) -> list[_Range]:
    if encoding := network.encoding:
        numeric = (c.name for c in encoding.columns if c.kind in ("number", "vector"))
        starts = {name: encoding.slices[name].start for name in numeric}
    else:
        starts = {
            name: n
            for n, name in enumerate(column_names(network.encoding, network.num_features)[0])
        }
    ranges = []
    for name, start in starts.items():
        for feature, histogram in enumerate(histograms.get(name, ()), start):
            edges, counts = histogram["edges"], np.array(histogram["counts"])
            if edges:
                reach = _FAR * (edges[-1] - edges[0])
                tails = counts[[0, len(edges)]] / counts.sum()
                ranges.append(_Range(name, feature, edges[0] - reach, edges[-1] + reach, tails))
    return ranges


class FarValues:
    def __init__(self, network: Network, profile: dict[str, Any]) -> None:
        self._ranges = _ranges(network, profile.get("drift", {}).get("columns", {}))
        self._features = np.array([one.feature for one in self._ranges], np.int64)
        self._low = np.array([one.low for one in self._ranges])
        self._high = np.array([one.high for one in self._ranges])
        self._counts, self._rows = np.zeros((len(self._ranges), 2), np.int64), 0

    def sample(self, x: Matrix) -> Array:
        """`[rows, ranges]`, what `add` takes of a chunk's features. Any thread may call this."""
        return to_dense(x[:: 1 + x.shape[0] // _SAMPLE_ROWS][:, self._features])

    def add(self, sample: Array) -> None:
        self._counts += np.c_[(sample < self._low).sum(axis=0), (sample > self._high).sum(axis=0)]
        self._rows += len(sample)

    def summary(self) -> list[str]:
        """A column is named if it has more far values than training's own tail could explain."""
        far: dict[str, float] = {}
        for one, shares in zip(self._ranges, self._counts / max(1, self._rows), strict=True):
            noise = np.sqrt(one.tails * (1 - one.tails) / max(1, self._rows))
            if (shares > np.maximum(_MANY, one.tails + _STANDARD_ERRORS * noise)).any():
                far[one.name] = max(shares.sum(), far.get(one.name, 0))
        if not far:
            return []
        worst = sorted(far, key=far.__getitem__, reverse=True)[:_MOST_NAMED]
        named = ", ".join(f"{far[name]:.0%} of {name!r}" for name in worst)
        more = f", and {len(far) - len(worst):,} more columns" * (len(far) > len(worst))
        return [f"Values far outside training: {named}{more}. Check their units."]
