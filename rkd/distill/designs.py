"""The shapes of MLPs, and how long they train, for the data at hand."""

from dataclasses import replace

import numpy as np

from rkd.base.arrays import is_sparse
from rkd.data.graph import Graph
from rkd.teachers import catalog
from rkd.teachers.loop import Schedule
from rkd.training.settings import Settings

from .model import Design
from .observed import Observed

WIDE = 1000
"""So many sparse features are words or tokens, not columns."""
FEW_FEATURES, _MANY_FEATURES = 64, 10_000
ACTIVE_UNITS = 0.04
"""The share of a thin student's hidden units that are active for a row."""
_PASSES_OVER_WIDE_ROWS = 45
"""A wide student soon knows each row by its rare words, and learns nothing more."""
_MANY_LABELS, _HEAVY_DROPOUT = 10_000, 0.4
_STEPS_ON_LONG_ROWS = 500
_ARXIV_STEPS = 3000
_DECAY_A_PASS, _STRONGEST_DECAY = 60, 2.0
"""Dense rows are soon learned by heart, so their weights forget within a few passes."""
_TABLE_EPOCHS, _WHITENED_FROM = 10, 20_000
_STUDENT_DECAY, _STUDENT_BATCH = 0.05, 640
"""Soft labels are steadier than labels, so a student needs less of both than its teachers."""
_OWN_DROPOUT = 0.3
_CONTEXT_DROPOUT_OF_NODES = 0.35
"""Callers often have no neighbour of a node, while a row always has its linked values."""


def table_size(graph: Graph) -> float:
    """From 0 at 3,000 rows to 1 at 60,000: more rows support more freedom."""
    return float(np.interp(np.log(graph.num_nodes), np.log([3000, 60_000]), [0, 1]))


def table_designs(graph: Graph, settings: Settings) -> tuple[Design, Design, Design]:
    """For the node encoder's training, the network teacher and the student."""
    size, wide = table_size(graph), is_sparse(graph.x) and graph.x.shape[1] >= WIDE

    def between(small: float, large: float) -> float:
        return small + size * (large - small)

    def steps(count: float) -> int:
        return -(-settings.epochs(round(count)) // _TABLE_EPOCHS)

    schedule = Schedule(
        _TABLE_EPOCHS, between(0.005, 0.008), between(0.5, 0.1), 3, anneal=True, decoupled=True
    )
    teacher = Design(
        hidden=64 if wide else 128,
        layers=3,
        residual=True,
        schedule=schedule,
        batch_size=int(np.clip(graph.num_nodes // 12, 128, 1024)),
        steps_per_epoch=steps(between(250, 500)),
        dropout=between(0.2, 0.15),
        input_dropout=0.3 if wide else between(0.1, 0.05),
        bin_gain=between(0.3, 0.5),
        heard_as="whitened" if graph.num_nodes >= _WHITENED_FROM else "given",
        label_weight=1.0,
    )
    listener = replace(teacher, batch_size=2048, steps_per_epoch=steps(300))
    rate = 0.008 if wide else between(0.008, 0.014)
    student = replace(
        teacher,
        hidden=settings.hidden or teacher.hidden,
        layers=settings.layers or teacher.layers,
        schedule=replace(schedule, learning_rate=rate, weight_decay=_STUDENT_DECAY, patience=None),
        batch_size=teacher.batch_size if wide else min(teacher.batch_size, _STUDENT_BATCH),
        steps_per_epoch=steps(between(700, 800 if wide else 1300)),
        dropout=0.0,
        input_dropout=0.1 * wide,
        heard_as="whitened" if settings.context else teacher.heard_as,
        label_weight=0.0,
    )
    return listener, teacher, student


def memory_designs(teacher: Design, student: Design) -> tuple[Design, list[Design]]:
    """The table's, for rows that recall. Labels drift, so they are held back more."""
    decayed = replace(student.schedule, weight_decay=teacher.schedule.weight_decay)
    student = replace(student, schedule=decayed, context_dropout=0.0)
    schedule = replace(teacher.schedule, weight_decay=1.0)
    teacher = replace(
        teacher, schedule=schedule, dropout=0.3, heard_as="damped", context_dropout=0.0
    )
    return teacher, [replace(student, heard_as="damped"), replace(student, heard_as="whitened")]


def graph_students(observed: Observed, settings: Settings, few_labels: bool) -> list[Design]:
    """The candidates for classes on a plain graph."""
    size = observed.size
    shape = Design(
        hidden=settings.hidden or _width(observed),
        layers=settings.layers or (3 if size.large or not size.sparse else 2),
        temperature=0.5 if observed.measure == "accuracy" else 1.0,
        label_weight=0.7,
        context_dropout=_CONTEXT_DROPOUT_OF_NODES,
    )
    if settings.context and not few_labels:
        # It would learn its many labels by heart from the features, and then need no neighbour.
        shape = replace(shape, own_dropout=_OWN_DROPOUT, temperature=1.0)
    base = _in_batches(shape, settings, observed, epochs=20)
    if size.sparse:
        light = replace(base, dropout=0.2, input_dropout=0.15)
        heavy = replace(base, dropout=_HEAVY_DROPOUT, input_dropout=_HEAVY_DROPOUT)
        return [light] if size.large else [light, heavy]
    if size.large:
        # With rows enough to learn them from, units that are seldom active can generalise better.
        return [base, replace(base, active=ACTIVE_UNITS)] if base.layers > 2 else [base]
    slow_decay = replace(base.schedule, weight_decay=base.schedule.weight_decay / 10)
    return [base, replace(base, schedule=slow_decay)]


def paper_student(observed: Observed, settings: Settings) -> Design:
    """RKD-MLP's: two layers of 128, or three of 256 on a large graph."""
    size = observed.size
    layers, hidden = (3, 256) if size.large else (2, 128)
    shape = Design(
        hidden=settings.hidden or hidden,
        layers=settings.layers or layers,
        context_dropout=_CONTEXT_DROPOUT_OF_NODES,
        keeps_labelled=False,
    )
    if size.large:
        return _in_batches(shape, settings, observed, epochs=100)
    schedule = Schedule(settings.epochs(300), learning_rate=0.01, weight_decay=2e-4, patience=50)
    return replace(shape, schedule=schedule, batch_size=size.nodes, input_dropout=0.5 * size.sparse)


def _in_batches(shape: Design, settings: Settings, observed: Observed, epochs: int) -> Design:
    size = observed.size
    steps, batch = (600, 512) if size.nodes < catalog.SMALL_NODES else (1000, 1024)
    if size.large:
        steps = max(steps, round(_ARXIV_STEPS * (size.nodes / catalog.ARXIV_NODES) ** 0.5))
    elif observed.graph.x.shape[1] > _MANY_FEATURES:
        steps = min(steps, max(200, _PASSES_OVER_WIDE_ROWS * size.nodes // batch))
    elif size.long_rows:
        steps = _STEPS_ON_LONG_ROWS
    dense_decay = min(_STRONGEST_DECAY, _DECAY_A_PASS * batch / size.nodes)
    schedule = Schedule(
        settings.epochs(epochs),
        learning_rate=0.01 if size.sparse else 0.005,
        weight_decay=0.3 if size.sparse else dense_decay,
        patience=None,
        anneal=True,
        decoupled=True,
    )
    return replace(
        shape, schedule=schedule, batch_size=batch, steps_per_epoch=steps // epochs, dropout=0.1
    )


def _width(observed: Observed) -> int:
    """With very many features, the first layer is nearly all of the time and of the file."""
    features, classes = observed.graph.x.shape[1], observed.graph.head.width
    if features > _MANY_FEATURES:
        return min(256, max(64, 16 * -(-classes // 4)))
    return 128 if features < FEW_FEATURES and not observed.size.large else 256


def plain_mlp(design: Design, labelled: int) -> Design:
    """The same shape on labels alone. Few labels need few steps, and a penalty on the weights."""
    batches = -(-labelled // design.batch_size)
    passes = 5 if labelled < _MANY_LABELS else 2  # in each epoch
    steps = min(design.steps_per_epoch, passes * batches, max(100, batches))
    schedule = design.schedule
    if design.input_dropout >= _HEAVY_DROPOUT and schedule.decoupled:
        schedule = replace(schedule, weight_decay=0.5 / labelled, decoupled=False)
    return replace(
        design,
        schedule=schedule,
        own_dropout=0.0,
        label_weight=1.0,
        keeps_labelled=True,
        steps_per_epoch=steps,
    )
