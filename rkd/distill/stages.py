"""Distilling GNNs into a student for classes: the stages, in order."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.data.splits import hidden_fifth
from rkd.runtime.student import Student
from rkd.student import saved_format
from rkd.student.measures import fit_temperature
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features, Input, Pool
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session
from rkd.training import saved_encoders
from rkd.training.pretraining import fresh_encoder, saved_encoder
from rkd.training.settings import Settings
from rkd.training.trained import Answers, Trained

from .context import Context
from .ensemble import Ensemble, as_logits
from .methods import SoftLabels
from .objective import Rows
from .observed import Observed, observe
from .recipes import Recipe, plain_mlp, recipe_for
from .refinement import refine
from .student_search import Trainer, Trial, choose_student, clearly_better, scored_rows
from .teacher_search import Teachers, given_teacher, train_teachers


@dataclass(frozen=True)
class Finished:
    """A student's network, the trial that chose its design, and the one that it came from."""

    method: str
    network: Network
    val_logits: Array
    chosen: Trial
    final: Trial


def hidden_nodes(graph: Graph, settings: Settings) -> Array:
    fold = settings.hidden_fold
    return graph.test[:0] if fold is None else hidden_fifth(graph.test, fold)


def train(
    graph: Graph, settings: Settings, session: Session, teacher_logits: Array | None = None
) -> Trained:
    saved = saved_encoder(graph, settings)
    observed = observe(graph, hidden_nodes(graph, settings), saved)
    task = observed.task
    encoder = saved.encoder if saved else fresh_encoder(task.x, task.adjacency, settings, session)
    recipe = recipe_for(settings, observed, encoder)
    if teacher_logits is None:
        teachers = train_teachers(observed, recipe, session)
    else:
        teachers = given_teacher(teacher_logits, observed, recipe)
    mlp = train_mlp(observed, recipe, session)
    student = mlp if recipe.method == "mlp" else train_student(observed, recipe, teachers, session)
    if recipe.holds_out and not recipe.context and clearly_better(mlp.chosen, student.chosen):
        student = mlp
    kept = np.zeros(graph.num_nodes, bool)
    kept[observed.nodes] = student.final.objective.method.kept()
    design = asdict(student.chosen.objective.design)
    return Trained(
        network=student.network,
        method=settings.method if student is not mlp else "mlp",
        val_logits=student.val_logits,
        held_out=graph.val,
        held_out_logits=student.val_logits,
        teacher=(teacher := teacher_answers(graph, observed, teachers)),
        teacher_name=teachers.name,
        saved_teacher=_saved_teacher(teachers.final, teacher.nodes, observed),
        baselines={"mlp": Answers(Student(mlp.network, {}).logits_with(graph.x, None), mlp.val_logits)},
        refitted=recipe.refits,
        kept=kept,
        details={
            "teacher": {"models": len(teachers.final.members), "curves": _curves(teachers.history)},
            "student": {"design": design, "curves": _curves(student.chosen.history)},
        },
    )


def train_mlp(observed: Observed, recipe: Recipe, session: Session) -> Finished:
    """The baseline: the same shape and labels, and no teacher."""
    task, head = observed.task, observed.graph.head

    def trainer(train: Array) -> Trainer:
        labels = SoftLabels.without_teacher(head, task.y, train)
        return Trainer(observed, "mlp", labels, None, session)

    designs = [plain_mlp(design, len(task.train)) for design in recipe.students]
    rows = Rows(task.train, task.val, task.y[task.val])
    final = chosen = trainer(task.train).best(designs, rows, "plain MLP")
    if recipe.refits:
        known = task.refitted().train
        final = trainer(known).train(chosen.objective.design, Rows.unscored(known), "final mlp")
    return _finished("mlp", observed, chosen, final)


def train_student(
    observed: Observed, recipe: Recipe, teachers: Teachers, session: Session
) -> Finished:
    task, head = observed.task, observed.graph.head

    def trainer(ensemble: Ensemble) -> Trainer:
        labels = SoftLabels(head, task.y, ensemble.train, ensemble.held_out, ensemble.probabilities)
        if recipe.refines:
            with session.seeded("method"):
                labels = replace(labels, mixed=refine(ensemble, task, labels))
        context = Context(ensemble, task, labels.mixed) if recipe.context else None
        return Trainer(observed, recipe.method, labels, context, session)

    first = trainer(teachers.first)
    rows = scored_rows(observed, recipe, teachers.first.probabilities, session)
    final = chosen = choose_student(first, recipe, rows)
    if recipe.retrains:
        last = trainer(teachers.final) if recipe.refits else first
        everything = Rows.unscored(np.arange(observed.size.nodes))
        name = "rkd" if recipe.refines else recipe.method
        final = last.train(chosen.objective.design, everything, f"final {name}")
    return _finished(recipe.method, observed, chosen, final)


def _finished(method: str, observed: Observed, chosen: Trial, final: Trial) -> Finished:
    graph, objective = observed.graph, final.objective
    val_logits = chosen.objective.logits(graph.val)
    temperature = fit_temperature(val_logits, graph.y[graph.val])
    inputs: list[Input] = [Features(graph.x.shape[1], observed.scaling)]
    if objective.context:
        inputs.append(Pool(NodeStore.of(graph.keys, objective.context.vectors)))
    network = Network((*inputs, *objective.model.folded(temperature)), graph.head, graph.encoding)
    return Finished(method, network, val_logits / temperature, chosen, final)


def teacher_answers(graph: Graph, observed: Observed, teachers: Teachers) -> Answers:
    """Hidden nodes are answered with the whole graph, as a served GNN would answer them."""
    probabilities = teachers.final.probabilities
    if len(observed.nodes) < graph.num_nodes:
        probabilities = teachers.final.answer(graph, observed.scaling)
        probabilities[observed.nodes] = teachers.final.probabilities
    val = teachers.first.probabilities[observed.task.val]
    return Answers(as_logits(probabilities), as_logits(val))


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
