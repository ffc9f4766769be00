"""Who teaches: candidates are tried on the first fold, and the chosen ones fitted on the rest."""

from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.teachers.loop import Session
from rkd.training.settings import Settings

from ..examples import Examples
from ..folds import Fold, final_folds, first_fold
from ..observed import Observed
from ..plan import Plan
from .base import Teacher
from .ensemble import Ensemble, Member
from .given import GivenTeacher
from .gnn import gnn_teachers
from .network import NetworkTeacher
from .trees import TreesTeacher

_SEARCH_SECONDS, _FOLDS_SECONDS = 40.0, 50.0
_MOST_CHOSEN = 3


@dataclass(frozen=True)
class Teachers:
    """`first` never learned a validation label, and `final` teaches the saved student."""

    first: Ensemble
    final: Ensemble


def candidates_for(
    observed: Observed,
    examples: Examples,
    plan: Plan,
    settings: Settings,
    session: Session,
    given: Array | None,
) -> list[Teacher]:
    """The likeliest to win first."""
    if given is not None:
        return [GivenTeacher(given)]
    teachers: list[Teacher] = []
    if plan.network:
        teachers.append(NetworkTeacher(examples, plan.network))
    if plan.trees and (trees := TreesTeacher.affordable(examples, settings)):
        teachers.append(trees)
    if plan.gnns:
        teachers += gnn_teachers(observed, examples, plan, settings, session)
    return teachers


def train_teachers(
    candidates: list[Teacher], examples: Examples, plan: Plan, session: Session
) -> Teachers:
    fold = first_fold(examples)
    folds = final_folds(fold, examples, plan, session.seed_of("folds"))
    candidates = _affordable(candidates, _SEARCH_SECONDS)
    with session.stage("choosing teachers", 0.15, trainings=len(candidates)):
        tried = [
            Member.of(one, one.fit([fold], session), [fold], examples, plan.calibrates_teachers)
            for one in candidates
        ]
        first = _chosen(tried, examples, fold)
    if folds == [fold]:
        return Teachers(first, first)
    kept = _affordable([member.teacher for member in first.members], _FOLDS_SECONDS / len(folds))
    with session.stage("fitting teachers on folds", 0.3, trainings=len(kept) * len(folds)):
        members = [
            later
            for member in first.members
            if member.teacher in kept
            and not _collapsed(
                member, later := _on_folds(member, folds, examples, session), examples, folds
            )
        ]
        if not members:
            steady = min(tried, key=lambda one: (not one.teacher.steady, one.calibration.loss))
            members = [_on_folds(steady, folds, examples, session)]
    return Teachers(first, Ensemble.of(examples, folds, members))


def _affordable(teachers: list[Teacher], seconds: float) -> list[Teacher]:
    """The sure ones, and the first others that fit the time. At least one."""
    spent = np.cumsum([0 if teacher.sure else teacher.seconds for teacher in teachers])
    kept = [one for one, total in zip(teachers, spent, strict=True) if one.sure or total <= seconds]
    return kept or teachers[:1]


def _chosen(tried: list[Member], examples: Examples, fold: Fold) -> Ensemble:
    """From the sure ones, add whoever most lowers the mixture's held-out loss, while one does."""
    members = [member for member in tried if member.teacher.sure]
    best = Ensemble.of(examples, [fold], members) if members else None
    by_luck = 1 / len(fold.held)  # what any one more weight gains, as in Akaike's criterion
    while best is None or len(best.members) < _MOST_CHOSEN:
        larger = (Ensemble.of(examples, [fold], [*members, m]) for m in tried if m not in members)
        better = min(larger, key=lambda ensemble: ensemble.mixture.loss, default=None)
        if better is None or (best and best.mixture.loss - better.mixture.loss < by_luck):
            break
        best, members = better, better.members
    assert best is not None
    return best


def _on_folds(member: Member, folds: list[Fold], examples: Examples, session: Session) -> Member:
    """Its model of the first fold is used again, if that is one of them."""
    teacher, (first,) = member.teacher, member.models
    known = int(np.array_equal(folds[0].learned, first_fold(examples).learned))
    models = [*[first] * known, *teacher.fit(folds[known:], session, first)]
    return Member.of(teacher, models, folds, examples, calibrated=True)


def _collapsed(before: Member, after: Member, examples: Examples, folds: list[Fold]) -> bool:
    """An unsteady teacher is left out if its folds score clearly below its first model."""
    if before.teacher.steady:
        return False
    head, y, held = examples.head, examples.y, np.concatenate([fold.held for fold in folds])
    measure = head.measure(y[examples.val])
    fall = head.score(measure, before.held_out, y[examples.val]) - head.score(
        measure, after.held_out, y[held]
    )
    return bool(fall > 1 / np.sqrt(len(examples.val)))
