"""A layer's weights packed for its products, with the sparsity at which each product wins."""

import numpy as np

from rkd.base.arrays import Array

from .block import Record

_MOST_DENSE_INPUTS = 16_384
# Costs, where a panel in a dense batch is 1. They choose among kernels that give the same answer.
_NARROW_PANEL, _LISTING_AN_INPUT = 0.67, 4.0
_PANEL_IN_ROW = {True: 2.0, False: 2.8}
"""With halved weights or not."""
_PANEL_IN_SPAN = {True: 1.4, False: 2.0}
"""The same with the weights in the first cache, which takes AVX-512's larger one."""
_SPAN_BYTES, _SHORTEST_SPAN, _SPAN_LANES = 32_768, 32, 16


def rounded_up(count: int, step: int) -> int:
    return count + -count % step


def pack_layer(
    record: Record, weight: Array, bias: Array | None, lanes: int, hidden: bool = False
) -> Record:
    """Weights that are exact as bfloat16 are halved: stored in two bytes each."""
    (inputs, outputs), panel = weight.shape, 2 * lanes
    # Spare rows: after an overflow, the scan lists the NaNs in a hidden row's padding.
    padded = np.zeros((rounded_up(inputs, lanes), rounded_up(outputs, panel)), np.float32)
    padded[:inputs, :outputs] = weight
    panels = padded.shape[1] // panel
    bits = padded.view(np.uint32).reshape(len(padded), panels, 2, lanes)
    halved = not (bits & 0xFFFF).any()
    record.set(inputs=inputs, outputs=padded.shape[1], halved=halved, span=len(padded))
    record.set(rows=bits[:, :, 0] >> 16 | bits[:, :, 1] if halved else bits, dense_from=inputs + 1)
    if bias is not None:
        record.set(bias=np.pad(bias.astype(np.float32), (0, -outputs % panel)))
    per_input = _LISTING_AN_INPUT + panels * _PANEL_IN_ROW[halved]
    longest = _SPAN_BYTES // (padded.shape[1] * (2 if halved else 4)) & -lanes
    if hidden and lanes == _SPAN_LANES and longest >= _SHORTEST_SPAN:
        passes, per_input = -(-inputs // longest), panels * _PANEL_IN_SPAN[halved]
        record.set(span=rounded_up(-(-inputs // passes), lanes))
    if inputs <= _MOST_DENSE_INPUTS:
        record.set(dense_from=int(_pack_blocks(record, padded[:inputs], lanes) / per_input))
    return record


def _pack_blocks(record: Record, weight: Array, lanes: int) -> float:
    """Panel by panel, without the blocks that pruning or padding left empty. Gives a row's cost."""
    (inputs, outputs), choices = weight.shape, []
    for width, each in (2 * lanes, 1.0), (lanes, _NARROW_PANEL):
        blocks = weight.reshape(inputs, outputs // width, width).transpose(1, 0, 2)
        used = blocks.any(axis=2)
        choices.append((float(used.sum() * each), width, blocks, used))
    cost, width, blocks, used = min(choices, key=lambda choice: choice[0])
    record.set(
        narrow=width == lanes,
        panel_starts=np.r_[0, used.sum(axis=1).cumsum()].astype(np.int64),
        panel_inputs=np.nonzero(used)[1].astype(np.int32),
        blocks=blocks[used],
    )
    return cost
