"""What a user would ship instead of the student: a plain MLP, or boosted trees.

Each answers only the validation and test nodes, and learns from no test label.
"""

from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student.memory import Memory
from rkd.student.operations import Pool
from rkd.teachers.inference import CHUNK_ROWS
from rkd.teachers.loop import Session
from rkd.training.saved_trees import EXAMPLE_ROWS, SavedTrees, TreeAnswers
from rkd.training.settings import Settings
from rkd.training.trained import Answers

from .context import Passes
from .context.memory import Replay
from .context.neighborhoods import Neighborhoods
from .context.table_windows import of_other_tables
from .context.windows import Windows
from .examples import Examples
from .folds import first_fold
from .objective import Course
from .pipeline import Fitted, Taught
from .student import choose_plain_mlp, finish
from .teachers.trees import TreesModel, TreesTeacher

_MOST_TREE_ROWS = 200_000
_FOLLOWED_NUMBERS = 3


def arriving_tests(
    taught: Taught, around: Neighborhoods | Replay | None, labelled: Graph | None = None
) -> Examples:
    """The test nodes as they arrive, hearing the neighbourhoods that training had.

    With a memory they hear every earlier row of `labelled`, and its labels as those become known.
    """
    observed = taught.observed
    nodes = np.sort(observed.whole.test)
    tested = Examples.of(observed.whole, nodes, taught.examples.inputs, observed.whole.x[nodes])
    if around is None:
        return tested
    if isinstance(around, Replay):
        return around.heard_by(tested, labelled or observed.whole, nodes)
    return _arriving(taught, around, tested)


def _arriving(taught: Taught, around: Neighborhoods, tested: Examples) -> Examples:
    context = taught.examples.context
    arriving = around.of_arrivals(taught.observed, tested.nodes, taught.plan.refits)
    pool = context.operation if context else None
    return arriving.heard_by(tested, pool if isinstance(pool, Pool) else None)


def by_node(tested: Examples, logits: Array) -> Array:
    """`[all nodes, width]`, and NaN for the others."""
    everyone = np.full((tested.graph.num_nodes, tested.head.width), np.nan, np.float32)
    everyone[tested.nodes] = logits
    return everyone


def plain_mlp_answers(fitted: Fitted, tested: Examples, session: Session) -> Answers:
    taught, mlp = fitted.taught, fitted.student
    examples, plan = taught.examples, taught.plan
    if mlp.method != "mlp":
        chosen = fitted.plain_mlp or choose_plain_mlp(examples, taught.observed, plan, session)
        mlp = finish(chosen, Course.of_labels(examples.alone, taught.known), plan, session)
    answer, x = Student(mlp.network).logits_with, tested.graph.x
    parts = np.array_split(tested.nodes, 1 + len(tested) // CHUNK_ROWS)
    logits = np.concatenate([answer(x[nodes], None) for nodes in parts])
    return Answers(by_node(tested, logits), mlp.val_logits)


def tree_answers(
    taught: Taught, tested: Examples, labelled: Graph, settings: Settings, session: Session
) -> dict[str, Answers]:
    """`trees` read what the student does, and for a plain one `trees_with_context` hear more.

    Against a memory, they read the windows of `labelled`, or if it is large, the memory.
    Any that are too slow are left out.
    """
    if isinstance(taught.source, Replay) and not labelled.large:
        return _on_windows(taught, tested, labelled, taught.source.recall.memory, settings, session)
    observed, examples = taught.observed, taught.examples
    kinds = {"trees": (examples.alone, tested.alone)}
    if observed.has_neighbors:
        if taught.source is None:
            examples, tested = _hearing(taught, tested, session)
        kinds["trees" if settings.context else "trees_with_context"] = examples, tested
    fitted = {
        name: (_first_trees(taught, learned, settings, session), later)
        for name, (learned, later) in kinds.items()
    }
    return {
        name: _answers(trees, later, taught.plan.refits)
        for name, (trees, later) in fitted.items()
        if trees
    }


def _on_windows(
    taught: Taught,
    tested: Examples,
    labelled: Graph,
    memory: Memory,
    settings: Settings,
    session: Session,
) -> dict[str, Answers]:
    """They get the rounds that the columns alone would, so that they are the rival at its best."""
    observed, examples = taught.observed, taught.examples
    if not (teacher := TreesTeacher.affordable(examples.alone, settings)):
        return {}
    windows = Windows.fitted(observed.graph, memory.numbers[:_FOLLOWED_NUMBERS])

    def hearing(some: Examples, graph: Graph, nodes: Array) -> Examples:
        features = np.hstack([windows.of(graph, nodes), *of_other_tables(memory, graph, nodes)])
        return replace(some.alone, statistics=Passes(1, lambda _: features))

    examples = hearing(examples, observed.graph, observed.places(examples.nodes))
    first = replace(teacher, examples=examples).fit([first_fold(examples)], session)[0]
    return {"trees": _answers(first, hearing(tested, labelled, tested.nodes), taught.plan.refits)}


def _hearing(taught: Taught, tested: Examples, session: Session) -> tuple[Examples, Examples]:
    """Labelled examples and test nodes with statistics, for a plan that made none."""
    examples, observed = taught.examples, taught.observed
    train = np.random.default_rng(0).permutation(examples.train)[:_MOST_TREE_ROWS]
    nodes = examples.nodes[np.union1d(train, examples.val)]
    labelled = Examples.of(observed.whole, nodes, examples.inputs, observed.whole.x[nodes])
    around = Neighborhoods.of(observed, labelled, taught.plan.refits, 1, session.seed_of("trees"))
    return around.heard_by(labelled, None), _arriving(taught, around, tested)


def _first_trees(
    taught: Taught, examples: Examples, settings: Settings, session: Session
) -> TreesModel | None:
    """Fitted on the training labels. Those that taught are used again, if they read the same."""
    for member in taught.teachers.first.members:
        model = member.models[0]
        if (
            isinstance(model, TreesModel)
            and model.teacher.examples.statistics is examples.statistics
        ):
            return model
    teacher = TreesTeacher.affordable(examples, settings)
    return teacher.fit([first_fold(examples)], session)[0] if teacher else None


def _answers(first: TreesModel, tested: Examples, refits: bool) -> TreeAnswers:
    """One model gives the test figures, and is kept to be timed."""
    teacher, examples = first.teacher, first.teacher.examples
    final = teacher.on_all_labels(first) if refits else first
    rows = teacher.read(examples.batch(examples.train[:EXAMPLE_ROWS]))
    logits = np.concatenate(list(map(final.logits, tested.batches())))
    val_logits = np.concatenate(list(map(first.logits, examples.batches(examples.val))))
    return TreeAnswers(by_node(tested, logits), val_logits, SavedTrees(final.trees.boosters, rows))
