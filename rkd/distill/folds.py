"""Folds: which labels each of a teacher's models learns, and which it is judged on."""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.splits import leaders, one_of_each

from .examples import Examples
from .plan import Plan

_PARTS = 4
_LARGEST_VALIDATION_FOLD = 0.3
"""As a share of the labels. Without more, the first fold's models would be much the weakest."""
_HELD_BACK_SHARE, _MOST_HELD_BACK = 0.2, 5000


@dataclass(frozen=True, eq=False)
class Fold:
    """Sorted numbers of examples."""

    learned: Array
    held: Array


def first_fold(examples: Examples) -> Fold:
    """The models that chose the teachers never learn a validation label."""
    return Fold(np.flatnonzero(np.isin(examples.nodes, examples.graph.apart)), examples.val)


def final_folds(first: Fold, examples: Examples, plan: Plan, seed: int) -> list[Fold]:
    """Those whose models teach the saved student. `first` may be among them."""
    rng = np.random.default_rng(seed)
    train, val, known = examples.train, first.held, np.union1d(examples.train, first.held)
    if plan.further_folds is None:
        return [first]
    if not plan.refits:
        if plan.further_folds == 0 or 2 * len(train) < len(examples):
            # Too few labels to spare any: the same fold again is another seed.
            return [first, *[replace(first)] * (plan.further_folds > 0)]
        return [first, *_folds(train, train, examples, rng)[: plan.further_folds]]
    if plan.further_folds == 0:
        held = rng.permutation(one_of_each(val, examples.copies))
        held = np.sort(held[: min(_MOST_HELD_BACK, 1 + int(_HELD_BACK_SHARE * len(held)))])
        return [Fold(np.setdiff1d(known, examples.and_copies(held)), held)]
    if len(val) > _LARGEST_VALIDATION_FOLD * len(known):
        return _folds(known, known, examples, rng)
    return [first, *_folds(train, known, examples, rng)[: plan.further_folds]]


def _folds(parted: Array, known: Array, examples: Examples, rng: np.random.Generator) -> list[Fold]:
    """Each holds out a part of `parted`: a period, or a like share of each class."""
    rows = one_of_each(rng.permutation(parted), examples.copies)
    count = min(_PARTS, len(rows))
    if examples.times is None:
        rows = rows[np.argsort(examples.head.strata(examples.y[rows]), kind="stable")]
        parts = np.arange(len(rows)) % count
    else:
        rows = rows[np.argsort(-examples.times[rows], kind="stable")]
        parts = np.arange(len(rows)) * count // len(rows)
    part_of = np.full(len(examples), -1)
    part_of[rows] = parts
    both = np.r_[rows, parted]
    part_of[both] = part_of[both[leaders(both, examples.copies)]]
    held = (np.flatnonzero(part_of == number) for number in range(count))
    folds = [Fold(np.setdiff1d(known, part), part) for part in held]
    return [fold for fold in folds if len(fold.learned)]
