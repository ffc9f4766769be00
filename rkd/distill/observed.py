"""One graph and split, and what its teachers have to teach."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array, Matrix, softmax
from rkd.data.graph import Graph
from rkd.data.splits import hidden_fifth
from rkd.student.measures import MEASURES, fit_temperature, selection_measure
from rkd.student.scaling import fit_scaling
from rkd.teachers.catalog import Size
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session
from rkd.teachers.supervised import Task
from rkd.training.pretraining import fresh_encoder, saved_encoder
from rkd.training.settings import Settings

from . import recipes
from .lesson import Lesson, View, as_logits, ensemble_logits
from .teaching import Teaching


class Classroom:
    """Training sees only `task`, which has neither the hidden nodes nor any test label."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        session: Session,
        teacher_logits: Array | None = None,
    ) -> None:
        graph.check_trainable()
        self.graph, self.settings, self.session = graph, settings, session
        self.teacher_logits = teacher_logits
        fold = settings.hidden_fold
        self.unseen = graph.test[:0] if fold is None else hidden_fifth(graph.test, fold)
        self.seen = np.setdiff1d(graph.test, self.unseen)
        observed, self.observed = graph.without(self.unseen)
        self.saved = saved_encoder(graph, settings)
        self.scaling = self.saved.scaling if self.saved else fit_scaling(observed.x)
        y, known = np.full(observed.num_nodes, -1), np.r_[observed.train, observed.val]
        y[known] = observed.y[known]
        self.measure = selection_measure(y[observed.val], graph.head.width)
        self.task = Task(
            self.scaled(observed.x),
            observed.adjacency,
            y,
            graph.head.width,
            observed.train,
            observed.val,
            MEASURES[self.measure],
        )
        self.size = Size.of(self.task.x, self.task.adjacency)
        self.paper = settings.recipe == "paper"
        self.refits = settings.refit and not self.paper and not self.size.large

    def scaled(self, x: Matrix) -> Matrix:
        return self.scaling.apply(x) if self.scaling else x

    @cached_property
    def encoder(self) -> Encoder | None:
        """What `--init` asks for; pretraining sees the observed graph only."""
        if self.saved:
            return self.saved.encoder
        return fresh_encoder(self.task.x, self.task.adjacency, self.settings, self.session)

    @cached_property
    def teaching(self) -> Teaching:
        teachers = recipes.teachers_for(self.settings, self.size, self.encoder)
        return Teaching(self.task, teachers, self.session, calibrate=not self.paper)

    @cached_property
    def searched(self) -> Lesson:
        """From the training labels alone."""
        if self.teacher_logits is None:
            return self.teaching.searched
        task, logits = self.task, self.teacher_logits
        temperature = 1.0 if self.paper else fit_temperature(logits[task.val], task.y[task.val])
        probabilities = np.ascontiguousarray(softmax(logits / np.float32(temperature)))
        return Lesson(task, [View(probabilities, task.train, task.val, np.zeros(len(logits)))])

    @cached_property
    def final(self) -> Lesson:
        if not self.refits:
            return self.searched
        if self.teacher_logits is None:
            return self.teaching.refitted
        return replace(self.searched, task=self.task.refitted())

    @cached_property
    def whole_graph_teacher_logits(self) -> Array:
        """For every node. Hidden ones are answered with the whole graph, as a served GNN would."""
        logits = as_logits(self.final.probabilities)
        if not len(self.unseen):
            return logits
        whole = ensemble_logits(self.final.members, self.scaled(self.graph.x), self.graph.adjacency)
        whole[self.observed] = logits
        return whole
