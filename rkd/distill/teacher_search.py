"""Choosing teachers on the validation labels, and cross-fitting them over all labels."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array, softmax
from rkd.data.splits import rank_in_class
from rkd.student.measures import fit_temperature, log_loss
from rkd.teachers.catalog import Size, check_fits
from rkd.teachers.checkpoint import State
from rkd.teachers.encoder import Encoder
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.supervised import Task, Teacher
from rkd.teachers.training import train_teacher

from .ensemble import Ensemble, Fold, Member
from .observed import Observed
from .recipes import Recipe

_SEARCH_SECONDS, _ENSEMBLE_SECONDS = 40.0, 50.0
_MOST_CHOSEN, _FOLDS = 3, 4


@dataclass(frozen=True)
class _Fitted:
    teacher: Teacher
    model: Encoder
    logits: Array
    history: State


@dataclass(frozen=True)
class Teachers:
    """`first` learned the training labels alone, and `final` is what the saved student learns."""

    first: Ensemble
    final: Ensemble
    name: str
    history: State | None = None


def train_teachers(observed: Observed, recipe: Recipe, session: Session) -> Teachers:
    task, size = observed.task, observed.size
    chosen = _choose(recipe.teachers, observed, session)
    fitted = chosen
    if recipe.calibrates_teachers and all(
        not one.teacher.sampler and size.seconds(one.teacher) < 2 for one in chosen
    ):  # another seed of each steadies the ensemble
        fitted = chosen + [
            _fit(one.teacher, task, session, f"twin {n + 1}") for n, one in enumerate(chosen)
        ]
    split = [(task.train, task.val)]
    first = _combine([[one] for one in fitted], split, task, recipe.calibrates_teachers)
    if recipe.context and 2 * len(task.train) > size.nodes:
        # With fewer labels, the unlabelled nodes teach the use of context.
        spare = _cross_fit(chosen[:1], task, recipe, session, "context")
        first = replace(first, spare_folds=spare.folds)
    final = _cross_fit(chosen, task.refitted(), recipe, session, "refit") if recipe.refits else first
    name = " + ".join(dict.fromkeys(one.teacher.title for one in chosen))
    return Teachers(first, final, name, chosen[0].history)


def given_teacher(logits: Array, observed: Observed, recipe: Recipe) -> Teachers:
    """The user's own, which learned the training labels."""
    task = observed.task
    temperature = 1.0
    if recipe.calibrates_teachers:
        temperature = fit_temperature(logits[task.val], task.y[task.val])
    fold = Fold([softmax(logits / np.float32(temperature))], task.train, task.val)
    first = Ensemble(task.train, [fold])
    final = replace(first, train=task.refitted().train) if recipe.refits else first
    return Teachers(first, final, "given logits")


def _affordable(teachers: list[Teacher], size: Size, seconds: float) -> list[Teacher]:
    """The first ones that fit the time, at least one; a pretrained one is extra."""
    spent = np.cumsum([0 if t.pretrained else size.seconds(t) for t in teachers])
    return teachers[: max(1, int((spent <= seconds).sum()))]


def _fit(teacher: Teacher, task: Task, session: Session, name: str) -> _Fitted:
    if teacher.schedule.patience is None and not teacher.consistency and len(task.val):
        teacher = replace(teacher, schedule=replace(teacher.schedule, score_every=10))
    model, history = train_teacher(teacher, task, session, f"{name} {teacher.architecture.kind}")
    return _Fitted(teacher, model, infer(model, task.x, task.adjacency), history)


def _choose(candidates: list[Teacher], observed: Observed, session: Session) -> list[_Fitted]:
    """The best few by validation score and log loss, less any that is clearly worse."""
    task = observed.task
    candidates = _affordable(candidates, observed.size, _SEARCH_SECONDS)
    for teacher in candidates:
        check_fits(teacher, observed.size, session.device)
    fitted = [_fit(t, task, session, f"teacher {n + 1}") for n, t in enumerate(candidates)]
    labels = task.y[task.val]

    def merit(one: _Fitted) -> float:
        logits = one.logits[task.val]
        loss = log_loss(logits / fit_temperature(logits, labels), labels)
        return task.measure(logits, labels) - loss / 2

    merits = np.array([merit(one) for one in fitted])
    close = merits >= merits.max() - 1 / np.sqrt(len(labels))
    best = [n for n in np.argsort(-merits, kind="stable") if close[n]][:_MOST_CHOSEN]
    asked_for = [n for n, one in enumerate(fitted) if one.teacher.pretrained and n not in best]
    return [fitted[n] for n in best + asked_for]


def _cross_fit(
    chosen: list[_Fitted], task: Task, recipe: Recipe, session: Session, name: str
) -> Ensemble:
    """Train each chosen teacher once per fold of `task.train`, for the epochs that it needed."""
    size, labelled = Size.of(task.x, task.adjacency), task.train
    folds = min(2 if size.large else _FOLDS, len(labelled))
    rank = rank_in_class(task.y, labelled, session.seed_of(name))[0]
    fold_of = np.lexsort((rank, task.y[labelled])).argsort() % folds
    splits = [(labelled[fold_of != fold], labelled[fold_of == fold]) for fold in range(folds)]
    teachers = [
        replace(
            one.teacher,
            schedule=replace(one.teacher.schedule, epochs=one.history.best_epoch + 1, patience=None),
        )
        for one in chosen
    ]
    tasks = [replace(task, train=train, val=train[:0]) for train, _ in splits]
    fitted = [
        [_fit(teacher, one, session, f"{name} {n + 1}.{fold + 1}") for fold, one in enumerate(tasks)]
        for n, teacher in enumerate(_affordable(teachers, size, _ENSEMBLE_SECONDS / folds))
    ]
    return _combine(fitted, splits, task, recipe.calibrates_teachers)


def _combine(
    fitted: list[list[_Fitted]], splits: list[tuple[Array, Array]], task: Task, calibrate: bool
) -> Ensemble:
    """From `fitted[teacher][split]`, with each teacher calibrated on the held-out nodes."""
    labels = np.concatenate([task.y[held] for _, held in splits])

    def temperature(row: list[_Fitted]) -> float:
        logits = [one.logits[held] for one, (_, held) in zip(row, splits, strict=True)]
        return fit_temperature(np.concatenate(logits), labels) if calibrate else 1.0

    rows = [(row, temperature(row)) for row in fitted]
    folds = [
        Fold([softmax(row[fold].logits / t) for row, t in rows], train, held)
        for fold, (train, held) in enumerate(splits)
    ]
    weight = 1 / (len(fitted) * len(splits))
    return Ensemble(task.train, folds, [Member(one.model, t, weight) for row, t in rows for one in row])
