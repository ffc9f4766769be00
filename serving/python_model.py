"""An rkd student on Triton's Python backend. `rkd repo` copies this file as model.py."""

import json
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from rkd.base.errors import RkdError
from rkd.serving.python_backend import PythonBackend
from rkd.serving.python_tensors import output_tensor
from rkd.serving.request_rules import NO_CACHE, VERSION_FILE


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        if json.loads(arguments["model_config"]).get("response_cache", {}).get("enable"):
            raise RkdError(NO_CACHE)
        folder = Path(arguments["model_repository"], arguments["model_version"])
        self.backend = PythonBackend(folder, **json.loads((folder / VERSION_FILE).read_bytes()))

    def execute(self, requests: list[Any]) -> list[Any]:
        """Requests cross from Triton together, and are answered in turn so that one fails alone."""
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = self.backend.answer(tensors, request.requested_output_names())
        except RkdError as error:
            refusal = triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
            return triton.InferenceResponse(error=refusal)
        return triton.InferenceResponse([output_tensor(*output) for output in outputs.items()])
