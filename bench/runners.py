"""Every runtime that `rkd bench` compares."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import require
from rkd.export.old_runner import Inputs, NativeRunner, Runner, tensors_of
from rkd.export.onnx_graph import build_graph
from rkd.export.onnx_runtime import OnnxRunner
from rkd.export.profiles import shape_profile
from rkd.export.tensorrt_engine import TensorRtRunner, build_plan
from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student
from rkd.student.network import Network

from .torch_runners import EmbeddingBagRunner, TorchCudaRunner, TorchRunner

_MOST_GPU_ROWS = 4096


def _onnx(student: Student, inputs: Inputs) -> bytes:
    """Without the checks for bad rows, so that a peer does the least it can."""
    model: bytes = build_graph(student, inputs, guard=False).SerializeToString()
    return model


class OpenVinoRunner(Runner):
    """It computes INT64 in 32 bits, so it cannot look up a context student's keys."""

    def __init__(self, model: bytes, threads: int) -> None:
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its import sends telemetry
        core = require("openvino", "dev").Core()
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        self.request = core.compile_model(
            core.read_model(model), "CPU", options
        ).create_infer_request()

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return (tensors_of(sample, "dense"),)

    def infer(self, *arguments: Any) -> Array:
        logits: Array = self.request.infer(arguments[0], share_inputs=True, share_outputs=True)[0]
        return logits


class SciPyRunner(Runner):
    """For students without scaling."""

    def __init__(self, network: Network) -> None:
        self.first, *self.later = ((one.weight, one.bias) for one in network.layers)

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return (sample.x,)

    def infer(self, *arguments: Any) -> Array:
        hidden: Array = arguments[0] @ self.first[0]
        hidden += self.first[1]
        for weight, bias in self.later:
            hidden = np.maximum(hidden, 0, out=hidden) @ weight
            hidden += bias
        return hidden


@dataclass(frozen=True)
class Entry:
    """`make(student, threads)`. It is compared with the others that take the same `inputs`."""

    make: Callable[[Student, int], Runner]
    inputs: Inputs = "dense"
    needs: str = "rkd"
    takes_context: bool = True
    takes_scaling: bool = True
    gpu: bool = False

    def applies(self, student: Student, gpu: bool) -> bool:
        network = student.network
        return (
            (gpu if self.gpu else importlib.util.find_spec(self.needs) is not None)
            and (self.takes_context or network.pool is None)
            and (self.takes_scaling or network.scaling is None)
            and (self.inputs == "dense" or student.profile.get("density", 1) < 0.5)
        )


def _tensorrt(student: Student, threads: int) -> Runner:
    plan = build_plan(_onnx(student, "dense"), shape_profile(student, "dense", _MOST_GPU_ROWS))
    return TensorRtRunner(plan, "dense", len(student.classes))


RUNNERS = {
    "rkd": Entry(lambda s, _: NativeRunner(s, "dense")),
    "onnxruntime": Entry(
        lambda s, t: OnnxRunner(_onnx(s, "dense"), "dense", t), needs="onnxruntime"
    ),
    "openvino": Entry(
        lambda s, t: OpenVinoRunner(_onnx(s, "dense"), t), needs="openvino", takes_context=False
    ),
    "torch": Entry(lambda s, _: TorchRunner(s.network), takes_context=False),
    "rkd-sparse": Entry(lambda s, _: NativeRunner(s, "sparse"), "sparse"),
    "onnxruntime-sparse": Entry(
        lambda s, t: OnnxRunner(_onnx(s, "sparse"), "sparse", t), "sparse", "onnxruntime"
    ),
    "scipy": Entry(
        lambda s, _: SciPyRunner(s.network), "sparse", takes_context=False, takes_scaling=False
    ),
    "torch-embeddingbag": Entry(
        lambda s, _: EmbeddingBagRunner(s.network),
        "sparse",
        takes_context=False,
        takes_scaling=False,
    ),
    "onnxruntime-cuda": Entry(
        lambda s, t: OnnxRunner(_onnx(s, "dense"), "dense", t, cuda=True), gpu=True
    ),
    "torch-cuda": Entry(lambda s, _: TorchCudaRunner(s.network), takes_context=False, gpu=True),
    "tensorrt": Entry(_tensorrt, gpu=True),
}
