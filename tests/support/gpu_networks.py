"""Networks that reach every branch of the GPU kernel, and a way to run it without a GPU."""

import os
from dataclasses import replace

import numpy as np
import torch

from builders import random_network
from rkd.student.network import round_to_bfloat16
from rkd.student.operations import Bins, Linear


def with_bins(network, knots=5):
    rng, features = np.random.default_rng(0), np.arange(0, network.num_features, 2, dtype=np.int32)
    places = np.sort(rng.normal(size=(len(features), knots))).astype(np.float32).ravel()
    bins = Bins(features, np.arange(len(features) + 1, dtype=np.int32) * knots, places)
    first, *later = network.layers
    added = round_to_bfloat16(rng.normal(scale=0.2, size=(bins.width, len(first.bias))))
    weight = np.insert(first.weight, network.num_features, added, axis=0)
    inputs = network.inputs[0], bins, *network.inputs[1:]
    return replace(network, operations=(*inputs, Linear(weight, first.bias), *later))


NETWORKS = {
    "default": lambda: random_network([128, 256, 256, 40]),
    "one layer": lambda: random_network([7, 3]),
    "two layers, scaled": lambda: random_network([301, 200, 7], centred=0.5),
    "table with context": lambda: with_bins(
        random_network([25, 128, 128, 2], centred=1.0, ids=[1, 2, 3])
    ),
    "deep, float32 weights": lambda: random_network([20, 48, 33, 64, 100, 1], halved=False),
    "wide": lambda: random_network([40, 600, 130, 520, 5]),
    "many classes": lambda: random_network([16, 64, 300]),
}


def use_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"


def interpreted(packed, x, tile):
    """The logits, and whether the kernel reported a failed row."""
    from rkd.runtime.cuda.kernel import fused_layers

    constants = [torch.from_numpy(array) for array in (packed.halves, packed.floats)]
    x, status = torch.from_numpy(x), torch.zeros(1, dtype=torch.int32)
    for launch in packed.launches:
        guarded = torch.full((len(x) + 1, launch.layers[-1].outputs), 7.0)
        grid = -(-len(x) // tile.rows), launch.column_blocks
        with np.errstate(all="ignore"):
            fused_layers[grid](x, guarded, *constants, status, len(x), launch, tile)
        assert (guarded[-1] == 7).all()
        x = guarded[:-1]
    return x.numpy(), bool(status)
