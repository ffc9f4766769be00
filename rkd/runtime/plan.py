"""A network packed for the kernels, as one block of bytes. `layout` describes its records."""

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Classes, Head, Labels, Regression
from rkd.student.network import Network
from rkd.student.operations import Bins, Pool
from rkd.student.scaling import Scaling

from . import layout
from .block import Block, Record
from .checks import check_network
from .encoding_plan import pack_encoding

_MOST_DENSE_INPUTS = 16_384
# Costs in cycles: they choose between two kernels that give the same answer.
_LISTING_AN_INPUT, _PANEL_IN_BATCH = 4.0, 1.0
_PANEL_IN_ROW = {True: 2.0, False: 2.8}
"""With halved weights or not."""
_SPAN_BYTES, _SHORTEST_SPAN = 32_768, 32
_DENSE_SHARE = {True: 0.7, False: 0.5}
"""The share of active units from which a dense product beats spans, as measured with AVX-512."""
_WHOLE_ROWS_FROM = 0.25
"""The share of features that count even when 0, from which scaling whole rows is quicker."""


def packed(network: Network, lanes: int = layout.LANES) -> Array:
    """uint8, at a 64-byte boundary. The node store is not in it."""
    check_network(network)
    block, layers = Block(), network.layers
    plan, weights = block.record(layout.PLAN), {type(o): w for o, w in network.first_weights()}
    records = block.records(layout.LAYER, len(layers))
    first = layers[0].weight[: network.num_features]
    for record, layer in zip(records, layers, strict=True):
        _layer(record, first if record is records[0] else layer.weight, layer.bias, lanes)
    for record in records[1:] if lanes == 16 else ():
        _in_spans(record, lanes)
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
    _head(plan, network.head)
    set_bits = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")
    plan.set(lanes=lanes, features=network.num_features, width=network.head.width, widest=widest)
    plan.set(layers=records[0], layer_count=len(layers), longest_list=max(lists))
    plan.set(set_bits=set_bits.astype(np.uint8))
    plan.set(size=block.size)
    return block.joined()


def _rounded_up(count: int, step: int) -> int:
    return count + -count % step


def _layer(record: Record, weight: Array, bias: Array | None, lanes: int) -> Record:
    (inputs, outputs), panel = weight.shape, 2 * lanes
    # Spare rows: after an overflow, the scan lists the NaNs in a hidden row's padding.
    padded = np.zeros((_rounded_up(inputs, lanes), _rounded_up(outputs, panel)), np.float32)
    padded[:inputs, :outputs] = weight
    bits = padded.view(np.uint32).reshape(len(padded), -1, 2, lanes)
    halved = not (bits & 0xFFFF).any()
    record.set(
        inputs=inputs,
        outputs=padded.shape[1],
        halved=halved,
        dense_from=inputs + 1,
        span=len(padded),
    )
    record.set(rows=bits[:, :, 0] >> 16 | bits[:, :, 1] if halved else bits)
    if bias is not None:
        record.set(bias=np.pad(bias.astype(np.float32), (0, -outputs % panel)))
    if inputs <= _MOST_DENSE_INPUTS:
        # For batches: panel by panel, leaving out the blocks that pruning emptied.
        blocks = padded[:inputs].reshape(inputs, padded.shape[1] // panel, panel).transpose(1, 0, 2)
        used = blocks.any(axis=2)
        per_input = _LISTING_AN_INPUT + len(blocks) * _PANEL_IN_ROW[halved]
        record.set(
            panel_starts=np.r_[0, used.sum(axis=1).cumsum()].astype(np.int64),
            panel_inputs=np.nonzero(used)[1].astype(np.int32),
            blocks=blocks[used],
            dense_from=int(used.sum() * _PANEL_IN_BATCH / per_input),
        )
    return record


def _in_spans(hidden: Record, lanes: int) -> None:
    """Let a batch skip idle units, with as many weights at a time as the first cache holds."""
    row_bytes = hidden["outputs"] * (2 if hidden["halved"] else 4)
    if (span := _SPAN_BYTES // row_bytes & -lanes) >= _SHORTEST_SPAN:
        passes = -(-hidden["inputs"] // span)
        hidden.set(span=_rounded_up(-(-hidden["inputs"] // passes), lanes))
        hidden.set(dense_from=int(_DENSE_SHARE[bool(hidden["halved"])] * hidden["inputs"]))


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
            layer=_layer(block.record(layout.LAYER), bin_weight, None, lanes),
        )
        plan.set(bins=record)


def _pool(record: Record, network: Network, weight: Array, lanes: int) -> Record:
    pool = network.pool
    assert pool is not None
    width, count = pool.store.width, len(pool.relations)
    maxima_at = _rounded_up(width, lanes)
    totals_at = maxima_at + _rounded_up(pool.maxed, lanes)
    # The totals are the neighbours' count, their weight, and the weight of the labelled ones.
    places = [*range(width - 1), totals_at + 2 if pool.labels else width - 1]
    places += [*range(maxima_at, maxima_at + pool.maxed), *[totals_at, totals_at + 1] * pool.counts]
    spread = np.zeros((count, totals_at + lanes, weight.shape[1]), np.float32)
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
        maxima_at=maxima_at,
        totals_at=totals_at,
        relation_width=totals_at + lanes,
        layer=_layer(record.block.record(layout.LAYER), np.concatenate(spread), None, lanes),
        link_count=len(links),
        link_relations=np.array([names.index(link.name) for link in links], np.int32),
        shrinkage=pool.shrinkage,
    )


def _head(plan: Record, head: Head) -> None:
    if isinstance(head, Regression):
        plan.set(head=layout.REGRESSION, center=head.center, scale=head.scale)
    elif isinstance(head, Labels):
        thresholds = np.full(head.width, head.thresholds or 0.5, np.float32)
        plan.set(head=layout.MULTILABEL, thresholds=thresholds)
    elif isinstance(head, Classes) and head.threshold is not None and head.positive is not None:
        thresholds = np.array([head.threshold], np.float32)
        plan.set(head=layout.THRESHOLD, positive=head.positive, thresholds=thresholds)
    else:
        plan.set(head=layout.LIKELIEST)
