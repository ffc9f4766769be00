"""Refusing data that is too wide to train on in the memory that is free."""

from rkd.base.arrays import is_sparse
from rkd.base.room import check_memory
from rkd.data.graph import Graph
from rkd.runtime.example_rows import FEWEST_ROWS

from .plan import Plan

_BYTES_A_STUDENT_WEIGHT, _BYTES_A_TEACHER_WEIGHT = 64, 40
"""For each weight of a first layer, as measured. A run keeps a teacher for each fold and several
students, and has an optimiser's state and float64 copies of one at a time."""
_GNN_UNITS = 64
_BYTES_AN_EXAMPLE_CELL = 160
"""A run's example rows are made as Python's own numbers, and saved as JSON."""


def check_width(graph: Graph, plan: Plan) -> None:
    rows, features = graph.x.shape
    student = max(one.hidden if one.layers > 1 else graph.head.width for one in plan.students)
    teacher = plan.network.hidden if plan.network else _GNN_UNITS
    weights = features * (_BYTES_A_STUDENT_WEIGHT * student + _BYTES_A_TEACHER_WEIGHT * teacher)
    cells = min(rows, FEWEST_ROWS) * (graph.x.nnz / rows if is_sparse(graph.x) else features)
    needed = weights + _BYTES_AN_EXAMPLE_CELL * cells
    check_memory(needed, f"Training {student} units on the {features:,} features of {graph.name}")
