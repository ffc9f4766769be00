"""A network's weights as the GPU kernel reads them, and its layers grouped into launches.

Tensor cores multiply float16, which has 11 significant bits and a narrow range. The kernel gets
float32's accuracy by splitting each activation into two float16 parts (Markidis et al. 2018), and
this module keeps the values in range by scaling each layer by a power of two, which is exact.
"""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.student.network import Network
from rkd.student.operations import Bins, Pool

WIDEST_HELD = 256
"""The most columns of a layer that a tile of rows holds in registers."""
_WIDEST_AFTER_STREAM = 128
NARROWEST = 64
"""Layers are padded to this. On Hopper, Triton 3.6 and 3.7 have made kernels with narrower chained
products that read outside shared memory (triton-lang/triton#11366)."""
_INPUT_UNIT = 16.0
"""Multiplies scaled features, which are then exact to 2e-9 and in range up to 4,094."""
_USUAL_ACTIVATION = 32.0
"""Where a layer's largest activation on the probe rows is put. float16 ends at 65,504."""
_LARGEST_WEIGHT = 2.0**14
_NEGLIGIBLE_WEIGHT = 2.0**-16
_WEIGHTS_SHARE = 0.6
"""How much of a multiprocessor's shared memory one layer's weights may fill."""


@dataclass(frozen=True)
class PackedLayer:
    """`[inputs, outputs]` weights, padded with zeros to `[height, stride]`."""

    inputs: int
    outputs: int
    height: int
    stride: int
    weight: int
    """Where they start in `Packed.halves`."""
    remainder: int
    """Where what float16 left of them starts, or 0: weights rounded to bfloat16 leave nothing."""
    bias: int
    """Where the biases start in `Packed.floats`. The factor for the sums comes after them."""
    relu: bool


@dataclass(frozen=True)
class Launch:
    """The layers that one launch runs. Its kernel is compiled for exactly these numbers.

    `layers[0]` reads rows from memory, and each later layer takes the last one's output whole.
    With `streams`, the last but one is made a block at a time and fed straight to the last, so
    it can have any width.
    """

    layers: tuple[PackedLayer, ...]
    streams: bool
    unit: float = 1.0
    """Multiplies the inputs."""
    scaling: int = -1
    """Where the features' gain, center and scale start in `Packed.floats`, if they have any."""
    logarithms: bool = False
    bins: PackedLayer | None = None
    """The first layer's weights for the knots. Their `bias` is where `_knots` starts."""

    @property
    def column_blocks(self) -> int:
        """More than one only for a wide layer, which has a launch to itself."""
        return -(-self.layers[0].outputs // WIDEST_HELD)


def _padded(width: int) -> int:
    if width > WIDEST_HELD:
        return -(-width // WIDEST_HELD) * WIDEST_HELD
    return max(NARROWEST, 1 << (width - 1).bit_length())


def _power_of_two(largest: float, target: float) -> float:
    return float(2.0 ** np.floor(np.log2(target / largest))) if largest > 0 else 1.0


def _knots(bins: Bins) -> list[Array]:
    """Each knot's feature, its value, and the slopes of its input below and above it."""
    within = np.ones(bins.width - 1, bool)
    within[bins.starts[1:-1] - 1] = False
    gaps = np.diff(bins.knots.astype(np.float64))
    slopes = np.divide(1, gaps, out=np.zeros(len(gaps)), where=within)
    features = np.repeat(bins.features, np.diff(bins.starts))
    return [features, bins.knots, np.r_[0, slopes], np.r_[slopes, 0]]


class Packed:
    """`halves` is float16 and `floats` float32. `probe` is rows of a usual size.

    A `Pool` is left out: its inputs are zero for rows that come without neighbours.
    """

    def __init__(self, network: Network, probe: Array, shared_bytes: int) -> None:
        self._halves: list[Array] = []
        self._floats: list[Array] = []
        blocks = [[rows for one, rows in network.first_weights() if not isinstance(one, Pool)]]
        blocks += [[layer.weight] for layer in network.layers[1:]]
        largest = [float(np.abs(hidden).max()) for hidden in network.activations(probe)[:-1]]
        units = [_INPUT_UNIT, *(_power_of_two(one, _USUAL_ACTIVATION) for one in largest), 1.0]
        layers, bins = [], None
        for n, (weights, layer) in enumerate(zip(blocks, network.layers, strict=True)):
            scale = _power_of_two(max(float(np.abs(w).max()) for w in weights), _LARGEST_WEIGHT)
            factor = units[n + 1] / (units[n] * scale)
            bias = self._add_floats([layer.bias * units[n + 1]])
            self._add_floats([np.array([factor])])
            layers.append(self._add_layer(weights[0], scale, bias, n + 1 < len(blocks)))
            if n == 0 and network.bins:
                knots = self._add_floats(_knots(network.bins))
                bins = self._add_layer(weights[1], scale, knots, relu=False)
        self.launches = _grouped(layers, int(shared_bytes * _WEIGHTS_SHARE))
        first = replace(self.launches[0], unit=_INPUT_UNIT, bins=bins)
        if scaling := network.scaling:
            start = self._add_floats([scaling.gain, scaling.center, scaling.scale])
            first = replace(first, scaling=start, logarithms=bool(scaling.gain.any()))
        self.launches[0] = first
        self.halves, self.floats = np.concatenate(self._halves), np.concatenate(self._floats)

    def _add_floats(self, vectors: list[Array]) -> int:
        start = sum(map(len, self._floats))
        for vector in vectors:
            padding = _padded(len(vector)) - len(vector)
            self._floats.append(np.pad(vector.astype(np.float32), (0, padding)))
        return start

    def _add_layer(self, weight: Array, scale: float, bias: int, relu: bool) -> PackedLayer:
        inputs, outputs = weight.shape
        whole = np.zeros((_padded(inputs), _padded(outputs)), np.float32)
        whole[:inputs, :outputs] = weight * scale
        start, rounded = sum(map(len, self._halves)), whole.astype(np.float16)
        left = whole - rounded
        self._halves.append(rounded.ravel())
        remainder = 0
        if np.abs(left).max() > _NEGLIGIBLE_WEIGHT:
            remainder = start + whole.size
            self._halves.append(left.astype(np.float16).ravel())
        return PackedLayer(inputs, outputs, *whole.shape, start, remainder, bias, relu)


def _grouped(layers: list[PackedLayer], weight_bytes: int) -> list[Launch]:
    """As few launches as registers and shared memory allow: one, for any default student."""

    def fits_whole(layer: PackedLayer) -> bool:
        size = layer.height * layer.stride * (4 if layer.remainder else 2)
        return layer.outputs <= WIDEST_HELD and size <= weight_bytes

    launches, rest = [], list(layers)
    while rest:
        taken, streams = [rest.pop(0)], False
        while rest and not streams and taken[0].outputs <= WIDEST_HELD:
            can_stream = len(rest) > 1 and rest[1].outputs <= _WIDEST_AFTER_STREAM
            if can_stream and (len(rest) == 2 or not fits_whole(rest[0])):
                taken, rest, streams = taken + rest[:2], rest[2:], True
            elif fits_whole(rest[0]):
                taken.append(rest.pop(0))
            else:
                break
        launches.append(Launch(tuple(taken), streams))
    return launches
