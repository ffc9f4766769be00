"""Every runtime that `rkd bench` compares. A new one needs a line in `RUNNERS`."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from rkd.base.arrays import Array, Csr, to_dense
from rkd.base.errors import RkdError, require
from rkd.base.kinds import InputForm
from rkd.export.onnx_graph import bare_graph
from rkd.export.onnx_runtime import OnnxRunner
from rkd.export.parity import FP32_TOLERANCE
from rkd.export.profiles import shape_profile
from rkd.export.tensorrt_engine import TensorRtRunner, build_plan, within_profile
from rkd.runtime.cuda import on_device
from rkd.runtime.example_rows import Sample, knowing, user_method
from rkd.runtime.runner import Runner, tensors_of
from rkd.runtime.schema import DEGREE, NamedTensors, Schema
from rkd.runtime.student import Student
from rkd.runtime.timed_rows import timed_rows
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network
from rkd.student.operations import Heard

from .torch_runners import TorchCudaRunner, csr_tensors, embedding_bag_function, torch_function

_MOST_GPU_ROWS = 4096
_MOST_PADDED_NEIGHBORS = 1_000_000
_SPARSE_RUNTIMES_BELOW = 0.5
"""The share of non-zero features under which sparse input is worth timing."""


@dataclass(frozen=True)
class Timed:
    """Only `call(*prepare(rows))` is timed. It gives `output`, alone or among named tensors."""

    call: Callable[..., Any]
    prepare: Callable[[Sample], tuple[Any, ...]]
    output: str = "logits"
    details: dict[str, Any] = field(default_factory=dict)

    def error(self, student: Student, rows: Sample) -> float:
        """The largest difference from the float64 reference. A wrong runtime is refused."""
        network, x = student.network, rows.x
        heard: Heard = rows.neighbors
        if student.memory and student.encoding:
            x = (timed := timed_rows(rows.raw_rows(), student.encoding)).x
            heard = student.memory.recalled(student.memory.entries(*timed))
        expected = network.activations(x, heard)[-1]
        tolerance = FP32_TOLERANCE * max(1, np.abs(expected).max())
        if self.output != "logits":
            expected = network.head.transform(expected)
            tolerance *= network.head.scale
        given = self.call(*self.prepare(rows))
        given = given[self.output] if isinstance(given, dict) else given
        error = float(np.abs(given.reshape(expected.shape) - expected).max())
        if not error <= tolerance:
            raise RkdError(f"its answers differ from the student's by up to {error:.3g}")
        return error


def _of(runner: Runner) -> Timed:
    schema = runner.schema

    def prepare(rows: Sample) -> tuple[NamedTensors]:
        if len(rows) * (longest := rows.widths()[DEGREE].max()) > _MOST_PADDED_NEIGHBORS:
            raise RkdError(
                f"{len(rows):,} rows padded to {longest:,} neighbours take too much memory"
            )
        return (tensors_of(rows, schema),)

    return Timed(runner.infer, prepare, schema.outputs[0].name, runner.describe())


def _user(student: Student, sample: Sample) -> Timed:
    return Timed(user_method(student, sample), Sample.user_call, student.head.output)


def _native(student: Student, sample: Sample, form: Callable[[Csr], Any]) -> Timed:
    if student.network.pool is None:
        return Timed(student.logits, lambda rows: (form(rows.x),))
    if any(relation.link for relation in sample.relations):  # features carry no linked values
        return Timed(student.logits_with, lambda rows: (form(rows.x), rows.neighbors))
    return Timed(
        knowing(student, sample).logits, lambda rows: (form(rows.x), rows.neighbor_lists())
    )


def _native_on_gpu(student: Student, sample: Sample) -> Timed:
    """Host rows, as for its peers. It answers small batches on the CPU."""
    return _native(on_device(student, "cuda"), sample, to_dense)


def _onnx(student: Student, inputs: InputForm, cuda: bool = False) -> Timed:
    model, schema = bare_graph(student.network, inputs)
    return _of(OnnxRunner(model.SerializeToString(), schema, student.threads or 1, cuda))


class OpenVinoRunner(Runner):
    """It computes INT64 in 32 bits, so it cannot look up a context student's keys."""

    def __init__(self, model: bytes, schema: Schema, threads: int) -> None:
        super().__init__(schema)
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its import sends telemetry
        core = require("openvino", "dev").Core()
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        compiled = core.compile_model(core.read_model(model), "CPU", options)
        self.request = compiled.create_infer_request()
        self._names = [spec.name for spec in schema.outputs]

    def infer(self, tensors: NamedTensors) -> NamedTensors:
        """The next call overwrites these outputs."""
        outputs = self.request.infer(tensors, share_inputs=True, share_outputs=True)
        return dict(zip(self._names, outputs.values(), strict=True))


def _openvino(student: Student, sample: Sample) -> Timed:
    model, schema = bare_graph(student.network, "dense")
    return _of(OpenVinoRunner(model.SerializeToString(), schema, student.threads or 1))


def _torch(student: Student, sample: Sample) -> Timed:
    function = torch_function(student.network)
    return Timed(lambda x: function(x).numpy(), lambda rows: (torch.from_numpy(to_dense(rows.x)),))


def _embedding_bag(student: Student, sample: Sample) -> Timed:
    return Timed(embedding_bag_function(student.network), lambda rows: csr_tensors(rows.x))


def _scipy(student: Student, sample: Sample) -> Timed:
    """The operations' own blocks, in float32."""
    (features, first), *others = student.network.first_weights()
    bias, later = student.network.layers[0].bias, student.network.layers[1:]

    def logits(x: Csr, neighbors: Neighbors | None) -> Array:
        hidden: Array = features.block(x, neighbors) @ first
        for operation, weight in others:
            hidden += operation.block(x, neighbors) @ weight
        hidden += bias
        for layer in later:
            hidden = np.maximum(hidden, 0, out=hidden) @ layer.weight
            hidden += layer.bias
        return hidden

    return Timed(logits, lambda rows: (rows.x, rows.neighbors))


def _tensorrt(student: Student, sample: Sample) -> Timed:
    model, schema = bare_graph(student.network, "dense")
    if len(within_profile(student, sample, schema)) < len(sample):
        raise RkdError("some rows have more neighbours than a plan takes")
    plan = build_plan(model.SerializeToString(), shape_profile(student, "dense", _MOST_GPU_ROWS))
    return _of(TensorRtRunner(plan, schema))


def _no_pool(network: Network) -> bool:
    return network.pool is None


def _features_alone(network: Network) -> bool:
    return len(network.inputs) == 1 and network.scaling is None


@dataclass(frozen=True)
class Contender:
    """A runtime is compared with the others that take the same `inputs`.

    `user` is the call that the student's users make: raw rows and ids to probabilities.
    """

    make: Callable[[Student, Sample], Timed]
    inputs: Literal["user", "dense", "sparse"] = "dense"
    needs: str = "rkd"
    takes: Callable[[Network], bool] = lambda network: True
    gpu: bool = False

    def applies(self, student: Student, gpu: bool) -> bool:
        """A GPU runtime that was asked for applies even if it is missing, so that this is said."""
        sparse = student.profile.get("density", 1) < _SPARSE_RUNTIMES_BELOW
        return (
            (gpu if self.gpu else importlib.util.find_spec(self.needs) is not None)
            and self.takes(student.network)
            and (self.make is _user or not student.memory)  # no other runtime holds one
            and (self.inputs != "sparse" or sparse)
        )


RUNNERS = {
    "rkd-user": Contender(_user, "user"),
    "onnxruntime-columns": Contender(
        lambda s, _: _onnx(s, "columns"), "user", "onnxruntime", lambda n: n.encoding is not None
    ),
    "rkd": Contender(partial(_native, form=to_dense)),
    "onnxruntime": Contender(lambda s, _: _onnx(s, "dense"), needs="onnxruntime"),
    "openvino": Contender(_openvino, needs="openvino", takes=_no_pool),
    "torch": Contender(_torch, takes=_no_pool),
    "rkd-sparse": Contender(partial(_native, form=lambda x: x), "sparse"),
    "onnxruntime-sparse": Contender(lambda s, _: _onnx(s, "sparse"), "sparse", "onnxruntime"),
    "scipy": Contender(_scipy, "sparse"),
    "torch-embeddingbag": Contender(_embedding_bag, "sparse", takes=_features_alone),
    "rkd-cuda": Contender(_native_on_gpu, takes=_no_pool, gpu=True),
    "onnxruntime-cuda": Contender(lambda s, _: _onnx(s, "dense", cuda=True), gpu=True),
    "torch-cuda": Contender(lambda s, _: _of(TorchCudaRunner(s.network)), takes=_no_pool, gpu=True),
    "tensorrt": Contender(_tensorrt, gpu=True),
}
