"""A checked ONNX model."""

import numpy as np

from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm, Precision
from rkd.runtime.example_rows import Sample
from rkd.runtime.schema import Schema, schema_of
from rkd.runtime.student import Student
from rkd.student.network import Network

from .onnx_graph import build_graph
from .onnx_runtime import OnnxRunner
from .parity import Parity, check_parity
from .samples import synthetic_sample

_FP16_LIMIT = 65504 / 4
"""Leaves room for rows larger than any in the sample."""


def _ranges(network: Network, sample: Sample, precision: Precision) -> list[float]:
    """What `build_graph` needs for int8."""
    *hidden, logits = network.activations(sample.x, sample.neighbors)
    blocks = (operation.block(sample.x, sample.neighbors) for operation in network.inputs)
    ranges = [*(abs(block).max() for block in blocks), *(one.max(initial=0) for one in hidden)]
    if precision == "fp16":
        # ONNX Runtime's CPU computes fp16 in fp32, so running the model would show no overflow.
        arrays = *hidden, logits, *(layer.weight for layer in network.layers)
        if (largest := max(*ranges, *(np.abs(array).max() for array in arrays))) > _FP16_LIMIT:
            raise RkdError(
                f"fp16 is refused: this student reaches {largest:.3g}, "
                "too near fp16's limit of 65504."
            )
    return ranges


def unchecked_onnx(
    network: Network, sample: Sample, schema: Schema, precision: Precision, tag: int | None = None
) -> bytes:
    if precision != "fp32" and not sample.real:
        raise RkdError(f"{precision} must be checked on real rows: give the whole run folder.")
    ranges = [] if precision == "fp32" else _ranges(network, sample, precision)
    model: bytes = build_graph(network, schema, precision, ranges, tag=tag or 0).SerializeToString()
    return model


def checked_onnx(
    student: Student,
    sample: Sample,
    inputs: InputForm,
    precision: Precision,
    *,
    tag: int | None = None,
    doubles: bool = True,
    cuda: bool = False,
) -> tuple[bytes, Parity]:
    """It is checked on the CPU. `cuda` says that ONNX Runtime's CUDA provider is to run it."""
    if cuda and precision == "int8":
        raise RkdError(
            "int8 is refused on ONNX Runtime's CUDA provider, which would run part of it on the "
            "CPU. Use --precision fp16, or --backend tensorrt."
        )
    network = student.network
    schema = schema_of(network, inputs, doubles, tagged=tag is not None)
    if inputs == "columns" and sample.cells is None:
        if precision != "fp32":
            raise RkdError(f"{precision} must be checked on raw rows, and this run kept none.")
        sample = synthetic_sample(student)
    model = unchecked_onnx(network, sample, schema, precision, tag)
    with OnnxRunner(model, schema) as runner:
        what = f"The {precision} ONNX model"
        return model, check_parity(runner, network, sample, precision == "fp32", what)
