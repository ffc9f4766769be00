"""From a `GnnDesign` and a `Task` to a trained model."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.arrays import Array

from .checkpoint import State
from .encoder import Encoder
from .inference import infer
from .loop import Objective, Session, fit
from .supervised import FullBatch, GnnDesign, Task

_MOST_PROBE_ROWS, _PROBE_STEPS = 20_000, 100


def _fit_head(head: nn.Module, rows: Array, nodes: Array, task: Task) -> None:
    """Regression by the task's loss with a unit L2 penalty, for `rows` of any scale."""
    center = rows.mean(axis=0)
    scale = max(float(np.linalg.norm(rows - center, axis=1).mean()), 1e-12)
    inputs = torch.from_numpy((rows - center) / scale)
    weight = torch.zeros(task.num_classes, rows.shape[1], requires_grad=True)
    bias = torch.zeros(task.num_classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_PROBE_STEPS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = task.losses(inputs @ weight.T + bias, nodes).sum() + weight.square().sum() / 2
        (total / len(nodes)).backward()
        return total.detach() / len(nodes)

    optimizer.step(loss)
    unscaled = weight.detach() / scale
    fitted = unscaled, bias.detach() - unscaled @ torch.from_numpy(center)
    for parameter, values in zip(head.parameters(), fitted, strict=True):
        parameter.data.copy_(values)


def initial_model(teacher: GnnDesign, task: Task, device: torch.device) -> Encoder:
    """A pretrained encoder gets a fitted head: a random one's gradients would scramble it."""
    if teacher.pretrained is None:
        return Encoder(teacher.architecture, task.x.shape[1], task.num_classes).to(device)
    model = copy.deepcopy(teacher.pretrained).to(device)
    if model.num_classes or isinstance(model.head, nn.Linear):
        return model
    nodes = task.train[:: -(-len(task.train) // _MOST_PROBE_ROWS)]
    rows = infer(model, task.x, task.adjacency)[nodes]
    model.add_head(task.num_classes)
    _fit_head(model.head, rows, nodes, task)
    return model


def train_teacher(
    teacher: GnnDesign, task: Task, session: Session, name: str
) -> tuple[Encoder, State]:
    if teacher.projection:
        task = replace(task, x=teacher.projection.x)
    with session.seeded(name):
        model = initial_model(teacher, task, session.device)
    objective: Objective
    if teacher.sampler:
        from .minibatch import SAMPLERS

        objective = SAMPLERS[teacher.sampler](model, task, teacher, session.seed_of(name))
    else:
        objective = FullBatch(model, task, teacher)
    history = fit(objective, teacher.schedule, session, name)
    with session.seeded(name):  # building a model draws random numbers
        return teacher.projection.widened(model) if teacher.projection else model, history
