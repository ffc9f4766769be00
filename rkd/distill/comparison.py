"""All that a report needs beside the student: the answers of its teachers and its rivals."""

from dataclasses import asdict
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.student import saved_format
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session
from rkd.training import saved_encoders
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from .baselines import arriving_tests, by_node, plain_mlp_answers, tree_answers
from .examples import Examples
from .pipeline import Fitted
from .teachers.ensemble import Ensemble
from .teachers.gnn import GnnModel
from .teachers.search import Teachers


def compared(fitted: Fitted, graph: Graph, settings: Settings, session: Session) -> Trained:
    """`graph` has the test labels, which a memory hears as they become known. Nothing is scored."""
    taught, student = fitted.taught, fitted.student
    examples, final = taught.examples, taught.teachers.final
    with session.stage("training baselines", 0.1, trainings=3):
        tested = arriving_tests(taught, taught.source, graph)
        teacher = teacher_answers(taught.teachers, tested)
        baselines = {"mlp": plain_mlp_answers(fitted, tested, session)}
        baselines |= tree_answers(taught, tested, graph, settings, session)
    kept = np.zeros(examples.graph.num_nodes, bool)
    kept[examples.nodes] = student.saved.objective.method.kept()
    names = [member.teacher.name for member in final.members]
    shares = np.bincount([names.index(name) for name in names], final.mixture.weights)
    return Trained(
        network=student.network,
        method=student.method,
        val=examples.nodes[examples.val],
        val_logits=student.val_logits,
        teacher=teacher,
        teacher_name=final.name,
        saved_teacher=_saved_teacher(final, teacher.nodes),
        baselines=baselines,
        refitted=taught.plan.refits,
        kept=kept,
        details={
            "teacher": {
                "models": len(final.members) * len(final.folds),
                "weights": {name: round(shares[names.index(name)], 3) for name in names},
                "curves": _curves(taught.teachers.first.members[0].models[0].history),
            },
            "student": {
                "design": asdict(student.saved.model.design),
                "curves": _curves(student.chosen.history),
            },
        },
    )


def teacher_answers(teachers: Teachers, tested: Examples) -> Answers:
    """For the test nodes, and for every example by the folds that did not learn its label."""
    first, final = teachers.first, teachers.final
    logits = by_node(tested, final.answer(tested))
    others = np.flatnonzero(np.isnan(logits[final.examples.nodes, 0]))
    for batch in final.examples.batches(others):
        logits[batch.nodes] = final.mixture(final.honest_logits(batch.rows))
    return Answers(logits, first.mixture(np.stack([one.held_out for one in first.members])))


def _curves(history: State | None) -> dict[str, Any] | None:
    return {"loss": history.losses, "validation": history.scores} if history else None


def _saved_teacher(ensemble: Ensemble, logits: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """The logits, and each GNN with its part in the mixture."""
    tensors, members = {"logits": logits}, list[dict[str, Any]]()
    for member, share in zip(ensemble.members, ensemble.mixture.weights, strict=True):
        for model in member.models:
            if isinstance(model, GnnModel):
                description, weights = saved_encoders.described(model.encoder, f"{len(members)}.")
                temperature = 1 / float(member.calibration.weights[0])
                part = {"temperature": temperature, "weight": float(share) / len(member.models)}
                members.append(description | part)
                tensors |= weights | saved_format.scaling_tensors(model.data.scaling)
    return {"classes": ensemble.examples.head.names, "members": members}, tensors
