"""Distilling GNNs into a student for classes: the stages, in order."""

from dataclasses import asdict
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student import saved_format
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session
from rkd.training import saved_encoders
from rkd.training.pretraining import saved_encoder
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from .ensemble import Ensemble, as_logits
from .observed import Observed, observe, starting_encoder
from .recipes import recipe_for
from .student_search import clearly_better
from .students import Finished, soft_labels, train_mlp, train_student
from .teacher_search import Teachers, given_teacher, train_teachers


def train(
    graph: Graph, settings: Settings, session: Session, teacher_logits: Array | None = None
) -> Trained:
    saved = saved_encoder(graph, settings)
    observed = observe(graph, saved)
    encoder = saved.encoder if saved else starting_encoder(observed, settings, session)
    recipe = recipe_for(settings, observed, encoder)
    if teacher_logits is None:
        teachers = train_teachers(observed, recipe, session)
    else:
        teachers = given_teacher(teacher_logits, observed, recipe)
    student = mlp = train_mlp(observed, recipe, session)
    if recipe.method != "mlp":
        first, final = soft_labels(observed, recipe, teachers)
        student = train_student(observed, recipe, first, final, session)
    if recipe.holds_out and not recipe.context and clearly_better(mlp.chosen, student.chosen):
        student = mlp
    return _trained(graph, observed, teachers, student, mlp, recipe.refits)


def teacher_answers(graph: Graph, observed: Observed, teachers: Teachers) -> Answers:
    """Hidden nodes are answered with the whole graph, as a served GNN would answer them."""
    probabilities = teachers.final.probabilities
    if len(graph.hidden):
        probabilities = teachers.final.answer(graph, observed.scaling)
        probabilities[observed.nodes] = teachers.final.probabilities
    val = teachers.first.probabilities[observed.task.val]
    return Answers(as_logits(probabilities), as_logits(val))


def _trained(
    graph: Graph,
    observed: Observed,
    teachers: Teachers,
    student: Finished,
    mlp: Finished,
    refitted: bool,
) -> Trained:
    teacher, kept = teacher_answers(graph, observed, teachers), np.zeros(graph.num_nodes, bool)
    kept[observed.nodes] = student.final.objective.method.kept()
    design = asdict(student.final.objective.design)
    return Trained(
        network=student.network,
        method=student.method,
        val_logits=student.val_logits,
        held_out=graph.val,
        held_out_logits=student.val_logits,
        teacher=teacher,
        teacher_name=teachers.name,
        saved_teacher=_saved_teacher(teachers.final, teacher.nodes, observed),
        baselines={"mlp": Answers(Student(mlp.network).logits_with(graph.x, None), mlp.val_logits)},
        refitted=refitted,
        kept=kept,
        details={
            "teacher": {"models": len(teachers.final.members), "curves": _curves(teachers.history)},
            "student": {"design": design, "curves": _curves(student.chosen.history)},
        },
    )


def _curves(history: State | None) -> dict[str, Any] | None:
    return {"loss": history.losses, "validation": history.scores} if history else None


def _saved_teacher(
    ensemble: Ensemble, logits: Array, observed: Observed
) -> tuple[dict[str, Any], dict[str, Array]]:
    tensors, members = {"logits": logits} | saved_format.scaling_tensors(observed.scaling), []
    for number, member in enumerate(ensemble.members):
        description, weights = saved_encoders.described(member.model, f"{number}.")
        members.append(description | {"temperature": member.temperature, "weight": member.weight})
        tensors |= weights
    return {"classes": vars(observed.graph.head)["names"], "members": members}, tensors
