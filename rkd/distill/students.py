"""From soft labels to a calibrated network: choose a design, train it, and calibrate it."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.distill.context.soft_labels import Context
from rkd.student.measures import fit_temperature, log_loss
from rkd.student.network import Network
from rkd.student.operations import Features, Input
from rkd.teachers.loop import Session

from .calibration import Calibration, calibrate
from .class_shares import class_weights
from .ensemble import Ensemble
from .methods import SoftLabels
from .objective import Rows
from .observed import Observed
from .recipes import Recipe, plain_mlp
from .refinement import refine
from .student_search import Trainer, Trial, choose_student, scored_rows
from .teacher_search import Teachers

_CONTEXT_GAINS = 1.0, 1.25, 1.5, 2.0, 3.0
_TEACHERS_WORTH = 200
"""A twin is calibrated on its labels and on the teachers' answers, which count as this many."""
_MOST_SOFT = 0.25
"""The teachers' largest share in that. With more, a student of few labels is far too modest."""


@dataclass(frozen=True)
class Finished:
    """`network` is the trial `final`, calibrated. `chosen` won the search and gave `val_logits`."""

    method: str
    network: Network
    val_logits: Array
    chosen: Trial
    final: Trial


@dataclass(frozen=True)
class Taught:
    """An ensemble, and the soft labels that a student gets from it."""

    ensemble: Ensemble
    labels: SoftLabels


def soft_labels(observed: Observed, recipe: Recipe, teachers: Teachers) -> tuple[Taught, Taught]:
    """Those of the first teachers and of the final ones."""

    def taught(ensemble: Ensemble) -> Taught:
        graph, mixed = observed.graph, ensemble.probabilities
        others = ensemble.each_teacher()
        if recipe.refines:
            mixed = refine(ensemble, observed.task)
        elif len(others) == 1:
            others = ()
        labels = SoftLabels(graph.head, graph.y, ensemble.train, ensemble.held_out, mixed, others)
        return Taught(ensemble, labels)

    first = taught(teachers.first)
    return first, first if teachers.final is teachers.first else taught(teachers.final)


def train_student(
    observed: Observed, recipe: Recipe, first: Taught, final: Taught, session: Session
) -> Finished:
    """The saved student learns every node, so a twin that lacks labelled ones calibrates it."""
    task, nodes = observed.task, np.arange(observed.size.nodes)

    def trainer(taught: Taught) -> Trainer:
        context = Context(taught.ensemble, task, taught.labels.mixed) if recipe.context else None
        return Trainer(observed, recipe.method, taught.labels, context, session)

    rows = scored_rows(observed, recipe, first.labels.mixed, session)
    with session.stage("choosing a student", share=0.15, trainings=len(recipe.students)):
        saved = twin = chosen = choose_student(trainer(first), recipe, rows)
    design, judged = recipe.at_full_length(chosen.objective.design), task.val
    needs_twin = recipe.refits or design != chosen.objective.design
    if trainings := needs_twin + recipe.retrains:
        with session.stage("training the student", share=0.2, trainings=trainings):
            last = trainer(final)
            if needs_twin:
                judged = _judged(observed, final.ensemble)
                saved = twin = last.train(
                    design, Rows.unscored(np.setdiff1d(nodes, judged)), "twin"
                )
            if recipe.retrains:
                saved = last.train(design, Rows.unscored(nodes), "final student")
    unlabelled = final.labels.mixed[task.y < 0]
    if recipe.context and recipe.holds_out:
        gain = _context_gain(twin, judged)
        for trial in (chosen, twin, saved):
            trial.objective.model.context_gain = gain
    return Finished(
        recipe.method,
        network_of(observed, saved, _twin_calibration(twin, judged, unlabelled, recipe)),
        _calibration(chosen, task.val, unlabelled)(chosen.objective.logits(task.val)),
        chosen,
        saved,
    )


def train_mlp(observed: Observed, recipe: Recipe, session: Session) -> Finished:
    """The baseline: the same shape and labels, and no teacher."""
    task = observed.task
    labels = SoftLabels.without_teacher(observed.graph.head, task.y, task.train)
    trainer = Trainer(observed, "mlp", labels, None, session)
    designs = [plain_mlp(design, len(task.train)) for design in recipe.students]
    rows = Rows(task.train, task.val, task.y[task.val])
    with session.stage("training a plain MLP", share=0.05, trainings=len(designs) + 2):
        saved = twin = chosen = trainer.best(designs, rows, "plain MLP")
        judged, design = task.val, chosen.objective.design
        if recipe.refits:
            known = task.refitted().train
            trainer = replace(trainer, labels=replace(labels, train=known))
            if not observed.size.large:  # with that many labels, the first one stands in
                judged = np.random.default_rng(0).permutation(known)[::4]
                twin = trainer.train(design, Rows.unscored(np.setdiff1d(known, judged)), "twin")
            saved = trainer.train(design, Rows.unscored(known), "final MLP")
    as_labelled = labels.mixed[:0]
    return Finished(
        "mlp",
        network_of(observed, saved, _calibration(twin, judged, as_labelled)),
        _calibration(chosen, task.val, as_labelled)(chosen.objective.logits(task.val)),
        chosen,
        saved,
    )


def _judged(observed: Observed, ensemble: Ensemble) -> Array:
    """The labelled nodes that a twin leaves out: as many as it can spare."""
    most = max(len(observed.task.val), observed.size.nodes // 8)
    return np.sort(np.random.default_rng(0).permutation(ensemble.held_out)[:most])


def _context_gain(trial: Trial, judged: Array) -> float:
    """The factor on the context's weights that is best for nodes that the student did not learn.

    It knows its own rows by heart, so in training it trusts features more than it should.
    """
    y = trial.objective.task.y[judged]

    def loss(gain: float) -> float:
        trial.objective.model.context_gain = gain
        logits = trial.objective.logits(judged)
        return log_loss(logits / fit_temperature(logits, y), y)

    return min(_CONTEXT_GAINS, key=loss)


def _calibration(trial: Trial, judged: Array, unlabelled: Array) -> Calibration:
    """Fitted on the nodes `judged`, for nodes with the class shares of `unlabelled` soft labels."""
    y = trial.objective.task.y[judged]
    return calibrate(trial.objective.logits(judged), y, class_weights(unlabelled, y))


def _twin_calibration(twin: Trial, judged: Array, unlabelled: Array, recipe: Recipe) -> Calibration:
    """Refitted teachers passed some of each judged label on to the twin, which flatters it.

    The fewer the labels, the more each was worth, and the more of its place goes to the teachers'
    held-out answer for that node, which errs on the modest side.
    """
    labels, y = twin.objective.method.labels, twin.objective.task.y[judged]
    soft = _TEACHERS_WORTH / (_TEACHERS_WORTH + len(labels.train))
    soft = recipe.refits * min(soft, _MOST_SOFT)
    targets = soft * labels.mixed[judged] + (1 - soft) * labels.head.targets(y)
    return calibrate(twin.objective.logits(judged), targets, class_weights(unlabelled, y))


def network_of(observed: Observed, trial: Trial, calibration: Calibration) -> Network:
    graph, objective = observed.graph, trial.objective
    inputs: list[Input] = [Features(graph.x.shape[1], observed.scaling)]
    if objective.context:
        inputs.append(objective.context.pool(graph.keys))
    return Network((*inputs, *objective.model.folded(calibration)), graph.head, graph.encoding)
