"""The student's forward pass, described once for every runtime and exporter."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse

from .node_store import Context
from .scaling import Scaling


@dataclass(frozen=True)
class Network:
    """Scale the features, append the neighbours' mean vector, then ReLU between linear layers.

    `weights[i]` is float32 `[inputs, outputs]`. With a context, its vector meets the last rows of
    `weights[0]`.
    """

    weights: list[Array]
    biases: list[Array]
    scaling: Scaling | None = None
    context: Context | None = None

    @property
    def num_features(self) -> int:
        return len(self.weights[0]) - (self.context.width if self.context else 0)

    @property
    def num_classes(self) -> int:
        return len(self.biases[-1])

    @property
    def widths(self) -> list[int]:
        return [self.num_features, *map(len, self.biases)]

    def activations(self, x: Matrix, neighbors: Array | None = None) -> list[Array]:
        """The float64 reference: each layer's output before its ReLU, the logits last.

        `neighbors` is `[rows, K]` node keys, padded with -1.
        """
        x = x.astype(np.float64)
        x = x.tocsr() if is_sparse(x) else np.asarray(x)
        scaled = self.scaling.apply(x) if self.scaling else x
        output = scaled @ self.weights[0][: self.num_features] + self.biases[0]
        if self.context and neighbors is not None:
            output += self.context.mean(neighbors) @ self.weights[0][self.num_features :]
        outputs = [output]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            outputs.append(np.maximum(outputs[-1], 0) @ weight + bias)
        return outputs


def round_to_bfloat16(weight: Array) -> Array:
    """Keep 8 significant bits, so that the runtime can store each weight in two bytes, exactly."""
    bits = np.ascontiguousarray(weight, np.float32).view(np.uint32)
    rounded: Array = ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
    return rounded
