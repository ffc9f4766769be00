"""`config.pbtxt`, built with Triton's own protobuf classes, which also escape users' text."""

from typing import Any, Literal

import numpy as np

from rkd.base.errors import require
from rkd.export.onnx_graph import input_specs
from rkd.export.profiles import usual_widths
from rkd.runtime.runner import Inputs
from rkd.runtime.student import Student

from .contract import PARAMETER, Contract

Backend = Literal["onnxruntime", "tensorrt", "python"]
LABEL_FILE = "labels.txt"
_TYPES = {np.float32: "TYPE_FP32", np.int32: "TYPE_INT32", np.int64: "TYPE_INT64"}


def _protobuf() -> tuple[Any, Any]:
    return require("tritonclient.grpc.model_config_pb2", "triton"), require(
        "google.protobuf.text_format", "triton"
    )


def to_text(config: Any) -> str:
    return str(_protobuf()[1].MessageToString(config))


def from_text(text: str) -> Any:
    messages, text_format = _protobuf()
    try:
        return text_format.Parse(text, messages.ModelConfig())
    except text_format.ParseError as error:
        raise ValueError(f"config.pbtxt cannot be read: {error}") from None


def contract_in(config: Any) -> Contract:
    return Contract.of(
        {key: value.string_value for key, value in config.parameters.items()}, config.name
    )


def label_lines(student: Student) -> str:
    """One line a class, whatever the labels hold."""
    return "".join(" ".join(str(label).splitlines()) + "\n" for label in student.classes)


def model_config(
    student: Student,
    name: str,
    backend: Backend,
    inputs: Inputs,
    max_batch: int,
    gpu: bool,
    instances: int,
) -> Any:
    """The Python backend takes dense and sparse rows alike, and merges requests of any K."""
    config = _protobuf()[0].ModelConfig(name=name, backend=backend, max_batch_size=max_batch)
    flexible, usual = backend == "python", usual_widths(student)
    forms: list[Inputs] = ["dense", "sparse"] if flexible else [inputs]
    pad_to = {}
    for form in forms:
        # Zeros: random bytes would be bad indices, and real rows are the user's data.
        warmup = config.model_warmup.add(name=form, batch_size=1)
        for tensor, (kind, width) in input_specs(student.network, form).items():
            varies = isinstance(width, str)
            size = usual[width] if isinstance(width, str) else width
            sample = warmup.inputs[tensor]
            sample.data_type, sample.zero_data, sample.dims[:] = _TYPES[kind], True, [size]
            if all(declared.name != tensor for declared in config.input):
                config.input.add(
                    name=tensor,
                    data_type=_TYPES[kind],
                    dims=[-1 if varies else size],
                    optional=flexible,
                    allow_ragged_batch=flexible and varies,
                )
            if varies and not flexible:
                pad_to[tensor] = size
    config.output.add(
        name="logits", data_type="TYPE_FP32", dims=[len(student.classes)], label_filename=LABEL_FILE
    )
    config.dynamic_batching.SetInParent()  # no delay: only requests that already wait are merged
    config.instance_group.add(
        count=instances, kind="KIND_GPU" if gpu or backend == "tensorrt" else "KIND_CPU"
    )
    if backend == "onnxruntime":
        for pool in ("intra", "inter"):
            config.parameters[f"{pool}_op_thread_count"].string_value = "1"
        if gpu:
            cuda = config.optimization.execution_accelerators.gpu_execution_accelerator.add(
                name="cuda"
            )
            cuda.parameters["use_tf32"] = "0"
    if backend == "tensorrt":
        config.optimization.cuda.graphs = not pad_to
    encodings = {"1": student.encoding.to_json() if student.encoding else None}
    config.parameters[PARAMETER].string_value = Contract(
        student.classes, student.num_features, pad_to, encodings
    ).to_text()
    return config
