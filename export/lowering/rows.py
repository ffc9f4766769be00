"""A request's tensors, as the operations see them."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array

from .builder import Value


@dataclass(frozen=True)
class DenseRows:
    features: Value

    def columns(self, features: Array) -> Value:
        """`[batch, len(features)]`."""
        return self.features.op("Gather", features.astype(np.int64), axis=1)


class SparseRows:
    def __init__(self, indices: Value, values: Value, width: int) -> None:
        graph = values.graph
        if graph.guarded:
            # A bad Gather index fails a whole batch in ONNX Runtime, and reads zeros in TensorRT.
            given, indices = indices, indices.clip(np.int32(0), np.int32(width - 1))
            harmless = indices.equals(given) | values.equals(0.0)
            graph.watch(given.cast(np.float32), values, harmless.where(0.0, float("nan")))
        self.indices, self.values, self.width = indices, values, width

    def columns(self, features: Array) -> Value:
        """`[batch, len(features)]`, with the zeros filled in."""
        graph, distinct = self.values.graph, np.unique(features)
        slots = np.full(self.width, len(distinct), np.int64)  # the last slot takes all the others
        slots[distinct] = np.arange(len(distinct))
        zeros = np.zeros((1, len(distinct) + 1), np.float32)
        empty = graph.op("Expand", zeros, self.values.sum(1).op("Shape"))
        places = graph.gather(slots, self.indices)
        filled = empty.op("ScatterElements", places, self.values, axis=1, reduction="add")
        return filled.op("Gather", slots[features], axis=1)


@dataclass(frozen=True)
class RequestValues:
    """The neighbours' int64 `keys`, int32 `relations` and float32 `weights` are `[batch, K]`."""

    rows: DenseRows | SparseRows
    keys: Value | None = None
    relations: Value | None = None
    weights: Value | None = None
