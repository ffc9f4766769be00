"""From a `GnnDesign` and a `Task` to a trained model."""

import copy
from dataclasses import replace

import numpy as np
import torch

from rkd.base.arrays import Array

from .checkpoint import State
from .encoder import Encoder
from .inference import infer
from .loop import Objective, Session, fit
from .supervised import FullBatch, GnnDesign, Task

_MOST_PROBE_ROWS = 20_000


def linear_probe(
    rows: Array, labels: Array, classes: int, strength: float = 1.0
) -> tuple[Array, Array]:
    """Logistic regression's `[classes, width]` weights and bias, for rows of any scale."""
    from sklearn.linear_model import LogisticRegression

    center = rows.mean(axis=0)
    scale = max(float(np.linalg.norm(rows - center, axis=1).mean()), 1e-12)
    weight, bias = np.zeros((classes, rows.shape[1]), np.float32), np.full(classes, -10, np.float32)
    present = np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=1 / strength, max_iter=300).fit(
            (rows - center) / scale, labels
        )
        fitted = present[-len(model.coef_) :]  # two classes get one row
        weight[fitted] = model.coef_ / scale
        bias[fitted] = model.intercept_ - weight[fitted] @ center
    return weight, bias


def initial_model(teacher: GnnDesign, task: Task, device: torch.device) -> Encoder:
    """A pretrained encoder gets a fitted head: a random one's gradients would scramble it."""
    if teacher.pretrained is None:
        return Encoder(teacher.architecture, task.x.shape[1], task.num_classes).to(device)
    model = copy.deepcopy(teacher.pretrained).to(device)
    if model.num_classes or isinstance(model.head, torch.nn.Linear):
        return model
    nodes = task.train[:: -(-len(task.train) // _MOST_PROBE_ROWS)]
    fitted = linear_probe(
        infer(model, task.x, task.adjacency)[nodes], task.y[nodes], task.num_classes
    )
    model.add_head(task.num_classes)
    for parameter, values in zip(model.head.parameters(), fitted, strict=True):
        parameter.data.copy_(torch.from_numpy(values))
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
