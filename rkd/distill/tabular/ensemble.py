"""Training the table recipe's teachers, and asking them what the student is to learn."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rkd.base.arrays import Array
from rkd.distill.examples import Batch
from rkd.distill.methods import SoftLabels
from rkd.distill.plan import FOLDS, MOST_ROWS, gnn_teaches
from rkd.distill.teachers.tree_inputs import affordable_rounds
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session
from rkd.teachers.tabular.net import TableNet
from rkd.teachers.tabular.trees import Trees
from rkd.training.settings import Settings

from . import teachers as taught
from .gnn_teacher import gnn_logits
from .material import Material
from .objectives import logits_of


@dataclass(frozen=True)
class Teachers:
    """`by_node` is a GNN's logits for the whole graph, if one teaches."""

    net: TableNet
    history: State
    trees: list[Trees]
    by_node: Array | None

    def logits(self, batch: Batch, nodes: Array) -> Array:
        """`[teachers, folds, queries, width]`. `nodes` are the queries in the whole graph."""
        parts = [logits_of(self.net, batch)]
        if self.trees:
            parts.append(np.stack([trees.logits(batch.for_trees) for trees in self.trees]))
        return np.stack(parts if self.by_node is None else [*parts, self.by_node[:, nodes]])

    @property
    def names(self) -> list[str]:
        return [
            "table network",
            *["boosted trees"] * bool(self.trees),
            *["GNN"] * (self.by_node is not None),
        ]


@dataclass(frozen=True)
class Labelled:
    """A batch with the teachers' activated `answers` `[1 + teachers, queries, width]`.

    The mixture's come first, as means over the folds. `first_fold` is fold 0's mixture alone.
    """

    batch: Batch
    answers: Array
    first_fold: Array


@dataclass(frozen=True)
class Teaching:
    mixture: taught.Mixture
    labelled: list[Labelled]
    soft: SoftLabels


def train_teachers(material: Material, settings: Settings, session: Session) -> Teachers:
    table, folds, first = material.table, material.folds, material.passes[0]
    graph, trees, by_node = table.graph, [], None
    with session.stage("training networks", 0.75):
        net, history = taught.train_nets(
            table, material.passes, folds, material.plan.teacher, session
        )
    labels = min(int((folds >= 0).sum()), MOST_ROWS)
    if rounds := affordable_rounds(
        labels, first[0].for_trees.shape[1], graph.head.width, settings, FOLDS
    ):
        with session.stage("boosting trees", 0.2):
            trees = taught.train_trees(table, first, folds, rounds, session.seed)
    if gnn_teaches(graph, settings):
        with session.stage("training GNNs", 0.05, FOLDS):
            by_node = gnn_logits(material.visible, table, material.whole, folds, settings, session)
    return Teachers(net, history, trees, by_node)


def ask_teachers(material: Material, teachers: Teachers, session: Session) -> Teaching:
    table, folds, plan, first = material.table, material.folds, material.plan, material.passes[0]
    graph, head, rng = (
        table.graph,
        table.graph.head,
        np.random.default_rng(session.seed_of("noise")),
    )

    def asked(batch: Batch) -> tuple[Batch, Array]:
        return batch, teachers.logits(batch, material.visible.nodes[batch.queries])

    answered = list(map(asked, first))
    each = np.zeros((len(teachers.names), graph.num_nodes, head.width), np.float32)
    for batch, logits in answered:
        each[:, batch.queries] = taught.held_out(logits, folds[batch.queries])
    rows = np.concatenate([batch.queries for batch in first])
    rows = np.sort(rows[folds[rows] >= 0])
    mixture = taught.Mixture.fitted(head, each[:, rows], table.targets[rows])
    clean, labelled = list(chain(*material.passes)), []
    noisy = (table.noisy_copy(batch, plan.noise, rng) for batch in clean * plan.copies)
    for batch, logits in chain(answered, map(asked, chain(clean[len(first) :], noisy))):
        means = logits.mean(axis=1)
        answers = np.stack([head.activate(one) for one in (mixture(means), *means)])
        # Trees' inputs are not needed again, and copies of them are most of the memory.
        lean = replace(material.for_student(batch), for_trees=batch.for_trees[:0].copy())
        labelled.append(Labelled(lean, answers, head.activate(mixture(logits[:, 0]))))
        session.bar.reach(len(labelled) / (len(clean) * (1 + plan.copies)))
    mixed, *others = (head.activate(one) for one in (mixture(each), *each))
    soft = SoftLabels(head, graph.y, np.flatnonzero(folds >= 0), rows, mixed, tuple(others))
    return Teaching(mixture, labelled, soft)
