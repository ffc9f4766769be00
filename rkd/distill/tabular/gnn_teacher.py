"""An ordinary GNN as a teacher of the table recipe. Linked values are nodes without features."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse
from rkd.distill.examples import Table
from rkd.distill.observed import observe
from rkd.teachers import catalog
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.training import train_teacher
from rkd.training.settings import Settings

from .visible import Visible


def _with_values(table: Table) -> tuple[Matrix, Csr]:
    members, x = table.entities.members.copy(), table.scaled
    count = members.shape[0]
    members.resize(count, count)
    adjacency = sp.csr_array(members + members.T, dtype=bool)
    adjacency.indices, adjacency.indptr = (
        a.astype(np.int32) for a in (adjacency.indices, adjacency.indptr)
    )
    if is_sparse(x):
        x = x.copy()
        x.resize(count, x.shape[1])
        return x, adjacency
    return np.pad(x, ((0, count - len(x)), (0, 0))), adjacency


def gnn_logits(
    visible: Visible, table: Table, whole: Table, folds: Array, settings: Settings, session: Session
) -> Array:
    """`[folds, nodes, width]` for the whole graph. Only hidden nodes hear hidden nodes."""
    x, adjacency = _with_values(table)
    head, y = table.graph.head, table.graph.y
    blank = np.full_like(y, head.unlabelled, shape=(x.shape[0] - len(y), *y.shape[1:]))
    labelled = replace(table.graph, val=table.graph.train, hidden=folds[:0])
    task = replace(observe(labelled).task, x=x, adjacency=adjacency, y=np.r_[y, blank])
    size = catalog.Size.of(x, adjacency)
    teacher = catalog.plain("sage" if settings.teacher == "auto" else settings.teacher, size)
    catalog.check_fits(teacher, size, session.device)
    schedule = replace(teacher.schedule, epochs=settings.epochs(teacher.schedule.epochs))
    everyone, logits = _with_values(whole), []
    for fold in range(folds.max() + 1):
        train, val = np.flatnonzero((folds >= 0) & (folds != fold)), np.flatnonzero(folds == fold)
        model = train_teacher(
            replace(teacher, schedule=schedule),
            replace(task, train=train, val=val),
            session,
            f"gnn {fold}",
        )[0]
        logits.append(infer(model, *everyone)[: whole.graph.num_nodes])
        logits[-1][visible.nodes] = infer(model, x, adjacency)[: len(y)]
    return np.stack(logits)
