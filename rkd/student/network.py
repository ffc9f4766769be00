"""The student's forward pass, described once for every runtime and exporter."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse

from .encoding import Encoding
from .head import Head
from .ledger import Ledger
from .node_store import NodeStore
from .operations import OPERATIONS, Bins, Features, Heard, Input, Linear, Operation, Pool, Recall
from .scaling import Scaling

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Network:
    """Raw columns become features by `encoding`, outputs by `operations`, and answers by `head`.

    The operations are `Features`, perhaps `Bins`, perhaps `Pool` or `Recall`, and some `Linear`.
    """

    operations: tuple[Operation, ...]
    head: Head
    encoding: Encoding | None = None

    def __post_init__(self) -> None:
        """The kernels trust these shapes."""
        kinds = [OPERATIONS.index(type(operation)) for operation in self.operations]
        if (
            not self.layers
            or kinds[0]
            or kinds != sorted(kinds)
            or len(set(kinds)) <= len(self.inputs)
        ):
            raise ValueError("its operations are not in an order that rkd runs")
        widths = [sum(operation.width for operation in self.inputs), *self.widths[1:]]
        shapes = [layer.weight.shape for layer in self.layers]
        if (
            shapes != list(zip(widths, [*widths[1:-1], self.head.width], strict=False))
            or widths[-1] != self.head.width
        ):
            raise ValueError(f"its layers' shapes {shapes} do not fit its inputs and head")

    def _one(self, kind: type[_Kind]) -> _Kind | None:
        return next((one for one in self.operations if isinstance(one, kind)), None)

    @cached_property
    def inputs(self) -> list[Input]:
        return [one for one in self.operations if not isinstance(one, Linear)]

    @cached_property
    def layers(self) -> list[Linear]:
        return [one for one in self.operations if isinstance(one, Linear)]

    @cached_property
    def scaling(self) -> Scaling | None:
        features = self._one(Features)
        return features.scaling if features else None

    @cached_property
    def bins(self) -> Bins | None:
        return self._one(Bins)

    @cached_property
    def pool(self) -> Pool | None:
        """A context student has one."""
        return self._one(Pool)

    @cached_property
    def recall(self) -> Recall | None:
        """A student with a memory has one."""
        return self._one(Recall)

    @property
    def num_features(self) -> int:
        return self.inputs[0].width

    @property
    def widths(self) -> list[int]:
        return [self.num_features, *(len(layer.bias) for layer in self.layers)]

    def first_weights(self) -> list[tuple[Input, Array]]:
        """Each input operation with the rows of the first layer's weight that its block meets."""
        bounds = np.cumsum([operation.width for operation in self.inputs])[:-1]
        return list(zip(self.inputs, np.split(self.layers[0].weight, bounds), strict=True))

    def with_store(self, store: NodeStore, ledger: Ledger | None = None) -> "Network":
        operations = (
            replace(o, store=store, ledger=ledger) if isinstance(o, Pool) else o
            for o in self.operations
        )
        return replace(self, operations=tuple(operations))

    def activations(self, x: Matrix, neighbors: Heard = None) -> list[Array]:
        """The float64 reference: each layer's output before the next ReLU, the logits last."""
        x = x.astype(np.float64)
        x = x.tocsr() if is_sparse(x) else np.asarray(x)
        parts = (operation.block(x, neighbors) @ rows for operation, rows in self.first_weights())
        outputs = [sum(parts) + self.layers[0].bias]
        for layer in self.layers[1:]:
            outputs.append(np.maximum(outputs[-1], 0) @ layer.weight + layer.bias)
        return outputs


def round_to_bfloat16(weight: Array) -> Array:
    """Keep 8 significant bits, so that the runtime can store each weight in two bytes, exactly."""
    # Weights that decayed to almost nothing would make denormal products, which are slow.
    bits = np.ascontiguousarray(np.where(np.abs(weight) < 1e-15, 0, weight), np.float32).view(
        np.uint32
    )
    rounded: Array = ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
    return rounded
