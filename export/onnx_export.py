"""A checked ONNX model."""

import numpy as np

from rkd.base.errors import RkdError
from rkd.export.old_runner import Inputs
from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student
from rkd.student.network import Network

from .onnx_graph import Precision, build_graph
from .onnx_runtime import OnnxRunner
from .parity import Parity, check_parity

_FP16_LIMIT = 65504 / 4
"""Leaves room for rows larger than any in the sample."""


def _input_ranges(network: Network, sample: Sample) -> list[float]:
    scaled = network.scaling.apply(sample.x) if network.scaling else sample.x
    hidden = network.activations(sample.x, sample.listed)[:-1]
    return [float(abs(scaled).max()), *(float(output.max(initial=0)) for output in hidden)]


def _check_fp16_range(network: Network, sample: Sample) -> None:
    """ONNX Runtime's CPU computes fp16 in fp32, so running the model would not show an overflow."""
    arrays = (
        *network.activations(sample.x, sample.listed),
        *(a for one in network.layers for a in (one.weight, one.bias)),
    )
    largest = max(
        *_input_ranges(network, sample), *(float(np.abs(array).max()) for array in arrays)
    )
    if largest > _FP16_LIMIT:
        raise RkdError(
            f"fp16 is refused: this student reaches {largest:.3g}, too near fp16's limit of 65504."
        )


def unchecked_onnx(student: Student, sample: Sample, inputs: Inputs, precision: Precision) -> bytes:
    if precision != "fp32" and not sample.real:
        raise RkdError(f"{precision} must be checked on real rows: give the whole run folder.")
    if precision == "fp16":
        _check_fp16_range(student.network, sample)
    ranges = _input_ranges(student.network, sample) if precision == "int8" else None
    model: bytes = build_graph(student, inputs, precision, ranges).SerializeToString()
    return model


def checked_onnx(
    student: Student, sample: Sample, inputs: Inputs, precision: Precision
) -> tuple[bytes, Parity]:
    model = unchecked_onnx(student, sample, inputs, precision)
    with OnnxRunner(model, inputs) as runner:
        return model, check_parity(
            runner, student.network, sample, precision == "fp32", f"The {precision} ONNX model"
        )
