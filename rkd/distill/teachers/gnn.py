"""A graph neural network, perhaps pretrained. It answers by node, having read the whole graph."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array, is_sparse
from rkd.data.graph import Graph
from rkd.student.head import Head
from rkd.student.scaling import Scaling
from rkd.teachers import catalog
from rkd.teachers.catalog import Size
from rkd.teachers.checkpoint import State
from rkd.teachers.encoder import Encoder
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.supervised import GnnDesign, Task
from rkd.teachers.training import train_teacher
from rkd.training.pretraining import gnn_inputs, pretrained_encoder, saved_encoder, scaling_for
from rkd.training.settings import Settings

from ..examples import Batch, Examples
from ..folds import Fold
from ..observed import Observed
from ..plan import Plan
from .base import Model

_SCORE_EVERY = 10


@dataclass(frozen=True)
class GnnData:
    """What a run's GNNs share. Example i is node `nodes[i]` of `task`."""

    observed: Observed
    scaling: Scaling | None
    task: Task
    nodes: Array

    @classmethod
    def of(cls, observed: Observed, examples: Examples, scaling: Scaling | None) -> "GnnData":
        graph, head = observed.graph, observed.graph.head
        if scaling is examples.inputs.features.scaling and _are_all_scaled(examples, graph):
            x, adjacency = examples.features, graph.adjacency
        else:
            x, adjacency = gnn_inputs(graph, scaling)
        values = head.no_labels(x.shape[0] - graph.num_nodes)
        measure, loss = partial(head.score, observed.measure), partial(_label_loss, head)
        y = np.r_[graph.y, values]
        task = Task(
            x, adjacency, y, head.width, graph.train, graph.val, measure, loss, graph.weights
        )
        return cls(observed, scaling, task, observed.places(examples.nodes))

    @cached_property
    def size(self) -> Size:
        return Size.of(self.task.x, self.task.adjacency)


def _are_all_scaled(examples: Examples, graph: Graph) -> bool:
    """Whether the examples' features are those that a GNN takes, so that one copy serves both."""
    dense_array = graph.encoding is None and not is_sparse(graph.x)
    return dense_array and len(examples) == graph.num_nodes and all(examples.inputs.gain == 1)


def _label_loss(head: Head, logits: Tensor, y: Array) -> Tensor:
    return head.loss(logits, torch.from_numpy(head.targets(y)).to(logits.device))


@dataclass(frozen=True)
class GnnModel:
    """`seen` are its logits in the observed graph."""

    data: GnnData
    encoder: Encoder
    seen: Array
    history: State

    def logits(self, batch: Batch) -> Array:
        nodes = batch.nodes
        places = self.data.observed.places(nodes)
        logits: Array = self.seen[places]
        if (hidden := places < 0).any():
            logits[hidden] = self.unseen[
                self.data.observed.whole.hidden.searchsorted(nodes[hidden])
            ]
        return logits

    @cached_property
    def unseen(self) -> Array:
        """Hidden nodes are answered with the whole graph, as a served GNN would answer them."""
        whole = self.data.observed.whole
        logits = infer(self.encoder, *gnn_inputs(whole, self.data.scaling), together=True)
        return np.asarray(logits[whole.hidden])


@dataclass(frozen=True, eq=False)
class GnnTeacher:
    data: GnnData
    design: GnnDesign
    sure: bool = False

    @property
    def name(self) -> str:
        return self.design.title

    @property
    def seconds(self) -> float:
        return self.data.size.seconds(self.design)

    @property
    def steady(self) -> bool:
        """A consistency loss can collapse onto a few classes once the labels' shares change."""
        return not self.design.consistency

    def fit(self, folds: list[Fold], session: Session, first: Model | None = None) -> list[Model]:
        design, schedule = self.design, self.design.schedule
        catalog.check_fits(design, self.data.size, session.device)
        if schedule.patience is None and not design.consistency:
            design = replace(design, schedule=replace(schedule, score_every=_SCORE_EVERY))
        return [self._fit(design, fold, session, first) for fold in folds]

    def _fit(
        self, design: GnnDesign, fold: Fold, session: Session, first: Model | None
    ) -> GnnModel:
        data = self.data
        task = replace(data.task, train=data.nodes[fold.learned], val=data.nodes[fold.held])
        # Where training is costly, the first model goes on, if it learned nothing that is held out.
        if (
            data.size.large
            and isinstance(first, GnnModel)
            and np.isin(task.val, data.task.val).all()
        ):
            design = catalog.continued(design, first.encoder)
        name = f"{design.architecture.kind} {session.trainings}"
        encoder, history = train_teacher(design, task, session, name)
        seen = infer(encoder, task.x, task.adjacency, together=True)
        model = GnnModel(data, encoder, seen, history)
        if data.size.large and len(data.observed.whole.hidden):
            _ = model.unseen  # now, while the run holds little else
        return model


def gnn_teachers(
    observed: Observed, examples: Examples, plan: Plan, settings: Settings, session: Session
) -> list[GnnTeacher]:
    """The likeliest to win first. One that `--init` asks for is sure to teach."""
    saved = saved_encoder(observed.whole, settings)
    graph = observed.graph
    scaling = scaling_for(graph) if graph.encoding else examples.inputs.features.scaling
    data = GnnData.of(observed, examples, saved.scaling if saved else scaling)
    size, name = data.size, settings.teacher
    if plan.gnns == "paper":
        name = {"auto": "sage" if size.large else "gcn"}.get(name, name)
        designs = [catalog.plain(name, size)]
    elif plan.gnns == "one":
        designs = [catalog.usual("sage" if name == "auto" else name, size)]
    else:
        designs = catalog.candidates(name, data.task)
    teachers = [
        GnnTeacher(data, design, plan.gnns == "one" and name != "auto") for design in designs
    ]
    encoder = saved.encoder if saved else pretrained_encoder(graph, data.task, settings, session)
    if encoder:
        sampler = catalog.SAMPLED.get(settings.teacher, "neighbors" if size.large else None)
        has_rivals = plan.gnns == "search" and name == "auto" and not size.large
        teachers = [
            GnnTeacher(data, catalog.fine_tuned(encoder, sampler), True),
            *teachers * has_rivals,
        ]
    return [replace(one, design=_with_effort(one.design, settings)) for one in teachers]


def _with_effort(design: GnnDesign, settings: Settings) -> GnnDesign:
    epochs = settings.epochs(design.schedule.epochs)
    return replace(design, schedule=replace(design.schedule, epochs=epochs))
