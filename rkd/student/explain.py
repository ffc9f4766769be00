"""Why a row got its score: each column's and each relation's part in it.

The method is DeepLIFT's rescale rule (Shrikumar et al. 2017, equation 12). Between the row and a
baseline, each ReLU is replaced by the straight line through its two values. That makes the network
linear, so the inputs' contributions add up to the change in the score. `Head.readout` says what the
score is, and `runtime/kernels/reasons.py` does the arithmetic.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array, Matrix

from .encoding import Encoding
from .memory_words import reading_names
from .network import Network
from .operations import Heard, Pool

_RARE_SHARE, _RARE_ROWS = 0.01, 5
"""An input that fewer rows have is absent from the baseline, which stays small and anonymous."""


def column_names(encoding: Encoding | None, width: int) -> tuple[list[str], Array]:
    """The columns' names, and the column of each feature. Each feature of an array is a column."""
    if encoding is None:
        features = np.arange(width)
        return [f"feature {number}" for number in features], features
    columns = encoding.columns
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


class Sources(NamedTuple):
    """For each of an operation's inputs: its float32 baseline, and whose contribution it joins."""

    baseline: Array
    owners: Array


def sources_of(
    network: Network, baseline: Mapping[str, Any] | None
) -> tuple[list[str], list[Sources]]:
    """The contributions' names, and the sources of each of `network.inputs`.

    Without a `baseline`, every input of the first layer starts from 0.
    """
    names, features = column_names(network.encoding, network.num_features)
    if network.recall:  # a link has no features, and its past has names of its own
        places, features = np.unique(features, return_inverse=True)
        names = [names[place] for place in places]
    owners = [features]
    if bins := network.bins:
        owners.append(features[np.repeat(bins.features, np.diff(bins.starts))])
    if pool := network.pool:
        owners.append(np.repeat(_name_relations(pool, names), pool.relation_width))
    if network.recall:
        recalled = reading_names(network)
        names += dict.fromkeys(recalled)
        owners.append(np.array([names.index(name) for name in recalled], np.intp))
    start = np.zeros(len(network.layers[0].weight), np.float32)
    if baseline:
        start[baseline["inputs"]] = baseline["means"]
    starts = np.split(start, np.cumsum([len(part) for part in owners])[:-1])
    return names, list(map(Sources, starts, owners))


def _name_relations(pool: Pool, names: list[str]) -> list[int]:
    """A link is its column; any other relation adds a name of its own."""
    places = []
    for relation in pool.relations:
        name = relation.name
        while name in names and not relation.link:
            name += " (neighbours)"
        if name not in names:
            names.append(name)
        places.append(names.index(name))
    return places


def baseline_sums(network: Network, sources: list[Sources]) -> list[Array]:
    """Each layer's outputs for the baseline, before the next ReLU; the logits are last."""
    inputs, sums = np.concatenate([source.baseline for source in sources]), []
    for layer in network.layers:
        sums.append(inputs @ layer.weight + layer.bias)
        inputs = np.maximum(sums[-1], 0)
    return sums
