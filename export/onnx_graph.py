"""A student as an ONNX graph. With features as inputs, it keeps to what TensorRT 10 and 11 list."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from rkd import __version__
from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm, Precision
from rkd.runtime.schema import GAPS_ABOVE, TAG, Schema, TensorSpec, schema_of
from rkd.student.network import Network

from .lowering.builder import Builder, Value
from .lowering.columns import encoded, keys_of
from .lowering.heads import HEADS
from .lowering.operations import INPUTS, WeightProduct
from .lowering.rows import DenseRows, RequestValues, SparseRows

_OPSET, _OPSET_WITH_TEXT = 17, 20
_IR_VERSIONS = {_OPSET: 8, _OPSET_WITH_TEXT: 9}
"""The oldest that will do, since a server refuses an IR version newer than its own."""
_MOST_BYTES = 2**31 - 2**20
"""Protocol Buffers' limit, less room for the nodes."""
_TOO_SMALL_TO_SHOW = np.float32(1e-30)
_FOR_A_BAD_ROW = {"FP32": np.float32("nan"), "FP64": np.float64("nan"), "INT64": -1, "BYTES": ""}


def build_graph(
    network: Network,
    schema: Schema,
    precision: Precision = "fp32",
    ranges: Sequence[float] = (),
    *,
    guarded: bool = True,
    tag: int = 0,
) -> onnx.ModelProto:
    """If `guarded`, a row with NaN, infinity or a bad index gets NaN, and only that row.

    int8 needs `ranges`: the largest value in each input operation's block, and then in each later
    layer's input. `tag` fills the output `TAG`, if the schema has it.
    """
    _check_exportable(network, schema)
    opset = _OPSET_WITH_TEXT if schema.form == "columns" else _OPSET
    graph = Builder([spec.name for spec in (*schema.inputs, *schema.outputs)], opset, guarded)
    largest = ranges or [0.0] * (len(network.operations) - 1)
    products = (WeightProduct(precision, float(one)) for one in largest)
    request = _request(graph, network, schema)
    hidden: Value | Array = network.layers[0].bias
    for operation, weight in network.first_weights():
        hidden = INPUTS[type(operation)](operation, request, weight, hidden, next(products))
    assert isinstance(hidden, Value)
    graph.watch(hidden)  # any NaN or infinity has reached this far, and a ReLU would hide it
    for layer, product in zip(network.layers[1:], products, strict=True):
        hidden = product(hidden.op("Relu"), layer.weight, layer.bias)
    _give_outputs(graph, network, schema, hidden, tag)
    return _model(graph, network, schema)


def bare_graph(network: Network, inputs: InputForm) -> tuple[onnx.ModelProto, Schema]:
    """For benchmarks: one output and no guards, so that a peer does the least it can."""
    schema = schema_of(network, inputs)
    schema = replace(schema, outputs=schema.outputs[:1])
    return build_graph(network, schema, guarded=False), schema


def refuse_a_memory(network: Network) -> None:
    if network.recall:
        raise RkdError(
            "This student has a memory, which ONNX and TensorRT cannot hold. Use rkd.load, "
            "rkd serve, or rkd repo --backend native. For an ONNX file, distil without --link."
        )


def _check_exportable(network: Network, schema: Schema) -> None:
    refuse_a_memory(network)
    for part in (*network.inputs, network.head):
        if type(part) not in {*INPUTS, *HEADS}:
            raise RkdError(f"The student's {type(part).__name__} cannot be written as ONNX.")
    if clash := {spec.name for spec in schema.inputs} & {"", *(s.name for s in schema.outputs)}:
        raise RkdError(
            f"Column {min(clash)!r} is refused: an ONNX input needs a name that no output has. "
            "Rename it, or serve raw columns with --backend native."
        )
    tables = network.pool.store.tables if network.pool else ()
    size = sum(t.starts.nbytes + t.keys.nbytes + t.vectors.nbytes for t in tables)
    if size + sum(layer.weight.nbytes for layer in network.layers) > _MOST_BYTES:
        raise RkdError("This student is over ONNX's limit of 2 GB; serve it with --backend native.")


def _request(graph: Builder, network: Network, schema: Schema) -> RequestValues:
    inputs = {spec.name: Value(graph, spec.name) for spec in schema.inputs}
    ragged = {spec.name: inputs[spec.name] for spec in schema.inputs if isinstance(spec.width, str)}
    keys = ragged.get("neighbors")
    rows: DenseRows | SparseRows
    if schema.form == "sparse":
        rows = SparseRows(inputs["indices"], inputs["values"], network.num_features)
    elif schema.form == "dense":
        rows = DenseRows(inputs["features"])
    else:
        assert network.encoding is not None
        if TAG in schema.outputs:  # a served graph, whose callers may have only JSON
            inputs |= _gaps_as_nan(graph, schema)
        rows = DenseRows(encoded(network.encoding, inputs))
        if network.pool:
            keys = keys_of(ragged["neighbor_ids"], network.encoding, network.pool)
    return RequestValues(
        rows, keys, ragged.get("neighbor_relations"), ragged.get("neighbor_weights")
    )


def _gaps_as_nan(graph: Builder, schema: Schema) -> dict[str, Value]:
    """The number columns, by name. They are joined first, since each node takes time."""
    widths = {spec.name: spec.width for spec in schema.inputs if spec.datatype == "FP64"}
    if not widths:
        return {}
    numbers = graph.concat(Value(graph, name) for name in widths)
    gaps = (numbers > np.float64(GAPS_ABOVE)) & (numbers < np.float64("inf"))
    numbers = gaps.where(np.float64("nan"), numbers)
    columns = graph.ops("Split", len(widths), numbers, list(widths.values()), axis=1)
    return dict(zip(widths, columns, strict=True))


def _give_outputs(
    graph: Builder, network: Network, schema: Schema, logits: Value, tag: int
) -> None:
    types = {spec.name: spec.datatype for spec in schema.outputs}
    verdicts, outputs = graph.verdicts(), {}
    if network.head.output in types:
        outputs = HEADS[type(network.head)](network.head, logits, types)
    outputs = {name: value for name, value in outputs.items() if name in types}
    if verdicts is not None:
        bad = verdicts.op("IsNaN") if outputs else verdicts
        for name, value in outputs.items():
            kind = types[name]
            outputs[name] = (
                value & ~bad if kind == "BOOL" else bad.where(_FOR_A_BAD_ROW[kind], value)
            )
        logits = verdicts.op("Gemm", np.full((1, network.head.width), _TOO_SMALL_TO_SHOW), logits)
    for name, value in {"logits": logits, **outputs}.items():
        graph.output(name, value)
    if TAG in schema.outputs:
        graph.output(TAG.name, graph.op("Expand", np.int32(tag), logits.slice(0, 1).op("Shape")))


def _declared(spec: TensorSpec) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(spec.dtype)
    return helper.make_tensor_value_info(spec.name, kind, ["batch", spec.width])


def _model(graph: Builder, network: Network, schema: Schema) -> onnx.ModelProto:
    inputs, outputs = (list(map(_declared, specs)) for specs in (schema.inputs, schema.outputs))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "student", inputs, outputs, graph.constants),
        ir_version=_IR_VERSIONS[graph.opset],
        opset_imports=[helper.make_opsetid("", graph.opset)],
        producer_name="rkd",
        producer_version=__version__,
    )
    properties = {"classes": network.head.names}
    if network.pool:
        properties["relations"] = [relation.name for relation in network.pool.relations]
    helper.set_model_props(model, {name: json.dumps(one) for name, one in properties.items()})
    return model
