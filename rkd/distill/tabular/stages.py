"""The table recipe's stages, in order."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.distill.baselines import tree_answers, tree_baselines
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import arrivals, before_tests
from rkd.teachers.loop import Session
from rkd.teachers.tabular.net import TableNet
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from . import teachers as taught
from .ensemble import Teachers, ask_teachers, train_teachers
from .folding import network_of
from .material import Material, material_of
from .objectives import logits_of
from .student import train_check_student, train_plain_mlps, train_student


def train(graph: Graph, settings: Settings, session: Session) -> Trained:
    with session.stage("reading neighbourhoods", 0.06):
        material = material_of(graph, settings, session)
    with session.stage("training teachers", 0.48):
        teachers = train_teachers(material, settings, session)
    with session.stage("asking the teachers", 0.12):
        teaching = ask_teachers(material, teachers, session)
    with session.stage("training baselines", 0.06):
        check_mlp, mlp = train_plain_mlps(material, session)
    with session.stage("training the student", 0.2):
        check = train_check_student(material, teachers, teaching, session)
        student, history, kept = train_student(material, check, teaching, settings, session)
    if settings.method == "mlp":
        check, student = check_mlp, mlp
    with session.stage("measuring", 0.05):
        teacher, baselines, val_logits = _answers(
            material, teachers, teaching.mixture, check, (check_mlp, mlp), session
        )
        baselines |= tree_baselines(graph, settings, session, but=baselines)
    visible = material.visible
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
        held_out=graph.val,
        held_out_logits=val_logits,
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
        baselines[name] = tree_answers(trees.nodes, trees.val, teachers.trees, example)
    return answers["teacher"], baselines, answers["student"].val
