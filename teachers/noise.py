"""Dropout without the cost of drawing a random number per element."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .sparse import Features, Sparse

_SHIFTS = 1 << 18


@lru_cache(maxsize=16)
def _pool(rate: float, capacity: int, device: torch.device) -> Tensor:
    kept = np.random.default_rng(0).random(capacity + _SHIFTS, dtype=np.float32) >= rate
    return torch.from_numpy(kept).to(device, torch.float32) / (1 - rate)


def keep_mask(count: int, rate: float, device: torch.device) -> Tensor:
    """`[count]` of 0 (with probability `rate`) or `1 / (1 - rate)`. Read-only.

    A window at a random offset into a fixed random sequence: drawing fresh bits takes longer on
    a CPU than the layer they are applied to.
    """
    start = int(torch.randint(_SHIFTS, ()))
    return _pool(rate, 1 << max(count, _SHIFTS).bit_length(), device)[start : start + count]


def dropout(x: Tensor, rate: float) -> Tensor:
    return x * keep_mask(x.numel(), rate, x.device).view(x.shape) if rate else x


def feature_dropout(x: Features, rate: float) -> Features:
    if isinstance(x, Sparse):
        return x.with_values(dropout(x.values, rate)) if rate else x
    return dropout(x, rate)
