"""Which graphs the table recipe takes, and how large its models are for one."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import is_sparse
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.distill.tabular.objectives import Training
from rkd.student.head import Classes
from rkd.teachers.catalog import LARGE_NODES
from rkd.teachers.tabular.net import Shape
from rkd.training.settings import Settings

FOLDS = 5
MOST_ROWS = 200_000
"""A larger table is learned from a sample of its rows, which still hear all the others."""
_FEW_LABELLED = 0.2
"""Below this share of labelled nodes, GNNs that spread labels over many hops do better."""
_FEWEST_LABELS, _FEWEST_LABELS_FOR_WORDS = 200, 5000
_WIDE = 1000
"""So many sparse features are words or tokens, not columns."""
_MOST_CLASSES_WHEN_LARGE = 8
_FEWEST_TO_SWAP = 4
"""With fewer features, a large table has rows enough of every kind."""


def _few_labels(graph: Graph) -> bool:
    return len(graph.train) + len(graph.val) < _FEW_LABELLED * graph.num_nodes


def _wordy(graph: Graph) -> bool:
    kinds = {column.kind for column in graph.encoding.columns} if graph.encoding else set()
    return bool(kinds & {"text", "tokens"}) or (is_sparse(graph.x) and graph.x.shape[1] >= _WIDE)


def suits(graph: Graph, settings: Settings, given_teacher: bool) -> bool:
    """Whether this recipe should run, and not the one for classes on a plain graph."""
    needs = {
        f"a {graph.head.task} label": not isinstance(graph.head, Classes),
        "--link": bool(graph.links),
        "--time-column": graph.times is not None,
        "edge types, directions or weights": bool(graph.typed_edges),
    }
    excludes = {
        "teacher_logits": given_teacher,
        "--init": bool(settings.init),
        "--recipe paper": settings.recipe == "paper",
    }
    needed, excluded = ([name for name, true in one.items() if true] for one in (needs, excludes))
    if needed and excluded:
        raise RkdError(f"{excluded[0]} is for classes on a plain graph, so not for {needed[0]}.")
    if graph.times is not None and settings.teacher != "auto":
        raise RkdError(f"--teacher {settings.teacher} would hear later rows; with times, use auto.")
    if needed or excluded or settings.teacher != "auto":
        return bool(needed)
    if not graph.adjacency.nnz:
        return True
    if graph.num_nodes > LARGE_NODES and graph.head.width > _MOST_CLASSES_WHEN_LARGE:
        return False
    fewest = _FEWEST_LABELS_FOR_WORDS if _wordy(graph) else _FEWEST_LABELS
    return not _few_labels(graph) and len(graph.train) + len(graph.val) >= fewest


def gnn_teaches(graph: Graph, settings: Settings) -> bool:
    spreads = _few_labels(graph) and graph.adjacency.nnz > 0 and graph.times is None
    return settings.teacher != "auto" or spreads


@dataclass(frozen=True, kw_only=True)
class Plan:
    teacher: Training
    student: Training
    passes: int
    """Times that each row is a query, with other rows missing each time."""
    copies: int
    """Noisy copies of each batch, which teachers label for the student."""
    noise: float


def plan_for(graph: Graph, settings: Settings) -> Plan:
    """`size` runs from 0 at 3,000 rows to 1 at 60,000: more rows support more freedom."""
    size = float(np.interp(np.log(graph.num_nodes), np.log([3000, 60_000]), [0, 1]))

    def between(small: float, large: float) -> float:
        return small + size * (large - small)

    wide = is_sparse(graph.x) and graph.x.shape[1] >= _WIDE
    shape = Shape(
        hidden=64 if wide else 128,
        encoder_hidden=16 if wide else 32,
        dropout=between(0.2, 0.15),
        input_dropout=0.3 if wide else between(0.1, 0.05),
        bin_gain=between(0.3, 0.5),
    )
    student = replace(
        shape,
        hidden=settings.hidden or shape.hidden,
        layers=settings.layers or shape.layers,
        dropout=0.0,
        input_dropout=0.1 * wide,
    )
    copies = round(between(4, 1 if graph.x.shape[1] >= _FEWEST_TO_SWAP else 0))
    if gnn_teaches(graph, settings) and not settings.context:
        copies = 0  # their answers rest on the old neighbours, which a plain student cannot see
    return Plan(
        teacher=Training(
            shape=shape,
            steps=settings.epochs(300),
            learning_rate=between(0.005, 0.008),
            weight_decay=between(0.5, 0.1),
        ),
        student=Training(
            shape=student,
            steps=settings.epochs(round(between(800, 900 if wide else 1800))),
            learning_rate=0.008 if wide else between(0.008, 0.014),
            weight_decay=0.1,
        ),
        passes=min(settings.epochs(3), 2 if size == 1 and copies and graph.times is None else 3),
        copies=min(settings.epochs(copies), copies),
        noise=0.2,
    )
