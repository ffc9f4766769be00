"""What the table recipe's models learn from."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.distill.examples import Batch, Table
from rkd.distill.plan import MOST_ROWS, Plan, gnn_teaches, plan_for
from rkd.distill.time_features import misleading
from rkd.teachers.loop import Session
from rkd.training.settings import Settings

from . import teachers as taught
from .visible import Visible


@dataclass(frozen=True)
class Material:
    """`table` is what training has, and `whole` adds the hidden rows, for answering them."""

    visible: Visible
    table: Table
    whole: Table
    plan: Plan
    passes: list[list[Batch]]
    folds: Array
    context: bool

    def for_student(self, batch: Batch) -> Batch:
        return batch if self.context else batch.alone


def material_of(graph: Graph, settings: Settings, session: Session) -> Material:
    # With plenty of labels, teachers that hear neighbours have nothing more for a plain student.
    hears = settings.context or gnn_teaches(graph, settings)
    visible = (Visible.of if hears else Visible.of_own_columns)(graph, settings.refit)
    seen, rng = visible.graph, np.random.default_rng(session.seed_of("episodes"))
    table, plan = Table.fitted(seen, session.device), plan_for(seen, settings)
    folds = taught.folds_of(seen, rng)
    table = table.without_features(misleading(table, folds, rng))
    rows = rng.permutation(seen.num_nodes)
    rows = rows[np.argsort(~seen.head.known(seen.y[rows]), kind="stable")][:MOST_ROWS]
    passes = [table.one_pass(rows, number, rng) for number in range(plan.passes)]
    return Material(
        visible, table, table.over(visible.whole), plan, passes, folds, settings.context
    )
