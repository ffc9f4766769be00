"""Torch's fused Adam, without `torch.optim.Optimizer`, which spends a second importing Dynamo."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """With `decoupled` decay it is AdamW. `state` has each parameter's moments and its step."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, decay: float = 0.0, decoupled: bool = False
    ) -> None:
        self.parameters, self.rate = list(parameters), rate
        self.decay, self.decoupled = decay, decoupled
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {one: one.grad for one in self.parameters if one.grad is not None}
        states = [self.state[one] for one in gradients]
        for one, state in zip(gradients, states, strict=True):
            if not state:
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(one), torch.zeros_like(one)
                state["step"] = one.new_zeros((), dtype=torch.float32)
        adam(
            list(gradients),
            list(gradients.values()),
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=self.decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=self.decay,
            eps=1e-8,
            maximize=False,
        )
