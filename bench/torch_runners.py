"""The student in torch: its ONNX graph, written out as the calls that a careful user would make."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from onnx import numpy_helper
from torch import Tensor, fx
from torch.nn import functional

from rkd.base.arrays import Array, Csr
from rkd.export.cuda_graphs import CudaGraphRunner, require_gpu
from rkd.export.onnx_graph import bare_graph
from rkd.student.network import Network
from rkd.student.operations import Features

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Greater": torch.gt,
    "Log": torch.log,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Relu": torch.relu_,
    "Sign": torch.sign,
    "Sub": torch.sub,
    "Where": torch.where,
}


def torch_function(network: Network, device: str = "cpu") -> Callable[[Tensor], Tensor]:
    """Dense features to logits, without a `Pool`. It is straight-line code, not `nn.Module`s."""
    source, graph = bare_graph(network, "dense")[0].graph, fx.Graph()
    constants = [torch.tensor(numpy_helper.to_array(c), device=device) for c in source.initializer]
    values: dict[str, Any] = {"features": graph.placeholder("features")}
    values |= {constant.name: graph.get_attr(constant.name) for constant in source.initializer}
    for node in source.node:
        first, *others = (values[name] for name in node.input)
        if node.op_type == "Identity":
            result = first
        elif node.op_type == "Gemm":
            result = graph.call_function(torch.addmm, (others[1], first, others[0]))
        elif node.op_type == "Gather":
            result = graph.call_function(torch.index_select, (first, node.attribute[0].i, *others))
        else:
            result = graph.call_function(_FUNCTIONS[node.op_type], (first, *others))
        values[node.output[0]] = result
    graph.output(values["logits"])
    named = dict(zip((constant.name for constant in source.initializer), constants, strict=True))
    module = fx.GraphModule(named, graph)
    vars(module).update(named)  # plain attributes are found sooner than a module's buffers
    forward: Callable[[Tensor], Tensor] = module.forward
    return forward


def embedding_bag_function(network: Network) -> Callable[[Tensor, Tensor, Tensor], Array]:
    """`csr_tensors` to logits, for a network of unscaled features alone."""
    first, *later = network.layers
    weight, bias = torch.tensor(first.weight), torch.tensor(first.bias)
    rest = later and torch_function(replace(network, operations=(Features(len(bias)), *later)))

    def logits(indices: Tensor, offsets: Tensor, values: Tensor) -> Array:
        hidden = functional.embedding_bag(
            indices,
            weight,
            offsets,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        ).add_(bias)
        return (rest(hidden.relu_()) if rest else hidden).numpy()

    return logits


def csr_tensors(x: Csr) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, (x.indices, x.indptr, x.data)))


class TorchCudaRunner(CudaGraphRunner):
    """torch leaves TF32 off for matrix products unless asked."""

    def __init__(self, network: Network) -> None:
        require_gpu("The torch-cuda runner")
        super().__init__(bare_graph(network, "dense")[1])
        self.function = torch_function(network, "cuda")

    def bind(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Callable[[], None]:
        def enqueue() -> None:
            outputs["logits"].copy_(self.function(inputs["features"]))

        return enqueue
