"""Networks that reach every branch of the GPU kernel, and a way to run it without a GPU."""

import os

import numpy as np
import torch

from networks import network_on, plain_pool, random_bins, random_features, random_network
from rkd.student.head import Classes

NETWORKS = {
    "default": lambda: random_network([128, 256, 256, 40]),
    "one layer": lambda: random_network([7, 3]),
    "two layers, scaled": lambda: random_network([301, 200, 7], centred=0.5),
    "table with context": lambda: network_on(
        [random_features(25, 1.0), random_bins(range(0, 25, 2), [5]), plain_pool([1, 2, 3], 2)],
        Classes([0, 1]),
        (128, 128),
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
