"""Why a row got its score: each column's and each relation's part in it.

The method is DeepLIFT's rescale rule (Shrikumar et al. 2017, equation 12). Between the row and a
baseline, each ReLU is replaced by the straight line through its two values. That makes the network
linear, so the inputs' contributions add up to the change in the score.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError

from .memory_words import reading_names
from .neighbors import Neighbors
from .network import Network
from .operations import Bins, Features, Heard, Pool

_CHUNK_ROWS = 128
_RARE_SHARE, _RARE_ROWS = 0.01, 5
"""An input that fewer rows have is absent from the baseline, which stays small and anonymous."""


def column_names(network: Network) -> tuple[list[str], Array]:
    """The columns' names, and the column of each feature. Each feature of an array is a column."""
    if network.encoding is None:
        features = np.arange(network.num_features)
        return [f"feature {number}" for number in features], features
    columns = network.encoding.columns
    owners = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    return [column.name for column in columns], owners


def baseline_of(network: Network, x: Matrix, neighbors: Heard) -> dict[str, list[Any]]:
    """The average of these rows as the first layer sees them: its `inputs` and their `means`."""
    sums, counts = [], []
    for operation in network.inputs:
        block = operation.block(x, neighbors)
        sums.append(block.sum(axis=0, dtype=np.float64))
        counts.append((block != 0).sum(axis=0))
    inputs = np.flatnonzero(np.concatenate(counts) >= max(_RARE_SHARE * x.shape[0], _RARE_ROWS))
    means = np.concatenate(sums)[inputs] / x.shape[0]
    return {"inputs": inputs.tolist(), "means": [float(f"{mean:.4g}") for mean in means]}


class Explainer:
    """Explains the score of a `target`: by default the flagged, or else the likeliest, class.

    The score is a regression's prediction, a label's log-odds, the log-odds of one of two classes,
    or one of more classes' logit less the mean logit. Without a `baseline`, every input of the
    first layer starts from 0.
    """

    def __init__(self, network: Network, baseline: Mapping[str, Any] | None = None) -> None:
        self._network, self._head = network, network.head
        self.names, features = column_names(network)
        if network.recall:  # a link has no features, and its past has names of its own
            places, features = np.unique(features, return_inverse=True)
            self.names = [self.names[place] for place in places]
        owners = [features]
        if bins := network.bins:
            owners.append(features[np.repeat(bins.features, np.diff(bins.starts))])
            self._tents = _Tents(bins)
        if pool := network.pool:
            owners.append(np.repeat(self._name_relations(pool), pool.relation_width))
        if network.recall:
            recalled = reading_names(network)
            self.names += dict.fromkeys(recalled)
            owners.append(np.array([self.names.index(name) for name in recalled], np.intp))
        start = np.zeros(len(network.layers[0].weight), np.float32)
        if baseline:
            start[baseline["inputs"]] = baseline["means"]
        starts = np.split(start, np.cumsum([len(part) for part in owners])[:-1])
        self._blocks = list(zip(network.first_weights(), starts, owners, strict=True))
        centred = network.scaling.center != 0 if network.scaling else False
        self._moved_by_zero = np.flatnonzero((starts[0] != 0) | centred)
        self._base = [start @ network.layers[0].weight + network.layers[0].bias]
        for layer in network.layers[1:]:
            self._base.append(np.maximum(self._base[-1], 0) @ layer.weight + layer.bias)

    def _name_relations(self, pool: Pool) -> list[int]:
        """A link is its column; any other relation gets a name of its own."""
        places = []
        for relation in pool.relations:
            name = relation.name
            while name in self.names and not relation.link:
                name += " (neighbours)"
            if name not in self.names:
                self.names.append(name)
            places.append(self.names.index(name))
        return places

    def baseline(self, target: str | int | None = None) -> float:
        """The baseline's score. With several classes or labels, name the `target`."""
        logits = self._base[-1][None]
        return self._head.center + float((self._readout(logits, target) * logits).sum())

    def contributions(
        self, x: Matrix, neighbors: Heard = None, target: str | int | None = None
    ) -> Array:
        """`[rows, names]`, each row adding up to its score less the baseline's."""
        x, rows = (x.tocsr() if is_sparse(x) else x), x.shape[0]
        parts = np.empty((rows, len(self.names)))
        for start in range(0, rows, _CHUNK_ROWS):
            stop = min(start + _CHUNK_ROWS, rows)
            chunk = x if rows <= _CHUNK_ROWS else x[start:stop]
            parts[start:stop] = self._of_chunk(chunk, _between(neighbors, start, stop), target)
        return parts

    def as_dicts(
        self, x: Matrix, neighbors: Heard = None, target: str | int | None = None
    ) -> list[dict[str, float]]:
        rows = self.contributions(x, neighbors, target).tolist()
        return [dict(zip(self.names, row, strict=True)) for row in rows]

    def _of_chunk(self, x: Matrix, neighbors: Heard, target: str | int | None) -> Array:
        changes, layers = self._changes(x, neighbors), self._network.layers
        outputs = [self._base[0] + sum(change @ weight for change, weight, _ in changes)]
        for layer in layers[1:]:
            outputs.append(np.maximum(outputs[-1], 0) @ layer.weight + layer.bias)
        slopes = self._readout(outputs[-1], target)
        for number in range(len(layers) - 1, 0, -1):
            slopes = slopes @ layers[number].weight.T
            slopes *= _relu_slope(outputs[number - 1], self._base[number - 1])
        rows, width = x.shape[0], len(self.names)
        parts = np.zeros(rows * width)
        for change, weight, owners in changes:
            cells = (np.arange(rows)[:, None] * width + owners).ravel()
            parts += np.bincount(cells, (change * (slopes @ weight.T)).ravel(), len(parts))
        return parts.reshape(rows, width)

    def _changes(self, x: Matrix, neighbors: Heard) -> list[tuple[Array, Array, Array]]:
        """For each block: its inputs less the baseline's, their weights, and their columns."""
        x = np.asarray(x.toarray() if is_sparse(x) else x, np.float32)
        changes = []
        for (operation, weight), start, owners in self._blocks:
            if isinstance(operation, Features):
                # A row of text has few of its many features.
                moved = x.any(axis=0)
                moved[self._moved_by_zero] = True
                used = slice(None) if 2 * moved.sum() > len(moved) else np.flatnonzero(moved)
                scaling, inputs = operation.scaling, x[:, used]
                inputs = scaling.of_values(inputs, used) if scaling else inputs
                weight, start, owners = weight[used], start[used], owners[used]
            elif isinstance(operation, Bins):
                inputs = self._tents.heights(x)
            else:
                inputs = operation.block(x, neighbors)
            changes.append(((inputs - start).astype(np.float32), weight, owners))
        return changes

    def _readout(self, logits: Array, target: str | int | None) -> Array:
        """`[rows, outputs]`: what each logit counts for in the row's score."""
        place = None if target is None else self._head.place(target)
        if place == -1:
            raise RkdError(f"This student has no class or label {target!r} to explain.")
        return self._head.readout(logits, place)


class _Tents:
    """`Bins.block` for a few rows at once: an input is a tent that peaks at its knot."""

    def __init__(self, bins: Bins) -> None:
        self._features = np.repeat(bins.features, np.diff(bins.starts))
        self._knots = bins.knots.astype(np.float64)
        gaps = np.r_[np.inf, np.diff(self._knots), np.inf]
        gaps[bins.starts] = np.inf  # the end tents stay level beyond the ends
        self._left, self._right = 1 / gaps[:-1], 1 / gaps[1:]

    def heights(self, x: Array) -> Array:
        past = x[:, self._features] - self._knots
        heights: Array = np.maximum(1 - np.maximum(past * self._right, -past * self._left), 0)
        return heights


def _relu_slope(first: Array, second: Array) -> Array:
    """Of the line through a ReLU's values at two points."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    crossing = (low < 0) & (high > 0)
    slopes: Array = np.divide(high, high - low, out=(high > 0).astype(high.dtype), where=crossing)
    return slopes


def _between(neighbors: Heard, start: int, stop: int) -> Heard:
    if not isinstance(neighbors, Neighbors):
        return None if neighbors is None else neighbors[start:stop]
    offsets = neighbors.offsets[start : stop + 1]
    own = slice(offsets[0], offsets[-1])
    parts = neighbors.keys[own], neighbors.relations[own], neighbors.weights[own]
    return Neighbors(offsets - offsets[0], *parts)
