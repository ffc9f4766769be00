"""An rkd student on Triton's Python backend. `rkd repo` copies this file as model.py."""

import ctypes
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

import rkd
from rkd.base.arrays import Array
from rkd.runtime.links import NO_LINKS, links_of_keys

Tensors = dict[str, Array]
_MOST_PADDING = 1 << 22
_FORMS = {"features"}, {"indices", "values"}


class _Input:
    """A tensor for `np.from_dlpack`. Under NumPy 2, `as_numpy` repeats the first element."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.to_dlpack()


def _output(logits: Array) -> Any:
    """Under NumPy 2, `Tensor(name, array)` silently sends nothing."""
    capsule = logits.__dlpack__()
    # Triton frees the tensor, but marks the capsule in a way that makes NumPy log a traceback.
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    return triton.Tensor.from_dlpack("logits", capsule)


def _merged(arrays: list[Array], padding: int) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    shape = sum(map(len, arrays)), max(array.shape[1] for array in arrays)
    if shape[0] * shape[1] > _MOST_PADDING + sum(array.size for array in arrays):
        raise ValueError("One request is far wider than the others, so each is scored alone.")
    merged, done = np.full(shape, padding, arrays[0].dtype), 0
    for array in arrays:
        merged[done : done + len(array), : array.shape[1]] = array
        done += len(array)
    return merged


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        folder = Path(arguments["model_repository"]) / arguments["model_version"]
        self.runtime = rkd.load(folder, threads=1).runtime

    def execute(self, requests: list[Any]) -> list[Any]:
        """Requests with the same inputs are scored in one call."""
        tensors = [
            {t.name(): np.from_dlpack(_Input(t)) for t in request.inputs()} for request in requests
        ]
        if len(tensors) == 1:
            return self._answer(tensors)
        groups = defaultdict(list)
        for place, request in enumerate(tensors):
            groups[frozenset(request)].append(place)
        responses: dict[int, Any] = {}
        for places in groups.values():
            responses |= zip(
                places, self._answer([tensors[place] for place in places]), strict=True
            )
        return [responses[place] for place in range(len(tensors))]

    def _answer(self, requests: list[Tensors]) -> list[Any]:
        try:
            logits = self._logits(requests)
        except ValueError as error:
            if len(requests) > 1:  # find the bad one, so that it fails alone
                return [self._answer([request])[0] for request in requests]
            return [
                triton.InferenceResponse(
                    error=triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
                )
            ]
        responses, done = [], 0
        for request in requests:
            rows = len(next(iter(request.values())))
            responses.append(triton.InferenceResponse([_output(logits[done : done + rows])]))
            done += rows
        return responses

    def _logits(self, requests: list[Tensors]) -> Array:
        names, links = requests[0].keys(), NO_LINKS
        if names - {"neighbors"} not in _FORMS:
            raise ValueError("Send either features, or indices with values.")
        if "neighbors" in names:
            keys = _merged([request["neighbors"] for request in requests], -1)
            links = links_of_keys(np.arange(len(keys) + 1) * keys.shape[1], keys.ravel())
        if "features" in names:
            return self.runtime.logits(_merged([r["features"] for r in requests], 0), links)
        if any(request["indices"].shape != request["values"].shape for request in requests):
            raise ValueError("indices and values must have the same shape.")
        indices, values = (
            _merged([r[name] for r in requests], 0) for name in ("indices", "values")
        )
        return self.runtime.padded_logits(indices, values, links)
