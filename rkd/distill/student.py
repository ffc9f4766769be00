"""From lessons to a calibrated network: choose a design, train it, and calibrate it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rkd.base.arrays import Array
from rkd.student.network import Network
from rkd.teachers.loop import Session

from .calibration import calibration_of, context_gain
from .designs import plain_mlp
from .examples import Examples
from .model import Design, Mlp
from .objective import Course, Judge, Trial
from .observed import Observed
from .plan import Plan
from .thinning import thinned

_SCORED_ROWS = 2000
_JUDGED_SHARE = 0.25
"""Of its labels, what a twin that has no teacher can spare."""


@dataclass(frozen=True)
class Finished:
    """`network` is the trial `saved`, calibrated. `val_logits` are those of the trial `chosen`."""

    method: str
    network: Network
    val_logits: Array
    chosen: Trial
    saved: Trial


def choose_student(
    course: Course, observed: Observed, plan: Plan, session: Session, start: Mlp | None = None
) -> Trial:
    """The best design, trained without the rows that judge it. `course` has no validation label."""
    examples = course.examples
    judge = _judge(examples, observed, course.lessons.mixed if plan.refines else None, session)
    rows = np.arange(len(examples))
    rows = np.setdiff1d(rows, examples.and_copies(judge.rows)) if plan.holds_out else rows

    def train(design: Design, name: str) -> Trial:
        return course.train(design, rows, session, name, judge, start)

    designs = [one.shortened(plan.search_share) for one in plan.students]
    return _best([train(design, f"student {n + 1}") for n, design in enumerate(designs)])


def choose_plain_mlp(examples: Examples, observed: Observed, plan: Plan, session: Session) -> Trial:
    """The baseline: the student's shape, the training labels, and neither teacher nor context."""
    course = Course.of_labels(examples.alone, examples.train)
    designs = [plain_mlp(design, len(examples.train)) for design in plan.plain_mlps]
    judge = _judge(examples, observed, None, session)
    return _best(
        [
            course.train(design, examples.train, session, f"plain MLP {n + 1}", judge)
            for n, design in enumerate(designs)
        ]
    )


def finish(chosen: Trial, course: Course, plan: Plan, session: Session) -> Finished:
    """Train the chosen design on the final `course`, and calibrate it.

    The saved student learns every row, so a twin that lacks some labelled ones calibrates it.
    """
    examples, lessons = course.examples, course.lessons
    taught, design = len(lessons.held_out) > 0, chosen.model.design
    rows = np.arange(len(examples)) if taught else lessons.train
    if taught:
        design = replace(design, steps_per_epoch=plan.students[0].steps_per_epoch)
    saved = twin = chosen
    judged = examples.val
    if plan.twin and (plan.refits or design != chosen.model.design):
        spare = max(len(judged), len(rows) // 8) if taught else int(_JUDGED_SHARE * len(rows)) + 1
        judged = np.random.default_rng(0).permutation(lessons.held_out if taught else rows)[:spare]
        judged = np.sort(judged)
        saved = twin = course.train(
            design, np.setdiff1d(rows, examples.and_copies(judged)), session, "twin"
        )
    # With teachers, a twin lacks little. Without, it lacks a share of all that there is to learn.
    if plan.retrains if taught else plan.refits:
        start = None if plan.twin or not taught else chosen.model
        saved = course.train(design, rows, session, "final student", start=start)
    if plan.context == "soft labels" and plan.holds_out and examples.context:
        gain = context_gain(twin, judged)
        for trial in (chosen, twin, saved):
            trial.model.context_gain = gain
    calibration = calibration_of(twin, judged, plan, taught and plan.refits and twin is not chosen)
    own = calibration if twin is chosen else calibration_of(chosen, examples.val, plan)
    if plan.thins and taught:
        chosen, saved = thinned(chosen, saved, plan, session)
    val_logits = own(chosen.logits(examples.val)[np.newaxis])
    return Finished(course.method, saved.model.network(calibration), val_logits, chosen, saved)


def clearly_better(first: Trial, second: Trial) -> bool:
    """On the rows that judged `first`, by more than the noise."""
    assert first.objective.judge is not None
    lead, error = first.objective.judge.lead(first, second)
    return lead > error


def _best(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.history.best_score)


def _judge(examples: Examples, observed: Observed, soft: Array | None, session: Session) -> Judge:
    """Few validation nodes are joined by unlabelled ones, with the `soft` answer for a label."""
    head, rows, y = examples.head, examples.val, examples.y[examples.val]
    # A ranking would not show that answers drift in time, or that weights have moved them.
    if examples.times is not None or examples.weighted:
        return Judge.by_loss(examples, rows)
    if soft is not None and observed.measure == "accuracy" and not observed.size.large:
        unlabelled = np.random.default_rng(session.seed_of("scored")).permutation(
            examples.unlabelled
        )
        extra = unlabelled[: max(0, min(_SCORED_ROWS - len(rows), len(unlabelled) // 8))]
        rows, y = np.r_[rows, extra], np.r_[y, head.decide(soft[extra])]
    return Judge(rows, y, partial(head.score, observed.measure))
