"""Choosing teachers on the validation labels, and cross-fitting them over all labels."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array, softmax
from rkd.data.splits import and_copies, leaders, rank_in_class
from rkd.student.measures import fit_temperature, log_loss
from rkd.teachers.catalog import Size, check_fits
from rkd.teachers.checkpoint import State
from rkd.teachers.encoder import Encoder
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.supervised import GnnDesign, Task
from rkd.teachers.training import train_teacher

from .ensemble import Ensemble, Fold, Member
from .observed import Observed
from .recipes import Recipe

_SEARCH_SECONDS, _ENSEMBLE_SECONDS, _QUICK_SECONDS = 40.0, 50.0, 2.0
_MOST_CHOSEN, _FOLDS = 3, 4
_MOST_HELD_BACK = 5000
_Splits = list[tuple[Array, Array]]
"""For each fold, the labelled nodes that it learns and those that it holds out."""


@dataclass(frozen=True)
class _Fitted:
    teacher: GnnDesign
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
    task, size, copies = observed.task, observed.size, observed.graph.copies
    candidates = _affordable(recipe.teachers, size, _SEARCH_SECONDS)
    for teacher in candidates:
        check_fits(teacher, size, session.device)
    with session.stage("choosing teachers", share=0.25, trainings=len(candidates)):
        ranked = _ranked(candidates, task, session)
        chosen = _chosen(ranked, task)
        first = _first_ensemble(chosen, observed, recipe, session)
    final, name = first, " + ".join(dict.fromkeys(one.teacher.title for one in chosen))
    if recipe.refits:
        with session.stage("refitting teachers", share=0.35, trainings=_FOLDS * len(chosen)):
            if size.large:
                final = _continued(chosen[0], task, copies, session)
                final = replace(final, spare_folds=first.spare_folds)
            else:
                final, name = _refitted(chosen, ranked, task, copies, session)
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


def _affordable(teachers: list[GnnDesign], size: Size, seconds: float) -> list[GnnDesign]:
    """The first ones that fit the time, at least one; a pretrained one is extra."""
    spent = np.cumsum([0 if t.pretrained else size.seconds(t) for t in teachers])
    return teachers[: max(1, int((spent <= seconds).sum()))]


def _fit(teacher: GnnDesign, task: Task, session: Session, name: str) -> _Fitted:
    if teacher.schedule.patience is None and not teacher.consistency and len(task.val):
        teacher = replace(teacher, schedule=replace(teacher.schedule, score_every=10))
    model, history = train_teacher(teacher, task, session, f"{name} {teacher.architecture.kind}")
    return _Fitted(teacher, model, infer(model, task.x, task.adjacency, together=True), history)


def _ranked(candidates: list[GnnDesign], task: Task, session: Session) -> list[_Fitted]:
    """Each of them trained, the best first."""
    fitted = [_fit(t, task, session, f"teacher {n + 1}") for n, t in enumerate(candidates)]
    return sorted(fitted, key=lambda one: -_merit(one, task))


def _merit(one: _Fitted, task: Task) -> float:
    """On few validation nodes, the log loss steadies the score."""
    logits, labels = one.logits[task.val], task.y[task.val]
    loss = log_loss(logits / fit_temperature(logits, labels), labels)
    return task.measure(logits, labels) - loss / 2


def _chosen(ranked: list[_Fitted], task: Task) -> list[_Fitted]:
    """The best few, less any that is clearly worse. A pretrained one was asked for, and stays."""
    least = _merit(ranked[0], task) - 1 / np.sqrt(len(task.val))
    return [
        one
        for place, one in enumerate(ranked)
        if one.teacher.pretrained or (place < _MOST_CHOSEN and _merit(one, task) >= least)
    ]


def _first_ensemble(
    chosen: list[_Fitted], observed: Observed, recipe: Recipe, session: Session
) -> Ensemble:
    task, size, members = observed.task, observed.size, list(chosen)
    quick = all(not t.teacher.sampler and size.seconds(t.teacher) < _QUICK_SECONDS for t in chosen)
    if recipe.calibrates_teachers and quick and not recipe.refits:
        # Without folds, another seed of each steadies the ensemble.
        members += [_fit(t.teacher, task, session, f"twin {n + 1}") for n, t in enumerate(chosen)]
    split = [(task.train, task.val)]
    first = _combine([[one] for one in members], split, task, recipe.calibrates_teachers)
    if not recipe.context or 2 * len(task.train) <= size.nodes:
        return first  # the unlabelled nodes are enough to teach the use of context
    splits = _splits(task, observed.graph.copies, session.seed_of("context"))
    spare = _combine([_cross_fit(chosen[0], task, splits, session, "context")], splits, task)
    return replace(first, spare_folds=spare.folds)


def _splits(task: Task, copies: Array | None, seed: int) -> _Splits:
    """Folds of `task.train`, with equal shares of each class. Copies share one."""
    labelled = task.train
    folds = min(2 if Size.of(task.x, task.adjacency).large else _FOLDS, len(labelled))
    rank = rank_in_class(task.y, labelled, seed)[0]
    fold_of = np.lexsort((rank, task.y[labelled])).argsort() % folds
    fold_of = fold_of[leaders(labelled, copies)]
    return [(labelled[fold_of != fold], labelled[fold_of == fold]) for fold in np.unique(fold_of)]


def _cross_fit(
    one: _Fitted, task: Task, splits: _Splits, session: Session, name: str
) -> list[_Fitted]:
    """Train it again for each split, for the epochs that it needed."""
    schedule = replace(one.teacher.schedule, epochs=one.history.best_epoch + 1, patience=None)
    teacher = replace(one.teacher, schedule=schedule)
    tasks = [replace(task, train=train, val=train[:0]) for train, _ in splits]
    return [_fit(teacher, part, session, f"{name}.{n + 1}") for n, part in enumerate(tasks)]


def _refitted(
    chosen: list[_Fitted], ranked: list[_Fitted], task: Task, copies: Array | None, session: Session
) -> tuple[Ensemble, str]:
    """The chosen teachers cross-fitted over all labels, and their name.

    A consistency loss can collapse onto a few classes once the labels' shares change. Such a
    teacher is left out, and if none remains, the best without that loss stands in.
    """
    both, size = task.refitted(), Size.of(task.x, task.adjacency)
    splits = _splits(both, copies, session.seed_of("refit"))
    count = len(_affordable([t.teacher for t in chosen], size, _ENSEMBLE_SECONDS / len(splits)))
    steady = next((one for one in ranked if not one.teacher.consistency), None)

    def collapsed(one: _Fitted, row: list[_Fitted]) -> bool:
        before = task.measure(one.logits[task.val], task.y[task.val])
        fall = before - task.measure(*_held_out(row, splits, task))
        return bool(steady and one.teacher.consistency and fall > 1 / np.sqrt(len(task.val)))

    rows = [
        row
        for n, one in enumerate(chosen[:count])
        if not collapsed(one, row := _cross_fit(one, both, splits, session, f"refit {n + 1}"))
    ]
    if steady and not rows:
        rows = [_cross_fit(steady, both, splits, session, "refit")]
    name = " + ".join(dict.fromkeys(row[0].teacher.title for row in rows))
    return _combine(rows, splits, both), name


def _continued(one: _Fitted, task: Task, copies: Array | None, session: Session) -> Ensemble:
    """Where folds cost too much: train on with the validation labels, but for a few to judge by."""
    held = np.sort(np.random.default_rng(0).permutation(task.val)[::5][:_MOST_HELD_BACK])
    task = replace(
        task.refitted(), train=np.setdiff1d(task.refitted().train, and_copies(held, copies))
    )
    schedule = one.teacher.schedule
    schedule = replace(
        schedule,
        epochs=-(-schedule.epochs // 3),
        learning_rate=schedule.learning_rate / 2,
        patience=None,
        anneal=True,
    )
    teacher = replace(one.teacher, schedule=schedule, pretrained=one.model)
    fitted = _fit(teacher, task, session, "refit")
    return _combine([[fitted]], [(task.train, held)], task)


def _held_out(row: list[_Fitted], splits: _Splits, task: Task) -> tuple[Array, Array]:
    """One teacher's logits on the nodes that each split held out, and their labels."""
    logits = [one.logits[held] for one, (_, held) in zip(row, splits, strict=True)]
    return np.concatenate(logits), np.concatenate([task.y[held] for _, held in splits])


def _combine(
    fitted: list[list[_Fitted]], splits: _Splits, task: Task, calibrate: bool = True
) -> Ensemble:
    """From `fitted[teacher][split]`, with each teacher calibrated on the held-out nodes."""
    rows = [
        (row, fit_temperature(*_held_out(row, splits, task)) if calibrate else 1.0)
        for row in fitted
    ]
    folds = [
        Fold([softmax(row[fold].logits / t) for row, t in rows], train, held)
        for fold, (train, held) in enumerate(splits)
    ]
    weight = 1 / (len(fitted) * len(splits))
    return Ensemble(
        task.train, folds, [Member(one.model, t, weight) for row, t in rows for one in row]
    )
