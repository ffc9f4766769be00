"""ONNX Runtime as a runner, on the CPU or on CUDA."""

import os
from typing import Any

from rkd.base.errors import RkdError, require
from rkd.runtime.runner import Runner
from rkd.runtime.schema import NamedTensors, Schema

_CUDA = "CUDAExecutionProvider"


class OnnxRunner(Runner):
    def __init__(self, model: bytes, schema: Schema, threads: int = 1, cuda: bool = False) -> None:
        super().__init__(schema)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", "gpu" if cuda else "cpu")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 3
        if cuda and _CUDA not in runtime.get_available_providers():
            raise RkdError(
                "This onnxruntime has no CUDA provider; replace it with onnxruntime-gpu."
            )
        if cuda:
            runtime.preload_dlls()  # pip puts CUDA's libraries where the loader does not look
        providers = [(_CUDA, {"use_tf32": "0"})] if cuda else ["CPUExecutionProvider"]
        self.session = runtime.InferenceSession(model, options, providers)
        self.session.disable_fallback()
        if cuda and _CUDA not in self.session.get_providers():
            raise RkdError(
                "ONNX Runtime could not start CUDA, and would have used the CPU instead."
            )
        self._names = [spec.name for spec in schema.outputs]

    def infer(self, tensors: NamedTensors) -> NamedTensors:
        return dict(zip(self._names, self.session.run(self._names, tensors), strict=True))

    def describe(self) -> dict[str, Any]:
        return {"provider": self.session.get_providers()[0]}
