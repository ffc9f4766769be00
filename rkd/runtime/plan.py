"""A network packed for the kernels, as one block of bytes. `layout` describes its records."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.student.encoding import Encoding
from rkd.student.head import Classes, Labels, Regression
from rkd.student.network import Network
from rkd.student.operations import Bins, Features, Pool, Recall
from rkd.student.scaling import Scaling

from . import layout
from .block import Block, Record
from .checks import check_network
from .encoding_plan import pack_encoding
from .layer_plan import pack_layer, rounded_up
from .memory_plan import pack_rules

_WHOLE_ROWS_FROM = 0.25
"""The share of features that count even when 0, from which scaling whole rows is quicker."""


def packed(network: Network, lanes: int = layout.LANES) -> Array:
    """uint8, at a 64-byte boundary. The node store and the memory's contents are not in it."""
    check_network(network)
    block, layers = Block(), network.layers
    plan, weights = block.record(layout.PLAN), {type(o): w for o, w in network.first_weights()}
    records = block.records(layout.LAYER, len(layers))
    pack_layer(records[0], weights[Features], layers[0].bias, lanes)
    for record, layer in zip(records[1:], layers[1:], strict=True):
        pack_layer(record, layer.weight, layer.bias, lanes, hidden=True)
    widest = max(record["outputs"] for record in records)
    lists = [network.num_features, widest]
    if network.scaling or network.bins:
        _preparation(plan, network, weights.get(Bins), lanes)
        lists.append(network.bins.width if network.bins else 0)
    if network.pool:
        pool = _pool(block.record(layout.POOL), network, weights[Pool], lanes)
        lists.append(pool["relations"] * pool["relation_width"])
        plan.set(pool=pool)
    if network.encoding and network.encoding.columns:
        plan.set(encoding=pack_encoding(block, network.encoding))
    if network.recall and network.encoding:
        recalled = pack_layer(block.record(layout.LAYER), weights[Recall], None, lanes)
        plan.set(rules=pack_rules(block, network.recall), recall_layer=recalled)
        plan.set(readers=_readers(block, network.encoding.timed))
        lists.append(network.recall.width)
    _HEADS[type(network.head)](plan, network.head)
    set_bits = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")
    plan.set(lanes=lanes, features=network.num_features, width=network.head.width, widest=widest)
    plan.set(layers=records[0], layer_count=len(layers), longest_list=max(lists))
    plan.set(set_bits=set_bits.astype(np.uint8))
    plan.set(size=block.size)
    return block.joined()


def _readers(block: Block, encodings: list[Encoding]) -> Record:
    readers = block.records(layout.READER, len(encodings))
    for reader, encoding in zip(readers, encodings, strict=True):
        names = [column.name for column in encoding.columns]
        time, clock, *_ = *(names.index(c.name) for c in encoding.time_columns), -1
        reader.set(encoding=pack_encoding(block, encoding), id_digits=encoding.id_digits)
        reader.set(time_cell=time, clock_cell=clock)
    return readers[0]


def _preparation(plan: Record, network: Network, bin_weight: Array | None, lanes: int) -> None:
    features, bins, block = network.num_features, network.bins, plan.block
    scaling = network.scaling or Scaling(np.zeros(features), np.zeros(features), np.ones(features))
    counted = scaling.center != 0
    if bins:
        counted[bins.features] = True
    fixed, slots = np.flatnonzero(counted), np.where(counted, counted.cumsum() - 1, -1)
    whole = len(fixed) > _WHOLE_ROWS_FROM * features
    record = block.record(layout.SCALING).set(
        **{name: array.astype(np.float32) for name, array in vars(scaling).items()},
        logged=bool(scaling.gain.any()),
        fixed=fixed.astype(np.int32),
        fixed_count=len(fixed),
        slots=slots.astype(np.int32),
    )
    plan.set(scaling=record, preparation=layout.WHOLE_ROWS if whole else layout.NONZEROS)
    if bins and bin_weight is not None and len(bins.features):
        record = block.record(layout.BINS).set(
            count=len(bins.features),
            places=(bins.features if whole else slots[bins.features]).astype(np.int32),
            starts=bins.starts.astype(np.int32),
            knots=bins.knots.astype(np.float32),
            layer=pack_layer(block.record(layout.LAYER), bin_weight, None, lanes),
        )
        plan.set(bins=record)


def pooled_places(pool: Pool, lanes: int) -> tuple[list[int], int]:
    """Where the kernels keep each of a relation's inputs, and how many places they have."""
    width = pool.store.width
    maxima_at = rounded_up(width, lanes)
    totals_at = maxima_at + rounded_up(pool.maxed, lanes)
    # The totals are the neighbours' count, their weight, and the weight of the labelled ones.
    places = [*range(width - 1), totals_at + 2 if pool.labels else width - 1]
    places += [*range(maxima_at, maxima_at + pool.maxed), *[totals_at, totals_at + 1] * pool.counts]
    return places, totals_at + lanes


def _pool(record: Record, network: Network, weight: Array, lanes: int) -> Record:
    pool = network.pool
    assert pool is not None
    width, count = pool.store.width, len(pool.relations)
    places, relation_width = pooled_places(pool, lanes)
    spread = np.zeros((count, relation_width, weight.shape[1]), np.float32)
    spread[:, places] = weight.reshape(count, len(places), -1)
    names = [relation.name for relation in pool.relations]
    links = network.encoding.links if network.encoding else []
    return record.set(
        relations=count,
        units=np.array([relation.weight_unit or 0 for relation in pool.relations], np.float64),
        width=width,
        plain=width - pool.labels - bool(pool.labels),
        labels=pool.labels,
        maxed=pool.maxed,
        counts=pool.counts,
        maxima_at=rounded_up(width, lanes),
        totals_at=relation_width - lanes,
        relation_width=relation_width,
        layer=pack_layer(record.block.record(layout.LAYER), np.concatenate(spread), None, lanes),
        link_count=len(links),
        link_relations=np.array([names.index(link.name) for link in links], np.int32),
        shrinkage=pool.shrinkage,
    )


def _classes(plan: Record, head: Classes) -> None:
    if head.threshold is None or head.positive is None:
        plan.set(head=layout.LIKELIEST)
    else:
        thresholds = np.array([head.threshold], np.float32)
        plan.set(head=layout.THRESHOLD, positive=head.positive, thresholds=thresholds)


def _labels(plan: Record, head: Labels) -> None:
    thresholds = np.full(head.width, head.thresholds or 0.5, np.float32)
    plan.set(head=layout.MULTILABEL, thresholds=thresholds)


def _regression(plan: Record, head: Regression) -> None:
    plan.set(head=layout.REGRESSION, center=head.center, scale=head.scale)


_HEADS: dict[type, Callable[[Record, Any], None]] = {
    Classes: _classes,
    Labels: _labels,
    Regression: _regression,
}
