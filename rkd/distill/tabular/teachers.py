"""The table recipe's teachers, each cross-validated, and their mixture."""

from dataclasses import dataclass

import numpy as np
import torch

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.data.splits import leaders, one_of_each
from rkd.distill.examples import Batch, Table
from rkd.distill.plan import FOLDS
from rkd.student.head import Head
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session, fit
from rkd.teachers.tabular.net import TableNet
from rkd.teachers.tabular.trees import Trees, boost

from .objectives import Learning, Lesson, Training, new_net

_PULL = 1.0
"""A penalty that draws the mixture towards a plain average, in units of one row's loss."""


def folds_of(graph: Graph, rng: np.random.Generator) -> Array:
    """Each row's fold, or -1 without a label. With times a fold is a period. Copies share one.

    Validation labels, if they are learned, are all in fold 0, whose models thus never learn them.
    """
    folds, first = np.full(graph.num_nodes, -1), int(graph.head.known(graph.y[graph.val]).any())
    rows = one_of_each(rng.permutation(graph.train), graph.copies)
    if graph.times is not None:
        rows = rows[np.argsort(graph.times[rows], kind="stable")]
    folds[graph.val] = first - 1
    folds[rows] = first + np.arange(len(rows)) * min(FOLDS - first, len(rows)) // len(rows)
    rows = np.r_[rows, graph.train]
    folds[rows] = folds[rows[leaders(rows, graph.copies)]]
    return folds


def splits_of(folds: Array) -> list[tuple[Array, Array]]:
    """For each fold, the places that are learned and those that are held out."""
    return [(np.flatnonzero(folds != n), np.flatnonzero(folds == n)) for n in np.unique(folds)]


def held_out(logits: Array, folds: Array) -> Array:
    """Of `[..., folds, rows, width]`, each row's own fold's, or the mean for a row with none."""
    own = logits[..., folds, np.arange(len(folds)), :]
    return np.where((folds >= 0)[:, None], own, logits.mean(axis=-3))


def label_lessons(table: Table, batches: list[Batch], weights: Array) -> list[Lesson]:
    """`weights` is `[members, rows]`."""
    return [
        Lesson(batch, *map(table.tensor, (table.targets[batch.queries], weights[:, batch.queries])))
        for batch in batches
    ]


def train_nets(
    table: Table, passes: list[list[Batch]], folds: Array, training: Training, session: Session
) -> tuple[TableNet, State]:
    held = folds == np.arange(folds.max() + 1)[:, None]
    lessons = label_lessons(table, [b for one in passes for b in one], (folds >= 0) & ~held)
    with session.seeded("table teachers"):
        net = new_net(table, training.shape, len(held), passes[0][0])
    objective = Learning(
        net, table.graph.head, lessons, label_lessons(table, passes[0], held), training
    )
    return net, fit(objective, objective.schedule, session, "table teachers")


def train_trees(
    table: Table, batches: list[Batch], folds: Array, rounds: int, seed: int
) -> list[Trees]:
    rows = np.concatenate([batch.queries[folds[batch.queries] >= 0] for batch in batches])
    x = np.vstack([batch.for_trees[folds[batch.queries] >= 0] for batch in batches])
    return boost(
        x, table.targets[rows], table.graph.head.task, splits_of(folds[rows]), rounds, seed
    )


@dataclass(frozen=True)
class Mixture:
    """A weighted sum of the teachers' logits, and a bias. It calibrates them too."""

    weights: Array
    bias: Array

    @classmethod
    def fitted(cls, head: Head, logits: Array, targets: Array) -> "Mixture":
        """To held-out `logits` `[teachers, rows, width]`. No weight is below 0."""
        from scipy.optimize import minimize

        count, given = len(logits), torch.from_numpy(logits).double()

        def loss(values: Array) -> tuple[float, Array]:
            both = torch.tensor(values, requires_grad=True)
            weights, bias = both[:count], both[count:]
            mixed = torch.tensordot(weights, given, 1) + bias
            total = head.loss(mixed, torch.from_numpy(targets).double()).sum()
            pull = (weights - 1 / count).square().sum() + bias.square().sum()
            total = (total + _PULL * pull) / len(targets)
            return float(total.detach()), torch.autograd.grad(total, both)[0].numpy()

        start = np.r_[np.full(count, 1 / count), np.zeros(head.width)]
        bounds = [*[(0, None)] * count, *[(None, None)] * head.width]
        best = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 25}).x
        return cls(best[:count].astype(np.float32), best[count:].astype(np.float32))

    def __call__(self, logits: Array) -> Array:
        """`logits` is `[teachers, ..., width]`."""
        return np.asarray(np.tensordot(self.weights, logits, 1) + self.bias)
