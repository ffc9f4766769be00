"""The named tensors that a network takes and gives, in ONNX, in TensorRT and on Triton."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm
from rkd.student.encoding import Column
from rkd.student.head import Classes, Head, Labels, Regression
from rkd.student.keys import NO_NODE
from rkd.student.network import Network

NamedTensors = dict[str, Array]
NONZEROS, DEGREE = "nonzeros", "degree"
"""The two widths that each request chooses for itself."""
GAPS_ABOVE = 9e307
"""JSON has no NaN, and Triton refuses null, so a served model takes 1e308 for a gap in a number.

Any finite number above this counts, however a JSON library rounds it. No real cell may be so large.
"""

_DTYPES = {
    "FP32": np.float32,
    "FP64": np.float64,
    "INT32": np.int32,
    "INT64": np.int64,
    "BOOL": np.bool_,
    "BYTES": np.object_,
}


@dataclass(frozen=True)
class TensorSpec:
    """A tensor `[batch, width]`. `datatype` is Triton's name for its type; BYTES holds text.

    Tensors whose `width` is the same name are equally wide, and short rows end in `padding`.
    """

    name: str
    datatype: str
    width: int | str = 1
    padding: int | str = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.datatype])


TAG = TensorSpec("student", "INT32")
"""An output by which a client can tell which student answered."""


@dataclass(frozen=True)
class Schema:
    form: InputForm
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def check(self, tensors: Mapping[str, Array]) -> None:
        """Refuse input tensors whose names, types or shapes do not fit."""
        names = [spec.name for spec in self.inputs]
        if set(tensors) != set(names):
            raise RkdError(f"Got the tensors {list(tensors)}; this model takes {names}.")
        sizes: dict[str, int] = {}
        for spec in self.inputs:
            tensor, axes = tensors[spec.name], ("batch", spec.width)
            expected = tuple(
                sizes.setdefault(axis, size) if isinstance(axis, str) else axis
                for axis, size in zip(axes, (*tensor.shape, 1, 1), strict=False)
            )
            if (tensor.dtype, tensor.shape) != (spec.dtype, expected):
                raise RkdError(
                    f"{spec.name} is {tensor.dtype} of shape {list(tensor.shape)}; "
                    f"this model takes {spec.dtype} of shape {list(expected)}."
                )


def schema_of(
    network: Network, form: InputForm, doubles: bool = True, tagged: bool = False
) -> Schema:
    """Without `doubles`, which TensorRT lacks, a regression's prediction is FP32."""
    inputs = (*_row_inputs(network, form), *_neighbor_inputs(network, form))
    names = [spec.name for spec in inputs]
    if clash := next((name for name in names if names.count(name) > 1), None):
        raise RkdError(f"The column {clash!r} has the name of a neighbours' tensor; rename it.")
    return Schema(form, inputs, _outputs(network.head, form, doubles) + (TAG,) * tagged)


def _row_inputs(network: Network, form: InputForm) -> list[TensorSpec]:
    if form == "dense":
        return [TensorSpec("features", "FP32", network.num_features)]
    if form == "sparse":
        return [TensorSpec("indices", "INT32", NONZEROS), TensorSpec("values", "FP32", NONZEROS)]
    if network.encoding is None:
        raise RkdError("This student was not made from a table, so it has no columns to take.")
    return list(map(column_spec, network.encoding.columns))


def column_spec(column: Column) -> TensorSpec:
    if column.kind in {"number", "vector"}:
        return TensorSpec(column.name, "FP64", column.width if column.kind == "vector" else 1)
    return TensorSpec(column.name, "BYTES", padding="")


def _neighbor_inputs(network: Network, form: InputForm) -> list[TensorSpec]:
    """With raw columns, a linked value travels in its own column instead."""
    relations = network.pool.relations if network.pool else ()
    listed = [relation for relation in relations if form != "columns" or not relation.link]
    if not listed:
        return []
    specs = [
        TensorSpec("neighbor_ids", "BYTES", DEGREE, "")
        if form == "columns"
        else TensorSpec("neighbors", "INT64", DEGREE, NO_NODE)
    ]
    if len(listed) > 1:
        specs.append(TensorSpec("neighbor_relations", "INT32", DEGREE))
    if any(relation.weight_unit for relation in listed):
        specs.append(TensorSpec("neighbor_weights", "FP32", DEGREE))
    return specs


def answers_of(head: Head, texts: bool, doubles: bool) -> list[TensorSpec]:
    """The outputs besides `logits`, where a tensor may or may not hold text, or float64."""
    return _ANSWERS[type(head)](head, texts, doubles)


_ANSWERS: dict[type, Callable[[Head, bool, bool], list[TensorSpec]]] = {
    Classes: lambda head, texts, doubles: [
        TensorSpec(head.output, "FP32", head.width),
        TensorSpec("label", "BYTES" if texts else "INT64"),  # its name, or else its place
    ],
    Labels: lambda head, texts, doubles: [
        TensorSpec(head.output, "FP32", head.width),
        TensorSpec("label", "BOOL", head.width),
    ],
    Regression: lambda head, texts, doubles: [
        TensorSpec(head.output, "FP64" if doubles else "FP32")
    ],
}


def _outputs(head: Head, form: InputForm, doubles: bool) -> tuple[TensorSpec, ...]:
    logits = TensorSpec("logits", "FP32", head.width)
    if head.decides_by_argmax and form != "columns":
        return (logits,)
    answers = answers_of(head, texts=form == "columns", doubles=doubles)
    return (*answers, logits) if form == "columns" else (logits, *answers)
