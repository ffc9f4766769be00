"""Choosing teachers on validation labels, and cross-fitting them over all labels."""

from dataclasses import dataclass, replace
from functools import cached_property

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

from .lesson import Lesson, Member, View

_SEARCH_SECONDS, _ENSEMBLE_SECONDS = 40.0, 50.0
_MOST_CHOSEN, _FOLDS = 3, 4


@dataclass(frozen=True)
class _Trained:
    teacher: Teacher
    model: Encoder
    logits: Array
    history: State


class Teaching:
    """`searched` uses training labels alone; `refitted` also the validation labels."""

    def __init__(
        self, task: Task, teachers: list[Teacher], session: Session, calibrate: bool
    ) -> None:
        self.task, self.session, self.calibrate = task, session, calibrate
        self.size = Size.of(task.x, task.adjacency)
        self.teachers = self._affordable(teachers, _SEARCH_SECONDS)
        for teacher in self.teachers:
            check_fits(teacher, self.size, session.device)

    def _affordable(self, teachers: list[Teacher], seconds: float) -> list[Teacher]:
        """The first ones that fit the time, at least one; a pretrained one is extra."""
        spent = np.cumsum([0 if t.pretrained else self.size.seconds(t) for t in teachers])
        return teachers[: max(1, int((spent <= seconds).sum()))]

    def _train(self, teacher: Teacher, task: Task, name: str) -> _Trained:
        if teacher.schedule.patience is None and not teacher.consistency and len(task.val):
            teacher = replace(teacher, schedule=replace(teacher.schedule, score_every=10))
        model, history = train_teacher(
            teacher, task, self.session, f"{name} {teacher.architecture.kind}"
        )
        return _Trained(teacher, model, infer(model, task.x, task.adjacency), history)

    @cached_property
    def chosen(self) -> list[_Trained]:
        """The best few by validation score and log loss, less any that is clearly worse."""
        task = self.task
        trained = [self._train(t, task, f"teacher {n + 1}") for n, t in enumerate(self.teachers)]
        labels = task.y[task.val]

        def merit(one: _Trained) -> float:
            logits = one.logits[task.val]
            loss = log_loss(logits / fit_temperature(logits, labels), labels)
            return task.measure(logits, labels) - loss / 2

        merits = np.array([merit(one) for one in trained])
        close = merits >= merits.max() - 1 / np.sqrt(len(labels))
        best = [trained[n] for n in np.argsort(-merits, kind="stable") if close[n]][:_MOST_CHOSEN]
        asked_for = [
            one for one in trained if one.teacher.pretrained and not any(one is b for b in best)
        ]
        return best + asked_for

    @property
    def _cheap(self) -> bool:
        return all(
            not one.teacher.sampler and self.size.seconds(one.teacher) < 2 for one in self.chosen
        )

    @cached_property
    def searched(self) -> Lesson:
        task, trained = self.task, self.chosen
        if self.calibrate and self._cheap:  # another seed of each steadies the ensemble
            trained = trained + [
                self._train(one.teacher, task, f"twin {n + 1}") for n, one in enumerate(trained)
            ]
        views, members = self._combine([[one] for one in trained], [(task.train, task.val)])
        return Lesson(task, views, members)

    @cached_property
    def refitted(self) -> Lesson:
        task = self.task.refitted()
        return Lesson(task, *self._cross_fit(task.train, len(self.chosen), "refit"))

    @cached_property
    def spare_views(self) -> list[View]:
        """Needed only when most nodes are labelled: otherwise the rest teach the use of context."""
        if 2 * len(self.task.train) <= self.size.nodes:
            return []
        return self._cross_fit(self.task.train, 1, "context")[0]

    def _cross_fit(self, labelled: Array, most: int, name: str) -> tuple[list[View], list[Member]]:
        """Train each chosen teacher once per fold, for the epochs that the search found."""
        y, folds = self.task.y, min(2 if self.size.large else _FOLDS, len(labelled))
        rank = rank_in_class(y, labelled, self.session.seed_of(name))[0]
        fold_of = np.lexsort((rank, y[labelled])).argsort() % folds
        splits = [(labelled[fold_of != fold], labelled[fold_of == fold]) for fold in range(folds)]
        teachers = [
            replace(
                one.teacher,
                schedule=replace(
                    one.teacher.schedule, epochs=one.history.best_epoch + 1, patience=None
                ),
            )
            for one in self.chosen[:most]
        ]
        tasks = [replace(self.task, train=train, val=train[:0]) for train, _ in splits]
        trained = [
            [
                self._train(teacher, task, f"{name} {n + 1}.{fold + 1}")
                for fold, task in enumerate(tasks)
            ]
            for n, teacher in enumerate(self._affordable(teachers, _ENSEMBLE_SECONDS / folds))
        ]
        return self._combine(trained, splits)

    def _combine(
        self, trained: list[list[_Trained]], splits: list[tuple[Array, Array]]
    ) -> tuple[list[View], list[Member]]:
        """`trained[teacher][split]` to a view per split, calibrated on held-out nodes."""
        labels = np.concatenate([self.task.y[held] for _, held in splits])
        temperatures = [
            fit_temperature(
                np.concatenate(
                    [one.logits[held] for one, (_, held) in zip(row, splits, strict=True)]
                ),
                labels,
            )
            if self.calibrate
            else 1.0
            for row in trained
        ]
        views = []
        for fold, (train, held) in enumerate(splits):
            each = [
                softmax(row[fold].logits / t) for row, t in zip(trained, temperatures, strict=True)
            ]
            mean = np.ascontiguousarray(sum(each)) / np.float32(len(each))
            spread = np.mean([np.abs(one - mean).sum(axis=1) for one in each], axis=0)
            views.append(View(mean, train, held, spread))
        weight = 1 / (len(trained) * len(splits))
        return views, [
            Member(one.model, t, weight)
            for row, t in zip(trained, temperatures, strict=True)
            for one in row
        ]
