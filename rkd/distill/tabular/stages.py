"""The table recipe's stages, in order."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from itertools import chain

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.distill.entities import Entities
from rkd.distill.methods import METHODS, SoftLabels
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session, fit
from rkd.teachers.tabular.net import TableNet
from rkd.teachers.tabular.trees import Trees
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from . import teachers as taught
from .baselines import tree_answers, tree_baselines
from .batches import Batch, Table
from .episodes import arrivals, before_tests
from .gnn_teacher import gnn_logits
from .objectives import TURNS, Learning, Lesson, logits_of, new_net
from .plan import FOLDS, MOST_ROWS, Plan, gnn_teaches, plan_for
from .student import Distilling, Labelled, network_of
from .time_features import misleading
from .tree_inputs import affordable_rounds
from .visible import Visible

_CHECK_SHARE, _BASELINE_SHARE = 0.3, 0.6
"""Of the student's steps and of the teachers'."""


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
class Teaching:
    """`held_out` is the mixture's logits by row, from the fold that did not learn the row."""

    mixture: taught.Mixture
    labelled: list[Labelled]
    soft: SoftLabels
    held_out: Array


def train(graph: Graph, settings: Settings, session: Session) -> Trained:
    with session.stage("reading neighbourhoods", 0.06):
        material = _material(graph, settings, session)
    with session.stage("training teachers", 0.48):
        teachers = _teachers(material, settings, session)
    with session.stage("asking the teachers", 0.12):
        teaching = _teaching(material, teachers, session)
    with session.stage("training baselines", 0.06):
        check_mlp, mlp = _plain_mlps(material, session)
    with session.stage("training the student", 0.2):
        check = _check_student(material, teachers, teaching, session)
        student, history, kept = _student(material, check, teaching, settings, session)
    if settings.method == "mlp":
        check, student = check_mlp, mlp
    with session.stage("measuring", 0.05):
        teacher, baselines, val_logits = _answers(
            material, teachers, teaching.mixture, check, (check_mlp, mlp), session
        )
        baselines |= tree_baselines(graph, settings, session, but=baselines)
    visible, rows = material.visible, teaching.soft.held_out
    stored = visible.graph.without(np.flatnonzero(~before_tests(graph)[visible.nodes]))[0]
    everyone_kept = np.zeros(graph.num_nodes, bool)
    everyone_kept[visible.nodes] = kept
    shares = dict(
        zip(teachers.names, teaching.mixture.weights.astype(float).round(3).tolist(), strict=True)
    )
    return Trained(
        network=network_of(material.table, student, Entities(stored, material.table.code)),
        method=settings.method,
        val_logits=val_logits,
        # Without context a student is less sure than its teachers, and needs another threshold.
        held_out=visible.nodes[rows] if material.context else graph.val,
        held_out_logits=teaching.held_out[rows] if material.context else val_logits,
        teacher=teacher,
        teacher_name=" + ".join(name for name, share in shares.items() if share) or "a constant",
        saved_teacher=(
            {"classes": getattr(graph.head, "names", []), "members": []},
            {"logits": teacher.nodes},
        ),
        baselines=baselines,
        refitted=settings.refit,
        kept=everyone_kept,
        details={
            "teacher": {
                "models": len(shares) * (int(material.folds.max()) + 1),
                "weights": shares,
                "curves": {"loss": teachers.history.losses, "validation": teachers.history.scores},
            },
            "student": {
                "selected_by": "validation_loss",
                "design": asdict(material.plan.student),
                "curves": {"loss": history.losses, "validation": []},
            },
        },
    )


def _material(graph: Graph, settings: Settings, session: Session) -> Material:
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


def _teachers(material: Material, settings: Settings, session: Session) -> Teachers:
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


def _teaching(material: Material, teachers: Teachers, session: Session) -> Teaching:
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
    return Teaching(mixture, labelled, soft, mixture(each))


def _plain_mlps(material: Material, session: Session) -> list[TableNet]:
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


def _check_student(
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


def _student(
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


def _answers(
    material: Material,
    teachers: Teachers,
    mixture: taught.Mixture,
    check: TableNet,
    mlps: Iterable[TableNet],
    session: Session,
) -> tuple[Answers, dict[str, Answers], Array]:
    """The teachers' and the baselines' answers, and the student's for the validation rows."""
    whole, (check_mlp, mlp) = material.whole, mlps
    graph, rng = whole.graph, np.random.default_rng(session.seed_of("arrivals"))
    names = "teacher", "trees", "mlp", "student"
    final, early = (
        {n: np.zeros((graph.num_nodes, graph.head.width), np.float32) for n in names}
        for _ in range(2)
    )
    for episode in arrivals(
        whole.entities, np.arange(graph.num_nodes), material.visible.nodes, rng
    ):
        rows = episode.queries
        batch = whole.batch(episode, rng)
        logits = teachers.logits(batch, rows)
        for name, by_fold in (
            ("teacher", mixture(logits)),
            ("trees", logits[int(bool(teachers.trees))]),
        ):
            final[name][rows], early[name][rows] = by_fold.mean(axis=0), by_fold[0]
        final["mlp"][rows], early["mlp"][rows] = (
            logits_of(n, batch.alone)[0] for n in (mlp, check_mlp)
        )
        early["student"][rows] = logits_of(check, material.for_student(batch))[0]
    answers = {name: Answers(final[name], early[name][graph.val]) for name in names}
    baselines = {"mlp": answers["mlp"]}
    if teachers.trees:
        trees, example = answers["trees"], material.passes[0][-1].for_trees
        fair = material.context or not material.visible.has_context
        name = "trees" if fair else "trees_with_context"
        baselines[name] = tree_answers(trees.nodes, trees.val, teachers.trees[0], example)
    return answers["teacher"], baselines, answers["student"].val
