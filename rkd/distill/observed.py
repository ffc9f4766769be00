"""The part of a graph that training may read: no hidden node and no test label."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array, Matrix
from rkd.data.graph import Graph
from rkd.student.head import Classes, Head, score
from rkd.student.scaling import Scaling
from rkd.teachers.catalog import Size
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session
from rkd.teachers.supervised import Task, cross_entropy
from rkd.training.pretraining import Saved, pretrained_encoder, scaling_for
from rkd.training.settings import Settings


@dataclass(frozen=True)
class Observed:
    """`graph` is that part, and `nodes` are its nodes' numbers in the whole graph.

    `task` is the same for a teacher: scaled features, and the head's loss and `measure`.
    """

    graph: Graph
    nodes: Array
    scaling: Scaling | None
    measure: str
    task: Task

    @cached_property
    def size(self) -> Size:
        return Size.of(self.task.x, self.task.adjacency)


def scaled(x: Matrix, scaling: Scaling | None) -> Matrix:
    return scaling.apply(x) if scaling else x


def _label_loss(head: Head, logits: Tensor, y: Array) -> Tensor:
    return head.loss(logits, torch.from_numpy(head.targets(y)).to(logits.device))


def observe(whole: Graph, saved: Saved | None = None) -> Observed:
    """A `saved` encoder brings the scaling that it was trained with."""
    graph, nodes = whole.without(whole.hidden)
    head = graph.head
    graph = replace(graph, y=head.only(graph.y, np.r_[graph.train, graph.val]))
    scaling = saved.scaling if saved else scaling_for(graph)
    measure = head.measure(graph.y[graph.val])
    task = Task(
        scaled(graph.x, scaling),
        graph.adjacency,
        graph.y,
        head.width,
        graph.train,
        graph.val,
        partial(score, head, measure),
        cross_entropy if isinstance(head, Classes) else partial(_label_loss, head),
    )
    return Observed(graph, nodes, scaling, measure, task)


def starting_encoder(observed: Observed, settings: Settings, session: Session) -> Encoder | None:
    """Pretrained now, if `--init` names a method."""
    return pretrained_encoder(replace(observed.graph, x=observed.task.x), settings, session)
