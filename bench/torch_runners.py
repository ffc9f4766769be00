"""The student in torch, as a careful user would write it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rkd.base.arrays import Array
from rkd.export.cuda_graphs import CudaGraphRunner, require_gpu
from rkd.export.old_runner import Runner
from rkd.runtime.example_rows import Sample
from rkd.student.network import Network


class TorchNetwork:
    """Plain functions on tensors, which is faster than `nn.Module` calls. It takes no context."""

    def __init__(self, network: Network, device: str = "cpu") -> None:
        def tensor(array: Array) -> Tensor:
            return torch.tensor(array, device=device)

        self.layers = [
            (tensor(w), tensor(b)) for w, b in ((one.weight, one.bias) for one in network.layers)
        ]
        self.scaling = network.scaling and [
            tensor(array) for array in vars(network.scaling).values()
        ]
        self.squashes = bool(network.scaling and network.scaling.gain.any())

    def finish(self, hidden: Tensor) -> Tensor:
        for weight, bias in self.layers[1:]:
            hidden = torch.addmm(bias, hidden.relu_(), weight)
        return hidden

    def __call__(self, x: Tensor) -> Tensor:
        if self.scaling:
            gain, center, scale = self.scaling
            if self.squashes:
                x = torch.where(gain > 0, x.sign() * (x.abs() * gain).log1p(), x)
            x = (x - center) * scale
        weight, bias = self.layers[0]
        return self.finish(torch.addmm(bias, x, weight))


class TorchRunner(Runner):
    def __init__(self, network: Network) -> None:
        self.network = TorchNetwork(network)

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return (torch.from_numpy(sample.x.toarray()),)

    def infer(self, *arguments: Any) -> Array:
        return self.network(arguments[0]).numpy()


class EmbeddingBagRunner(TorchRunner):
    """For students without scaling."""

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return tuple(map(torch.from_numpy, (sample.x.indices, sample.x.indptr, sample.x.data)))

    def infer(self, *arguments: Any) -> Array:
        indices, offsets, values = arguments
        weight, bias = self.network.layers[0]
        hidden = functional.embedding_bag(
            indices,
            weight,
            offsets,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )
        return self.network.finish(hidden.add_(bias)).numpy()


class TorchCudaRunner(CudaGraphRunner):
    """Not yet run on a GPU. torch leaves TF32 off for matrix products unless asked."""

    def __init__(self, network: Network) -> None:
        require_gpu("The torch-cuda runner")
        super().__init__("dense", network.head.width)
        self.network = TorchNetwork(network, "cuda")

    def bind(self, tensors: dict[str, Tensor], logits: Tensor) -> Callable[[], None]:
        def enqueue() -> None:
            logits.copy_(self.network(tensors["features"]))

        return enqueue
