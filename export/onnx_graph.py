"""A student as an ONNX graph that both ONNX Runtime and TensorRT 10 and 11 accept."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rkd import __version__
from rkd.base.arrays import Array
from rkd.base.kinds import Inputs, Precision
from rkd.runtime.student import Student
from rkd.student.network import Network
from rkd.student.node_store import NodeStore

IR_VERSION, OPSET = 8, 17
_WEIGHT_LEVELS = 63
"""Seven bits: a CPU without VNNI adds pairs of byte products in 16 bits, and would saturate."""
_SMALLEST_SCALE = 1e-12


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node. An operand that is not a tensor's name becomes a constant."""
        names = [
            operand if isinstance(operand, str) else self.constant(operand) for operand in operands
        ]
        output = output or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, names, [output], name=f"node_{output}", **attributes)
        )
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return f"constant_{len(self.constants) - 1}"

    def squashed(self, x: str, gain: Any) -> str:
        """`Scaling`'s g."""
        gain = gain if isinstance(gain, str) else self.constant(gain)
        size = self.op("Log", self.op("Add", self.op("Mul", self.op("Abs", x), gain), 1.0))
        return self.op(
            "Where", self.op("Greater", gain, 0.0), self.op("Mul", self.op("Sign", x), size), x
        )

    def weighted_rows(self, table: Array, rows: str, weights: str) -> str:
        """sum(weights[b, k] * table[rows[b, k]]) over k."""
        product = self.op(
            "MatMul", self.op("Unsqueeze", weights, [1]), self.op("Gather", table, rows)
        )
        return self.op("Squeeze", product, [1])


def _dense_input(graph: _Graph, network: Network) -> str:
    x, scaling = "features", network.scaling
    if scaling:
        x = graph.squashed(x, scaling.gain) if scaling.gain.any() else x
        x = graph.op("Mul", graph.op("Sub", x, scaling.center), scaling.scale)
    return x


def _sparse_layer(graph: _Graph, network: Network, guard: bool) -> tuple[str, str]:
    """The first layer's output, and the values, in which a bad index has become NaN."""
    count, scaling = network.num_features, network.scaling
    weight, bias, indices, values = (
        network.layers[0].weight[:count],
        network.layers[0].bias,
        "indices",
        "values",
    )
    if guard:  # a bad Gather index fails a whole batch in ONNX Runtime, and reads zeros in TensorRT
        inside = graph.op(
            "And",
            graph.op("Greater", indices, np.int32(-1)),
            graph.op("Less", indices, np.int32(count)),
        )
        indices = graph.op("Where", inside, indices, np.int32(0))
        harmless = graph.op("Or", inside, graph.op("Equal", values, 0.0))
        values = graph.op("Where", harmless, values, float("nan"))
    scaled = values
    if scaling:
        if scaling.gain.any():
            scaled = graph.squashed(values, graph.op("Gather", scaling.gain, indices))
        scaled = graph.op("Mul", scaled, graph.op("Gather", scaling.scale, indices))
        bias = (bias - (scaling.center.astype(np.float64) * scaling.scale) @ weight).astype(
            np.float32
        )
    return graph.op("Add", graph.weighted_rows(weight, indices, scaled), bias), values


def _neighbors_mean(graph: _Graph, store: NodeStore) -> str:
    """Look each key up in the store's hash table; unknown keys and padding match nothing."""
    table = store.merged()
    buckets = np.int64(table.buckets)
    key = graph.op("Max", "neighbors", np.int64(0))
    bucket = graph.op("Sub", key, graph.op("Mul", graph.op("Div", key, buckets), buckets))
    start = graph.op("Unsqueeze", graph.op("Gather", table.starts, bucket), [2])
    places = graph.op("Add", start, np.arange(table.window, dtype=np.int32))
    last = len(table.keys) - 1
    stored = graph.op("Gather", np.r_[table.keys, np.full(table.window, table.keys[last])], places)
    matches = graph.op("Equal", stored, graph.op("Unsqueeze", "neighbors", [2]))
    found = graph.op("Where", matches, graph.op("Min", places, np.int32(last)), np.int32(-1))
    rows = graph.op("ReduceMax", found, axes=[2], keepdims=0)
    known = graph.op("Cast", graph.op("Greater", rows, np.int32(-1)), to=TensorProto.FLOAT)
    shares = graph.op("Div", known, graph.op("Max", graph.op("ReduceSum", known, [1]), 1.0))
    return graph.weighted_rows(table.vectors, graph.op("Max", rows, np.int32(0)), shares)


def _linear(
    graph: _Graph, x: str, weight: Array, bias: Array, precision: Precision, largest: float
) -> str:
    """float32 in and out. `largest` bounds the input, for int8."""
    if precision == "fp32":
        return graph.op("Gemm", x, weight, bias)
    if precision == "fp16":
        halves = (
            graph.op("Cast", x, to=TensorProto.FLOAT16),
            weight.astype(np.float16),
            bias.astype(np.float16),
        )
        return graph.op("Cast", graph.op("Gemm", *halves), to=TensorProto.FLOAT)
    step, zero = max(largest / 127, _SMALLEST_SCALE), np.int8(0)
    x = graph.op("DequantizeLinear", graph.op("QuantizeLinear", x, step, zero), step, zero)
    steps = np.maximum(np.abs(weight).max(axis=0) / _WEIGHT_LEVELS, _SMALLEST_SCALE).astype(
        np.float32
    )
    levels = np.round(weight / steps).astype(np.int8)
    restored = graph.op("DequantizeLinear", levels, steps, np.zeros(len(steps), np.int8), axis=1)
    return graph.op("Add", graph.op("MatMul", x, restored), bias)


def input_specs(network: Network, inputs: Inputs) -> dict[str, tuple[type[np.generic], int | str]]:
    """Each input's type and second dimension, which is a name where it may vary."""
    specs: dict[str, tuple[type[np.generic], int | str]] = {
        "features": (np.float32, network.num_features)
    }
    if inputs == "sparse":
        specs = {"indices": (np.int32, "nonzeros"), "values": (np.float32, "nonzeros")}
    return specs | {"neighbors": (np.int64, "degree")} if network.pool else specs


def build_graph(
    student: Student,
    inputs: Inputs = "dense",
    precision: Precision = "fp32",
    input_ranges: list[float] | None = None,
    guard: bool = True,
) -> onnx.ModelProto:
    """With `guard`, a row with NaN, infinity or a bad index gets NaN logits, and only that row.

    int8 needs `input_ranges`, the largest input of each layer. Look-ups stay in float32.
    """
    network, graph = student.network, _Graph()
    count, ranges = network.num_features, input_ranges or [0.0] * len(network.layers)
    if inputs == "sparse":
        output, raw = _sparse_layer(graph, network, guard)
    else:
        x, raw = _dense_input(graph, network), "features"
        output = _linear(
            graph, x, network.layers[0].weight[:count], network.layers[0].bias, precision, ranges[0]
        )
    if network.pool:
        mean = _neighbors_mean(graph, network.pool.store)
        output = graph.op("Add", output, graph.op("MatMul", mean, network.layers[0].weight[count:]))
    for layer, largest in zip(network.layers[1:], ranges[1:], strict=True):
        output = _linear(
            graph, graph.op("Relu", output), layer.weight, layer.bias, precision, largest
        )
    if guard:  # ReLU and quantisation can both hide a NaN
        total = graph.op("ReduceSum", raw, [1])
        graph.op("Add", output, graph.op("Sub", total, total))
    graph.nodes[-1].output[0] = "logits"
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), ["batch", width]
        )
        for name, (kind, width) in input_specs(network, inputs).items()
    ]
    logits = helper.make_tensor_value_info(
        "logits", TensorProto.FLOAT, ["batch", network.head.width]
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "student", declared, [logits], graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="rkd",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"classes": json.dumps(student.classes)})
    return model
