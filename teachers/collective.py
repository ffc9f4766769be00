"""What the workers that torchrun starts do together. With one worker, nothing is sent."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, distributed

_Value = TypeVar("_Value")


def workers() -> tuple[int, int]:
    """This process's rank and the number of processes."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def from_first(value: _Value) -> _Value:
    """The first worker's `value`, so that all of them take the same branch."""
    box = [value]
    if workers()[1] > 1:
        distributed.broadcast_object_list(box, 0)
    return box[0]


def copy_from_first(tensors: Iterable[Tensor], device: torch.device) -> None:
    """Overwrite each worker's tensors with the first worker's."""
    if workers()[1] > 1:
        for tensor in tensors:
            sent = tensor.detach().to(device).contiguous()
            copy_from(0, sent)
            tensor.detach().copy_(sent)


def copy_from(rank: int, tensor: Tensor) -> None:
    """Overwrite each worker's contiguous `tensor` with that of worker `rank`."""
    distributed.broadcast(tensor, rank)


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """In one message, since its latency costs more than its bytes at these sizes."""
    for parameter in parameters:
        if parameter.grad is None:  # another worker's batch may have used it
            parameter.grad = torch.zeros_like(parameter)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
    distributed.all_reduce(flat)
    parts = flat.div_(workers()[1]).split([gradient.numel() for gradient in gradients])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view(gradient.shape))
