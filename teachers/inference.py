"""Exact outputs for every node, a layer at a time, in chunks of target nodes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rkd.base.arrays import Array, Csr, Matrix

from .collective import copy_from, workers
from .encoder import Encoder
from .layers import Layer
from .sparse import Features, Sparse, as_features

CHUNK_ROWS = 16_384


def in_chunks(
    compute: Callable[[slice], Tensor], count: int, chunk: int = CHUNK_ROWS, together: bool = False
) -> Tensor:
    """Stack `compute` over `count` rows without ever holding the parts and the whole.

    With `together`, every worker must make this call, and they take the chunks in turn.
    """
    parts = [slice(start, start + chunk) for start in range(0, max(count, 1), chunk)]
    rank, world = workers() if together and len(parts) >= workers()[1] else (0, 1)
    whole = compute(parts[rank])
    if len(parts) > 1:
        first, whole = whole, whole.new_empty(count, *whole.shape[1:])
        whole[parts[rank]] = first
        for rows in parts[rank + world :: world]:
            whole[rows] = compute(rows)
    if world > 1:
        for number, rows in enumerate(parts):
            copy_from(number % world, whole[rows])
    return whole


def _layer_output(
    layer: Layer,
    activation: nn.Module,
    x: Matrix | Tensor,
    operator: Csr,
    chunk: int,
    together: bool,
) -> Tensor:
    count, device = x.shape[0], next(layer.parameters()).device

    def inputs(rows: slice) -> Features:
        return x[rows] if isinstance(x, Tensor) else as_features(x[rows], device)

    if layer.messages(probe := inputs(slice(0, 1))) is probe:  # sent as they are: make no copy
        messages = layer.messages(inputs(slice(0, count)))
    else:
        messages = in_chunks(lambda rows: layer.messages(inputs(rows)), count, chunk, together)

    def output(rows: slice) -> Tensor:
        received = messages[rows]
        if layer.num_hops:
            hops = [Sparse.of(operator[rows], device)] * layer.num_hops
            received = layer.gather(messages, hops, rows.start)
        activated: Tensor = activation(layer.update(received, inputs(rows)))
        return activated

    return in_chunks(output, count, chunk if layer.num_hops <= 1 else count, together)


@torch.no_grad()
def infer(
    model: Encoder,
    x: Matrix,
    adjacency: Csr,
    all_layers: bool = False,
    chunk: int = CHUNK_ROWS,
    together: bool = False,
) -> Array:
    """The model's output `[nodes, width]`, or with `all_layers` every layer's side by side.

    With `together`, every worker must make this call, and they share the work.
    """
    model.eval()
    x, operator, kept = model.prepared(x), model.operator(adjacency), []
    for layer, activation in zip(model.layers, model.activations, strict=True):
        x = _layer_output(layer, activation, x, operator, chunk, together)
        kept += [x] * all_layers
    output: Array = (torch.cat(kept, dim=1) if all_layers else model.head(x)).cpu().numpy()
    return output
