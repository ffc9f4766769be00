"""A student that answers dense batches on a GPU, and everything else as it does on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.student.head import Classes, Labels, Regression
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network
from rkd.student.operations import Heard

from ..feature_rows import as_rows
from ..student import Student
from .host_rows import HostRows
from .layers import Layers

_ACTIVATIONS: dict[type, Callable[[Tensor], Tensor] | None] = {
    Classes: partial(torch.softmax, dim=1),
    Labels: torch.sigmoid,
    Regression: None,
}
"""Each head's `transform`, where it is worth doing on the GPU."""

_GPU_CALL_SECONDS = 22e-6
_COPY_SECONDS = 0.2e-9
"""To move one number through pinned memory."""
_CPU_PRODUCT_SECONDS = 10e-12
"""For one multiplication and addition in the CPU kernel."""


def least_gpu_rows(network: Network, density: float) -> float:
    """The smallest host batch that the GPU answers sooner. It never does for a tiny network."""
    first, *later = (layer.weight for layer in network.layers)
    inputs = density * network.num_features + 2 * len(network.bins.features if network.bins else ())
    products = inputs * first.shape[1] + sum(weight.size for weight in later)
    copied = network.num_features + network.head.width
    gain = products * _CPU_PRODUCT_SECONDS - copied * _COPY_SECONDS
    return float(np.ceil(_GPU_CALL_SECONDS / gain)) if gain > 0 else np.inf


class CudaStudent(Student):
    """CUDA tensors are answered with CUDA tensors, except for answers that are names.

    The CPU kernel takes small host batches, sparse and raw rows, and rows with neighbours. It also
    takes any row that the GPU gives no finite answer, and either answers it or says what is wrong.
    """

    def __init__(
        self,
        network: Network,
        profile: dict[str, Any] | None = None,
        *,
        threads: int | None = None,
        weights_of: Student | None = None,
        device: object = "cuda",
    ) -> None:
        super().__init__(network, profile, threads=threads, weights_of=weights_of)
        index = torch.device(str(device)).index
        self._index = torch.cuda.current_device() if index is None else index
        if self._index >= (count := torch.cuda.device_count()):
            raise RkdError(f"There is no {device}: torch finds {count} GPUs, numbered from 0.")
        self.device = torch.device("cuda", self._index)
        self._activation = _ACTIVATIONS[type(network.head)]
        density = self.profile.get("density", 1.0)
        self.least_gpu_rows = least_gpu_rows(network, density)
        """NumPy batches with fewer rows go to the CPU kernel."""
        if isinstance(weights_of, CudaStudent) and weights_of.device == self.device:
            self._layers: Layers = weights_of._layers
            self._host_rows: HostRows = weights_of._host_rows
        else:
            with torch.cuda.device(self.device):
                self._layers = Layers(network, density, self.device)
                self._host_rows = HostRows(self._layers, network.num_features)

    def logits(self, x: Any, neighbors: Any = None, observe: bool = False) -> Any:
        if observe:
            self._remembering()
        if neighbors is not None or not self._for_gpu(x):
            return _in_kind(super().logits, x, neighbors)
        return self._on_gpu(x, None)

    def predict_proba(self, x: Any, neighbors: Any = None, observe: bool = False) -> Any:
        if observe:
            self._remembering()
        if neighbors is not None or not self._activation or not self._for_gpu(x):
            return _in_kind(super().predict_proba, x, neighbors)
        return self._on_gpu(x, self._activation)

    def predict(self, x: Any, neighbors: Any = None, observe: bool = False) -> Any:
        if observe:
            self._remembering()
        if neighbors is not None or not self._for_gpu(x):
            return _in_kind(super().predict, x, neighbors)
        head, answers = self.head, self._on_gpu(x, self._activation)
        if head.decides_by_argmax:
            return _like(x, self.named(_on_host(answers.argmax(1))))
        answers = _on_host(answers)
        decided = head.decide(answers if self._activation else head.transform(answers))
        return _like(x, self.named(decided))

    def logits_with(self, x: Matrix, neighbors: Heard) -> Array:
        if neighbors is not None or not self._for_gpu(x):
            return super().logits_with(x, neighbors)
        logits: Array = self._on_gpu(x, None)
        return logits

    def _for_gpu(self, x: Any) -> bool:
        if type(x) is np.ndarray:
            return x.ndim == 2 and len(x) >= self.least_gpu_rows
        if isinstance(x, Tensor):
            return x.ndim == 2 and len(x) >= (1 if x.is_cuda else self.least_gpu_rows)
        return False

    def _on_gpu(self, x: Any, activation: Callable[[Tensor], Tensor] | None) -> Any:
        if torch.cuda.current_device() != self._index:
            with torch.cuda.device(self.device):
                return self._on_gpu(x, activation)
        out: Any
        if type(x) is np.ndarray or not x.is_cuda:
            if x.dtype != np.float32 or x.shape[1] != self.num_features or not x.flags.c_contiguous:
                x = as_rows(_on_host(x), self.num_features)
            out, finite = self._host_rows.run(x, activation)
        else:
            x, layers = self._resident(x), self._layers
            out, stream = layers.queued(x)
            out = activation(out) if activation else out
            finite = layers.finish(stream)
        if not finite:
            failed = np.flatnonzero(~np.isfinite(_on_host(out.sum(1))))
            on_cpu = super().predict_proba if activation else super().logits
            out[failed] = _in_kind(on_cpu, x[failed], None)
        return out

    def _resident(self, x: Tensor) -> Tensor:
        """As the kernel reads it: float32, in rows, aligned."""
        if x.get_device() != self._index:
            raise RkdError(f"The rows are on {x.device}, and this student is on {self.device}.")
        if x.shape[1] != self.num_features or x.is_complex():
            as_rows(_on_host(x[:1]), self.num_features)  # raises, in the CPU's words
        plain = x.dtype is torch.float32 and x.layout is torch.strided
        if plain and x.is_contiguous() and not x.data_ptr() % 16:
            return x
        dense = x.detach().to_dense()
        return dense.new_empty(x.shape, dtype=torch.float32).copy_(dense)

    def parsed(self, x: Any, neighbors: Any = None) -> tuple[Matrix, Neighbors | None]:
        return super().parsed(_on_host(x), neighbors)

    def add_nodes(self, ids: Any, x: Any, neighbors: Any = None, labels: Any = None) -> Student:
        network = super().add_nodes(ids, x, neighbors, labels).network
        return CudaStudent(
            network, self.profile, threads=self.threads, weights_of=self, device=self.device
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.network, self.profile, self.threads, str(self.device))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} on {self.device}>"


def _rebuilt(
    network: Network, profile: dict[str, Any], threads: int | None, device: str
) -> CudaStudent:
    return CudaStudent(network, profile, threads=threads, device=device)


def _on_host(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    x = x.detach().to_dense()
    return (x.float() if x.dtype is torch.bfloat16 else x).cpu().numpy()


def _like(x: Any, answers: Any) -> Any:
    """On the device of the rows `x`, if that is a GPU and a tensor can hold them."""
    numbers = isinstance(answers, np.ndarray) and answers.dtype.kind in "biuf"
    if numbers and isinstance(x, Tensor) and x.is_cuda:
        return torch.from_numpy(np.ascontiguousarray(answers)).to(x.device)
    return answers


def _in_kind(method: Callable[[Any, Any], Array], x: Any, neighbors: Any) -> Any:
    if type(x) is np.ndarray:
        return method(x, neighbors)
    return _like(x, method(_on_host(x), neighbors))
