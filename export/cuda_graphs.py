"""Replaying GPU work from CUDA graphs, one for each input shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rkd.base.errors import RkdError
from rkd.runtime.runner import Runner
from rkd.runtime.schema import NamedTensors, Schema


def require_gpu(what: str) -> None:
    if not torch.cuda.is_available():
        raise RkdError(f"{what} needs a CUDA GPU, and torch finds none on this machine.")


@dataclass(frozen=True)
class _Capture:
    graph: Any
    inputs: NamedTensors
    outputs: NamedTensors
    owned: tuple[Any, ...]
    """What the graph's addresses point into."""


class CudaGraphRunner(Runner):
    """A call's time includes both copies and the wait for the GPU."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.stream = torch.cuda.Stream()
        self._captures: dict[tuple[tuple[int, ...], ...], _Capture] = {}

    def bind(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Callable[[], None]:
        """A function that enqueues, on `self.stream`, the work from `inputs` to `outputs`."""
        raise NotImplementedError

    def _capture(self, tensors: NamedTensors) -> _Capture:
        rows = len(next(iter(tensors.values())))
        empty = {s.name: np.zeros((rows, int(s.width)), s.dtype) for s in self.schema.outputs}
        staged, results = (
            {name: torch.from_numpy(array).pin_memory() for name, array in arrays.items()}
            for arrays in (tensors, empty)
        )
        inputs, outputs = (
            {name: tensor.cuda() for name, tensor in pinned.items()} for pinned in (staged, results)
        )
        enqueue = self.bind(inputs, outputs)
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            enqueue()  # the first run allocates, which a capture forbids
        self.stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            for name, tensor in inputs.items():
                tensor.copy_(staged[name], non_blocking=True)
            enqueue()
            for name, tensor in outputs.items():
                results[name].copy_(tensor, non_blocking=True)
        views = ({n: tensor.numpy() for n, tensor in part.items()} for part in (staged, results))
        return _Capture(graph, next(views), next(views), (inputs, outputs, enqueue))

    def infer(self, tensors: NamedTensors) -> NamedTensors:
        shapes = tuple(array.shape for array in tensors.values())
        if shapes not in self._captures:
            self._captures[shapes] = self._capture(tensors)
        capture = self._captures[shapes]
        for name, array in tensors.items():
            capture.inputs[name][...] = array
        capture.graph.replay()
        torch.cuda.current_stream().synchronize()
        return {name: array.copy() for name, array in capture.outputs.items()}

    def describe(self) -> dict[str, Any]:
        return {
            "gpu": torch.cuda.get_device_name(),
            "cuda_graphs": True,
            "tf32": False,
            "copies": "included",
        }

    def close(self) -> None:
        self._captures.clear()
