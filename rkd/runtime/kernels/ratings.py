"""Ratings: a mean and a variance for each value, as in Elo or a diagonal Kalman filter."""

from typing import Any

from rkd.base.jit import helper
from rkd.student.memory import RATINGS

from .addresses import copy, doubles_at, part
from .vectors import Vector, exp_of_negative, load, load_some, maximum, store_some, where_less

_MEANS, _VARIANCES, _BEFORE = 8, 8 + 4 * RATINGS, 8 + 8 * RATINGS
"""Bytes from a rating's start; and to the same as it was before the latest instant's labels."""


@helper
def rating_of(rating: int) -> tuple[Vector, Vector]:
    return load_some(rating + _MEANS, RATINGS, 0), load_some(rating + _VARIANCES, RATINGS, 0)


@helper
def set_rating(rating: int, means: Vector, variances: Vector) -> None:
    store_some(rating + _MEANS, RATINGS, means)
    store_some(rating + _VARIANCES, RATINGS, variances)


@helper
def heard_rating(
    rules: Any, subject: Any, rating: int, time: float, upto: float
) -> tuple[Vector, Vector]:
    """After the labels before `time`, and faded towards the prior until `upto`."""
    rating += _BEFORE * (doubles_at(rating)[0] >= time)
    then, priors = doubles_at(rating)[0], load(part(subject, subject.priors))
    means, variances = rating_of(rating)
    kept = exp_of_negative(load(part(rules, rules.rating_rates)) * min(then - upto, 0.0))
    return kept * means, priors + kept * kept * (variances - priors)


@helper
def advance_rating(rules: Any, subject: Any, rating: int, at: float) -> None:
    if at > doubles_at(rating)[0]:
        means, variances = heard_rating(rules, subject, rating, at, at)
        copy(rating + _BEFORE, rating, _BEFORE)
        doubles_at(rating)[0] = at
        set_rating(rating, means, variances)


@helper
def take_back_rating(rating: int, at: float, only: bool, moved: float) -> None:
    """Exact for the `only` label of the rating's latest instant. `moved` is its signed surprise."""
    if only and doubles_at(rating)[0] == at:
        copy(rating, rating + _BEFORE, _BEFORE)
    else:
        means, variances = rating_of(rating)
        set_rating(rating, means - variances * moved, variances)


@helper
def sigmoid(logits: Vector) -> Vector:
    odds = exp_of_negative(0 - maximum(logits, 0 - logits))
    return where_less(logits, 0, odds, 1) / (1 + odds)
