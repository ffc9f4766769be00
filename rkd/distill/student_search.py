"""Training students, and choosing among them."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import Session, fit

from .context import Context
from .methods import METHODS, SoftLabels
from .model import Design
from .objective import Distillation, Rows
from .observed import Observed
from .recipes import Recipe, cheaper

_SCORED_NODES = 2000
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
        loss = best.history.best_score - cheap.history.best_score
        if loss + _noise(best, cheap, rows.scored, rows.answers) <= _SPEED_IS_WORTH:
            return cheap
    return best


def clearly_better(first: Trial, second: Trial) -> bool:
    """On the validation labels, by more than the noise."""
    task = first.objective.task
    labels = task.y[task.val]
    own, other = (task.measure(one.objective.logits(task.val), labels) for one in (first, second))
    return own > other and own - other > _noise(first, second, task.val, labels)


def _noise(first: Trial, second: Trial, nodes: Array, answers: Array) -> float:
    """The standard error of the difference between two students' scores, by the bootstrap."""
    logits = [trial.objective.logits(nodes) for trial in (first, second)]
    samples = np.random.default_rng(0).integers(len(nodes), size=(30, len(nodes)))
    measure = first.objective.task.measure
    return float(np.diff([[measure(one[s], answers[s]) for one in logits] for s in samples]).std())
