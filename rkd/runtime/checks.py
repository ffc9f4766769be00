"""What the kernels take on trust about a network, beyond the shapes of its layers."""

import math

import numpy as np

from rkd.base.arrays import Array
from rkd.base.limits import LIMITS
from rkd.student.encoding import DENSE_KINDS, Column, Encoding
from rkd.student.memory import HALF_LIVES, RATINGS, Memory
from rkd.student.network import Network
from rkd.student.operations import Bins, Pool, Recall


def check_network(network: Network) -> None:
    """Raises ValueError, with a clause saying why."""
    features = network.num_features
    for layer in network.layers:
        _require(layer.bias.ndim == 1 and layer.bias.size > 0, "a layer's bias is not a vector")
    if network.scaling:
        fits = all(_finite(array, features) for array in vars(network.scaling).values())
        _require(
            fits and (network.scaling.gain >= 0).all(), "its scaling does not fit its features"
        )
    if network.bins:
        _require(_bins_fit(network.bins, features), "its bins do not fit its features and knots")
    if network.pool:
        _require(_pool_fits(network.pool), "its pool does not fit its node store")
    if network.recall:
        _require(_recall_fits(network.recall, network), "its memory does not fit its columns")
    if encoding := network.encoding:
        _require(encoding.width == features, "its columns do not fit its features")
        others = encoding.events | encoding.lookups
        for column in (column for one in (encoding, *others.values()) for column in one.columns):
            _require(_column_fits(column), f"its column {column.name!r} does not fit its width")
        relations = network.pool.relations if network.pool else ()
        linked = {link.name for link in encoding.links} <= {one.name for one in relations}
        _require(linked or not relations, "its link columns are not all relations")
    _require(network.head.is_sound(), "its head's thresholds or scale do not fit its outputs")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _finite(array: Array, count: int) -> bool:
    return array.shape == (count,) and array.dtype.kind == "f" and bool(np.isfinite(array).all())


def _bins_fit(bins: Bins, features: int) -> bool:
    places, starts, knots = bins.features, bins.starts, bins.knots
    if not (places.dtype.kind == starts.dtype.kind == "i" and places.ndim == 1):
        return False
    return bool(
        starts.shape == (len(places) + 1,)
        and ((places >= 0) & (places < features)).all()
        and starts[0] == 0
        and (np.diff(starts.astype(np.int64)) >= 2).all()
        and _finite(knots, starts[-1])
        and (np.delete(np.diff(knots.astype(np.float32)), starts[1:-1] - 1) > 0).all()
    )


def _pool_fits(pool: Pool) -> bool:
    units = [relation.weight_unit for relation in pool.relations]
    return (
        len(units) > 0
        and all(unit is None or 0 < unit < math.inf for unit in units)
        and pool.counts in (False, True)
        and 0 <= pool.labels < pool.store.width
        and 0 <= pool.maxed <= pool.store.width
        and (not pool.labels or 0 < pool.shrinkage < math.inf)
    )


def _places(array: Array, low: int, high: int | Array) -> bool:
    return array.dtype.kind == "i" and bool(((low <= array) & (array < high)).all())


def _recall_fits(recall: Recall, network: Network) -> bool:
    memory, encoding, features = recall.memory, network.encoding, network.num_features
    keys, numbers = memory.links + len(memory.categories), len(memory.numbers)
    by_number = *vars(memory.scaling).values(), memory.number_weights
    durations = np.r_[memory.half_lives, memory.rating_times, memory.lifetime]
    return bool(
        encoding
        and encoding.time_columns
        and not network.pool
        and len(encoding.links) == memory.links
        and memory.subjects
        and all(
            one.roles.shape == (len(one.signs), 2)
            and _places(one.roles[:, 0], 0, keys)
            and _places(one.roles[:, 1], -1, keys)
            and len(set(one.roles[:, 1] < 0)) == 1
            and _places(one.numbers, 0, numbers)
            and len(one.numbers) <= numbers
            and _finite(one.priors, RATINGS)
            for one in memory.subjects
        )
        and _places(memory.numbers, 0, features)
        and _places(memory.categories, 0, features + 1)
        and _places(memory.outputs, 0, network.head.width)
        and _finite(memory.feature_weights, features)
        and all(_finite(array, numbers) for array in by_number)
        and _finite(durations, HALF_LIVES + RATINGS + 1)
        and (durations > 0).all()
        and _places(recall.kept, 0, len(memory.readings))
        and _finite(recall.low, recall.width)
        and _finite(recall.high, recall.width)
        and _other_tables_fit(memory, encoding)
    )


def _other_tables_fit(memory: Memory, encoding: Encoding) -> bool:
    if (len(memory.tables), len(memory.lookups)) != (len(encoding.events), len(encoding.lookups)):
        return False
    widths = np.array([len(lookup.gap) for lookup in memory.lookups], int)
    tables = zip(memory.tables, encoding.events.values(), strict=True)
    return (
        len(memory.tables) <= LIMITS["tables of events"]
        and all(
            _finite(one.gap, 1 + len(one.features)) and _places(one.places, 0, memory.links)
            for one in memory.lookups
        )
        and all(
            own.time_columns
            and (one.features, one.links) == (own.width, len(own.links))
            and _places(one.numbers, 0, one.features)
            and len(one.numbers) <= one.features
            and all(_finite(array, len(one.numbers)) for array in vars(one.scaling).values())
            and _finite(one.usual, len(one.numbers) + len(one.joined))
            and _finite(one.half_lives, HALF_LIVES)
            and (one.half_lives > 0).all()
            and one.heard.shape[1:] == (2,)
            and one.joined.shape[1:] == (3,)
            and _places(np.r_[one.heard[:, 0], one.joined[:, 0]], 0, one.links)
            and _places(one.heard[:, 1], 0, memory.links)
            and _places(one.joined[:, 1], 0, len(widths))
            and _places(one.joined[:, 2], 0, widths[one.joined[:, 1]])
            for one, own in tables
        )
    )


def _column_fits(column: Column) -> bool:
    width, filled = column.width, len(column.fill)
    if column.kind in DENSE_KINDS:
        expected = {"number": 1, "time": 1 + 2 * len(column.periods), "vector": max(width, 1)}
        ranges = all(len(ends) == 2 for ends in column.placeholders)
        return ranges and filled == expected[column.kind] and width in (filled, filled + 1)
    if column.kind == "text":
        return width == len(column.values) == len(column.weights)
    if column.kind == "link":
        return width in (0, 1)
    return column.kind in ("category", "tokens") and len(column.values) in (0, width) and width >= 0
