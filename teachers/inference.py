"""Exact outputs for every node, a layer at a time, in chunks of target nodes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rkd.base.arrays import Array, Csr, Matrix

from .collective import copy_from, workers
from .encoder import Encoder
from .layers import Layer
from .sparse import Features, Sparse, as_features

CHUNK_ROWS = 16_384
_Rows = Callable[[slice], Features]
"""Gives a layer's inputs for some nodes."""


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


def _output_of(
    layer: Layer, activation: nn.Module, inputs: _Rows, operator: Csr, chunk: int, together: bool
) -> Callable[[slice], Tensor]:
    count, device = operator.shape[0], next(layer.parameters()).device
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

    return output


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
    x, operator, count = model.prepared(x), model.operator(adjacency), x.shape[0]
    rows: _Rows = lambda some: as_features(x[some], model.device)  # noqa: E731
    narrows = (model.num_classes or math.inf) < model.architecture.hidden_channels
    # Many nodes' last hidden vectors are worked out as they are needed, which halves the memory.
    lazy = model.layers[-2:-1] if narrows and count > chunk and not all_layers else []
    kept = []
    for layer, activation in zip(model.layers, model.activations, strict=True):
        rows = output = _output_of(layer, activation, rows, operator, chunk, together)
        if layer not in lazy or layer.num_hops > 1:
            whole = in_chunks(output, count, chunk if layer.num_hops <= 1 else count, together)
            rows = whole.__getitem__
            kept += [whole] * all_layers
        del output
    answer: Array = (torch.cat(kept, dim=1) if all_layers else model.head(whole)).cpu().numpy()
    return answer
