"""ONNX Runtime as a runner, on the CPU or on CUDA."""

import os
from typing import Any

from rkd.base.arrays import Array
from rkd.base.errors import RkdError, require
from rkd.export.old_runner import Inputs, Runner, tensors_of
from rkd.runtime.example_rows import Sample

_CUDA = "CUDAExecutionProvider"


class OnnxRunner(Runner):
    def __init__(self, model: bytes, inputs: Inputs, threads: int = 1, cuda: bool = False) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", "gpu" if cuda else "cpu")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 3
        if cuda and _CUDA not in runtime.get_available_providers():
            raise RkdError(
                "This onnxruntime has no CUDA provider; replace it with onnxruntime-gpu."
            )
        providers = [(_CUDA, {"use_tf32": "0"})] if cuda else ["CPUExecutionProvider"]
        self.session = runtime.InferenceSession(model, options, providers)
        self.session.disable_fallback()
        if cuda and _CUDA not in self.session.get_providers():
            raise RkdError(
                "ONNX Runtime could not start CUDA, and would have used the CPU instead."
            )
        self.inputs = inputs

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return (tensors_of(sample, self.inputs),)

    def infer(self, *arguments: Any) -> Array:
        logits: Array = self.session.run(["logits"], arguments[0])[0]
        return logits

    def describe(self) -> dict[str, Any]:
        return {"provider": self.session.get_providers()[0]}
