"""Replaying GPU work from CUDA graphs, one for each input shape. Not yet run on a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.export.old_runner import Inputs, Runner, tensors_of
from rkd.runtime.example_rows import Sample


def require_gpu(what: str) -> None:
    if not torch.cuda.is_available():
        raise RkdError(f"{what} needs a CUDA GPU, and torch finds none on this machine.")


@dataclass(frozen=True)
class _Capture:
    graph: Any
    staged: dict[str, Array]
    logits: Array
    owned: tuple[Any, ...]
    """What the graph's addresses point into."""


class CudaGraphRunner(Runner):
    """A call's time includes both copies and the wait for the GPU."""

    def __init__(self, inputs: Inputs, num_classes: int) -> None:
        self.inputs, self.num_classes = inputs, num_classes
        self.stream = torch.cuda.Stream()
        self._captures: dict[tuple[tuple[int, ...], ...], _Capture] = {}

    def bind(self, tensors: dict[str, Tensor], logits: Tensor) -> Callable[[], None]:
        """A function that enqueues, on `self.stream`, the work from `tensors` to `logits`."""
        raise NotImplementedError

    def _capture(self, arrays: dict[str, Array]) -> _Capture:
        staged = {name: torch.from_numpy(array).pin_memory() for name, array in arrays.items()}
        tensors = {name: tensor.cuda() for name, tensor in staged.items()}
        logits = torch.empty(len(next(iter(arrays.values()))), self.num_classes, device="cuda")
        result, enqueue = torch.empty(logits.shape).pin_memory(), self.bind(tensors, logits)
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            enqueue()  # the first run allocates, which a capture forbids
        self.stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            for name, tensor in tensors.items():
                tensor.copy_(staged[name], non_blocking=True)
            enqueue()
            result.copy_(logits, non_blocking=True)
        views = {name: tensor.numpy() for name, tensor in staged.items()}
        return _Capture(graph, views, result.numpy(), (tensors, logits, enqueue))

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return (tensors_of(sample, self.inputs),)

    def infer(self, *arguments: Any) -> Array:
        arrays: dict[str, Array] = arguments[0]
        shapes = tuple(array.shape for array in arrays.values())
        if shapes not in self._captures:
            self._captures[shapes] = self._capture(arrays)
        capture = self._captures[shapes]
        for name, array in arrays.items():
            capture.staged[name][...] = array
        capture.graph.replay()
        torch.cuda.current_stream().synchronize()
        return capture.logits.copy()

    def describe(self) -> dict[str, Any]:
        return {
            "gpu": torch.cuda.get_device_name(),
            "cuda_graphs": True,
            "tf32": False,
            "copies": "included",
        }

    def close(self) -> None:
        self._captures.clear()
