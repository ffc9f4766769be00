"""Training the table recipe's student, and the plain MLP that it is compared with."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.distill.examples import Batch, Table
from rkd.distill.methods import METHODS, Method
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session, fit
from rkd.teachers.tabular.net import TableNet
from rkd.training.settings import Settings

from . import teachers as taught
from .ensemble import Labelled, Teachers, Teaching
from .material import Material
from .objectives import TURNS, Learning, Lesson, Training, new_net

_CHECK_SHARE, _BASELINE_SHARE = 0.3, 0.6
"""Of the student's steps and of the teachers'."""


class Distilling(Learning):
    """`method` weighs each row and picks its teacher. `one_pass` holds each row once."""

    def __init__(
        self,
        net: TableNet,
        table: Table,
        labelled: list[Labelled],
        one_pass: list[Batch],
        method: Method,
        training: Training,
    ) -> None:
        lessons = [
            Lesson(
                one.batch,
                table.tensor(one.answers),
                table.tensor(np.ones((1, len(one.batch.queries)))),
            )
            for one in labelled
        ]
        super().__init__(net, table.graph.head, lessons, [], training)
        self.method, self.one_pass = method, one_pass

    def trained_parameters(self) -> list[torch.nn.Parameter]:
        return list(self.net.parameters())

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.method.own_optimizers()

    @torch.no_grad()
    def _outputs(self) -> list[Tensor]:
        """Logits and hidden vectors, by row."""
        parts = zip(*(self.net.eval()(batch.rows) for batch in self.one_pass), strict=True)
        rows, by_row = np.concatenate([batch.queries for batch in self.one_pass]), []
        for part in parts:
            by_row.append(part[0].new_zeros(len(self.method.weights), part[0].shape[2]))
            by_row[-1][rows] = torch.cat(part, dim=1)[0]
        return by_row

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        super().begin_epoch(epoch, rng)
        method, outputs = self.method, cache(self._outputs)
        method.turn(epoch, lambda rows: (outputs()[0][rows], outputs()[1][rows]))
        self.weights = method.weights.maximum(method.learns_label)
        self.choices = torch.from_numpy(method.choices() + 1).to(self.weights.device)

    def prepared(self, lesson: Lesson) -> Lesson:
        rows = lesson.batch.queries
        targets = lesson.targets[self.choices[rows], np.arange(len(rows))]
        return Lesson(lesson.batch, targets, self.weights[rows][None])


def train_plain_mlps(material: Material, session: Session) -> list[TableNet]:
    """On labels and a row's own columns: one that does not learn fold 0, and one that does."""
    table, folds, plan = material.table, material.folds, material.plan
    batches = [batch.alone for batch in material.passes[0]]
    shape = replace(
        plan.teacher.shape, hidden=plan.student.shape.hidden, layers=plan.student.shape.layers
    )
    training = replace(plan.teacher, shape=shape, steps=round(_BASELINE_SHARE * plan.teacher.steps))
    lessons = taught.label_lessons(table, batches, np.stack([folds > 0, folds >= 0]))
    scored = taught.label_lessons(table, batches, np.stack([folds == 0, folds < -1]))
    with session.seeded("plain MLP"):
        both, *each = (new_net(table, shape, members, batches[0]) for members in (2, 1, 1))
    objective = Learning(both, table.graph.head, lessons, scored, training)
    fit(objective, objective.schedule, session, "plain MLP")
    for member, net in enumerate(each):
        net.to(session.device).start_from(both, member)
    return each


def train_check_student(
    material: Material, teachers: Teachers, teaching: Teaching, session: Session
) -> TableNet:
    """A briefly trained student that learns from fold 0's teachers, on other rows than fold 0.

    It gives the validation figures, and the real student starts from it.
    """
    table, training, lessons = material.table, material.plan.student, []
    weights = np.ones((1, table.graph.num_nodes))
    weights[:, table.graph.val] = 0
    for one in teaching.labelled:
        lessons.append(
            Lesson(one.batch, *map(table.tensor, (one.first_fold, weights[:, one.batch.queries])))
        )
    with session.seeded("student"):
        net = new_net(table, training.shape, 1, lessons[0].batch).to(session.device)
    net.start_from(teachers.net, 0)
    brief = replace(training, steps=round(_CHECK_SHARE * training.steps))
    objective = Learning(net, table.graph.head, lessons, [], brief)
    with session.stage("training the student", _CHECK_SHARE / (1 + _CHECK_SHARE)):
        fit(objective, objective.schedule, session, "check student")
    return net


def train_student(
    material: Material, check: TableNet, teaching: Teaching, settings: Settings, session: Session
) -> tuple[TableNet, State, Array]:
    table, training = material.table, material.plan.student
    one_pass = [material.for_student(batch) for batch in material.passes[0]]
    with session.seeded("student"):
        net = new_net(table, training.shape, 1, one_pass[0]).to(session.device)
        width = training.shape.hidden if training.shape.layers > 1 else table.graph.head.width
        method = METHODS[settings.method](teaching.soft, width, TURNS)
    if settings.method == "mlp":
        return net, State(), method.kept()
    net.start_from(check, 0)
    objective = Distilling(net, table, teaching.labelled, one_pass, method, training)
    return net, fit(objective, objective.schedule, session, "student"), method.kept()
