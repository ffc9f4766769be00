"""A plan is data: where context comes from, who may teach, and what the student is like."""

from dataclasses import dataclass, replace
from typing import Literal

from rkd.base.arrays import is_sparse
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.training.settings import Settings

from .designs import WIDE, graph_students, memory_designs, paper_student, table_designs, table_size
from .methods.base import Heeding
from .mixture import Prior
from .model import Design
from .observed import Observed

_FEW_LABELLED = 0.2
"""Below this share of labelled nodes, GNNs that spread labels over many hops do better."""
_FEWEST_LABELS, _FEWEST_LABELS_FOR_WORDS = 200, 5000
_MOST_CLASSES_WHEN_LARGE = 8
_COPIES_OF_EVENTS = 3
_FEWEST_TO_SWAP = 4
"""With fewer features, a large table has rows enough of every kind."""
_LOOSE, _FIRM = Prior(bias_spread=0.25), Prior(spread=0.05, bias_spread=0.05)
"""A student of a calibrated mixture and many labels is nearly calibrated already."""
_COSTLY_STUDENT = 40_000
"""Multiplications a row. A table's student with fewer is not worth making cheaper."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The defaults are the published protocol's: one teacher, one student, nothing more."""

    most_rows: int | None = None
    bins: bool = False
    """Each number is also coded over quantile bins."""
    context: Literal["soft labels", "episodes", "memory"] | None = None
    """Teachers may hear episodes where the student does not."""
    listener: Design | None = None
    """What learns the node encoder, for episodes."""
    passes: int = 1
    noisy_copies: int = 0

    gnns: Literal["search", "one", "paper"] | None = None
    network: Design | None = None
    trees: bool = False
    calibrates_teachers: bool = False
    further_folds: int | None = None
    """Beside the first. With 0, one fold that holds out very little replaces the first.
    With None, the first is all."""
    refits: bool = False
    """The saved student learns the validation labels."""
    policy: Heeding = "always"
    refines: bool = False
    """Class probabilities are mixed with evidence from the graph before the student learns them."""

    students: list[Design]
    """The candidates."""
    plain_mlps: list[Design]
    search_share: float = 1.0
    """The share of their steps that the candidates are trained for."""
    holds_out: bool = False
    """Students are judged on rows that they do not train on, against the plain MLP too."""
    thins: bool = False
    """A student that does less arithmetic is tried in place of the finished one."""
    twin: bool = False
    """The validation labels are much of what is known, so the chosen student, whose teachers lack
    them, cannot stand for the saved one. Without a twin, the saved one goes on from it."""
    retrains: bool = False
    """The chosen design is trained on every row."""
    calibration: Prior = _LOOSE


def plan_for(observed: Observed, settings: Settings, given_teacher: bool = False) -> Plan:
    graph = observed.graph
    asks_for_gnn = settings.teacher != "auto" or bool(settings.init) or settings.recipe == "paper"
    if asks_for_gnn and graph.times is not None:
        raise RkdError(
            "A GNN would hear later rows, so --time-column cannot be used with --teacher, --init "
            "or --recipe paper."
        )
    plain_classes = graph.head.exclusive and not (
        graph.links or graph.typed_edges or graph.times is not None
    )
    if plain_classes and (asks_for_gnn or given_teacher or _suits_gnns(observed)):
        plan = _for_graph(observed, settings)
    else:
        spreads = _few_labels(graph) and graph.adjacency.nnz > 0 and graph.times is None
        plan = _for_table(observed, settings, asks_for_gnn or spreads, given_teacher)
    if graph.known_at is not None:
        plan = _with_memory(plan, settings, given_teacher)
    if settings.recipe == "paper":
        student = paper_student(observed, settings)
        return Plan(
            context=plan.context if settings.context else None,
            listener=plan.listener,
            passes=plan.passes,
            gnns="paper",
            students=[student],
            plain_mlps=[student],
        )
    plan = replace(plan, policy="if it pays")
    return replace(plan, further_folds=None) if given_teacher else plan


def _with_memory(table: Plan, settings: Settings, given_teacher: bool) -> Plan:
    """Linked rows in time. One replay is the only pass, and it needs no node encoder.

    Teachers gain nothing from exact windows, nor from a GNN over each row's latest neighbours.
    """
    assert table.network is not None
    network, students = memory_designs(table.network, table.students[0])
    copies = 0 if given_teacher else min(settings.epochs(_COPIES_OF_EVENTS), _COPIES_OF_EVENTS)
    plan = replace(table, network=network, students=students, search_share=0.4, further_folds=2)
    return replace(plan, context="memory", listener=None, passes=1, noisy_copies=copies)


def _few_labels(graph: Graph) -> bool:
    return len(graph.train) + len(graph.val) < _FEW_LABELLED * graph.num_nodes


def _suits_gnns(observed: Observed) -> bool:
    """Whether the labels are too few, or the classes too many, to learn stored vectors from."""
    graph = observed.graph
    if not graph.adjacency.nnz:
        return False
    if observed.size.large and graph.head.width > _MOST_CLASSES_WHEN_LARGE:
        return True
    kinds = {column.kind for column in graph.encoding.columns} if graph.encoding else set()
    wordy = kinds & {"text", "tokens"} or (is_sparse(graph.x) and graph.x.shape[1] >= WIDE)
    fewest = _FEWEST_LABELS_FOR_WORDS if wordy else _FEWEST_LABELS
    return _few_labels(graph) or len(graph.train) + len(graph.val) < fewest


def _for_graph(observed: Observed, settings: Settings) -> Plan:
    """Classes on a plain graph, which GNNs teach."""
    size, students = observed.size, graph_students(observed, settings, _few_labels(observed.graph))
    return Plan(
        context="soft labels" if settings.context else None,
        passes=2 if size.large else 4,
        gnns="search",
        calibrates_teachers=True,
        further_folds=0 if size.large else 4,
        refits=settings.refit,
        refines=True,
        students=students,
        plain_mlps=students,
        search_share=0.5 if size.sparse and not size.large else 1.0,
        holds_out=True,
        thins=True,
        twin=True,
        retrains=not size.large,
    )


def _for_table(observed: Observed, settings: Settings, gnn: bool, given_teacher: bool) -> Plan:
    """Many labels, or any other kind of label, relation or row."""
    graph = observed.graph
    listener, network, student = table_designs(graph, settings)
    size = table_size(graph)
    # With plenty of labels, teachers that hear neighbours have nothing more for a plain student.
    hears = observed.has_neighbors and (settings.context or (gnn and not given_teacher))
    passes = min(settings.epochs(3), 3) if hears else 1
    copies = round(12 - size * (10 if graph.x.shape[1] >= _FEWEST_TO_SWAP else 12))
    if given_teacher or (gnn and not settings.context):
        copies = 0  # those answers are for a node with its neighbours, whatever its columns
    plain = replace(
        network, hidden=student.hidden, layers=student.layers, batch_size=student.batch_size
    )
    inputs = 0 if is_sparse(graph.x) else graph.x.shape[1]
    multiplications = student.hidden * (inputs + student.hidden * (student.layers - 2))
    return Plan(
        most_rows=settings.most_rows,
        bins=True,
        context="episodes" if hears else None,
        listener=listener,
        passes=passes,
        noisy_copies=min(settings.epochs(copies), copies),
        gnns="one" if gnn else None,
        network=network,
        trees=True,
        calibrates_teachers=True,
        further_folds=4,
        refits=settings.refit,
        students=[student],
        plain_mlps=[plain.shortened(0.6)],
        search_share=0.5,
        holds_out=True,
        thins=multiplications > _COSTLY_STUDENT,
        retrains=True,
        calibration=_FIRM,
    )
