"""Training students, and choosing among them."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.distill.context.soft_labels import Context
from rkd.student.measures import Measure
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session, fit

from .methods import METHODS, SoftLabels
from .model import Design
from .objective import Distillation, Rows
from .observed import Observed
from .recipes import Recipe, cheaper

_SCORED_NODES, _RESAMPLES = 2000, 30
_SPEED_IS_WORTH = 0.003
"""The most that a cheaper student may lose, with a standard error added to what was measured."""


@dataclass(frozen=True)
class Trial:
    """A trained student."""

    objective: Distillation
    history: State


@dataclass(frozen=True)
class Trainer:
    """What the students that learn one set of soft labels share."""

    observed: Observed
    method: str
    labels: SoftLabels
    context: Context | None
    session: Session

    def train(self, design: Design, rows: Rows, name: str) -> Trial:
        session = self.session
        width = design.hidden if design.layers > 1 else self.labels.head.width
        with session.seeded("method"):
            method = METHODS[self.method](self.labels, width, design.schedule.epochs)
        with session.seeded("student"):
            objective = Distillation(
                design, self.observed.task, method, rows, self.context, session.device
            )
        return Trial(objective, fit(objective, design.schedule, session, name))

    def best(self, designs: list[Design], rows: Rows, name: str) -> Trial:
        trials = (self.train(one, rows, f"{name} {n + 1}") for n, one in enumerate(designs))
        return max(trials, key=lambda trial: trial.history.best_score)


def scored_rows(observed: Observed, recipe: Recipe, soft: Array, session: Session) -> Rows:
    """Scored nodes are kept out of training, so that the choice is for unseen nodes.

    Few validation nodes are joined by unlabelled ones, with the teacher's answer for a label.
    """
    task, nodes = observed.task, np.arange(observed.size.nodes)
    if not recipe.holds_out:
        return Rows(nodes, task.val, task.y[task.val])
    unlabelled = np.random.default_rng(session.seed_of("scored")).permutation(nodes[task.y < 0])
    wanted = min(_SCORED_NODES - len(task.val), len(unlabelled) // 8)
    joined = observed.measure == "accuracy" and not observed.size.large
    extra = unlabelled[: max(0, wanted) * joined]
    scored = np.r_[task.val, extra]
    answers = np.r_[task.y[task.val], soft[extra].argmax(axis=1)]
    return Rows(np.setdiff1d(nodes, scored), scored, answers)


def choose_student(trainer: Trainer, recipe: Recipe, rows: Rows) -> Trial:
    best, observed = (
        trainer.best([recipe.for_search(one) for one in recipe.students], rows, "student"),
        trainer.observed,
    )
    if not recipe.speeds_up or len(rows.scored) < _SCORED_NODES:
        return best
    for design in cheaper(best.objective.design, observed.size, observed.task.x.shape[1]):
        cheap = trainer.train(design, rows, "pruned student" if design.pruned else "sparse student")
        usual, own = (one.objective.logits(rows.scored) for one in (best, cheap))
        if loses_little(observed.task.measure, usual, own, rows.answers):
            return cheap
    return best


def loses_little(measure: Measure, usual: Array, cheap: Array, answers: Array) -> bool:
    """Whether the logits `cheap` score nearly as well, on enough nodes to tell."""
    lead, error = _lead(measure, usual, cheap, answers)
    return lead + error <= _SPEED_IS_WORTH


def clearly_better(first: Trial, second: Trial) -> bool:
    """On the validation labels, by more than the noise."""
    task = first.objective.task
    own, other = (one.objective.logits(task.val) for one in (first, second))
    lead, error = _lead(task.measure, own, other, task.y[task.val])
    return lead > error


def _lead(measure: Measure, first: Array, second: Array, answers: Array) -> tuple[float, float]:
    """The difference between two students' scores, and its standard error by the bootstrap."""
    samples = np.random.default_rng(0).integers(len(answers), size=(_RESAMPLES, len(answers)))
    leads = [measure(first[s], answers[s]) - measure(second[s], answers[s]) for s in samples]
    return measure(first, answers) - measure(second, answers), float(np.std(leads))
