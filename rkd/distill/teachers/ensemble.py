"""Several teachers, each fitted on the same folds, and the mixture of their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array

from ..examples import Batch, Examples
from ..folds import Fold
from ..mixture import Mixture, Prior
from .base import Model, Teacher

_WEIGHT_SPREAD = 0.25
"""Teachers are much alike, so a few held-out rows should not move their shares far from even."""


@dataclass(frozen=True, eq=False)
class Member:
    """A teacher's model for each fold. `held_out` are their logits for what each held out."""

    teacher: Teacher
    models: Sequence[Model]
    held_out: Array
    calibration: Mixture

    @classmethod
    def of(
        cls,
        teacher: Teacher,
        models: Sequence[Model],
        folds: list[Fold],
        examples: Examples,
        calibrated: bool,
    ) -> "Member":
        held_out = np.concatenate(
            [
                model.logits(batch)
                for model, fold in zip(models, folds, strict=True)
                for batch in examples.batches(fold.held)
            ]
        )
        calibration = Mixture.even(1, examples.head)
        if calibrated:
            calibration = Mixture.of_held_out(examples, _held(folds), held_out[None], Prior())
        return cls(teacher, models, calibration(held_out[None]), calibration)


def _held(folds: list[Fold]) -> Array:
    return np.concatenate([fold.held for fold in folds])


@dataclass(frozen=True)
class Ensemble:
    examples: Examples
    folds: list[Fold]
    members: list[Member]
    mixture: Mixture
    """Of the members' calibrated logits."""

    @classmethod
    def of(cls, examples: Examples, folds: list[Fold], members: list[Member]) -> "Ensemble":
        """Held-out loss sets the members' shares."""
        count, mixture = len(members), members[0].calibration
        if count == 1:
            return cls(
                examples,
                folds,
                members,
                Mixture(np.ones(1, np.float32), mixture.bias, mixture.loss),
            )
        terms = np.stack([one.held_out for one in members])
        prior = Prior((1 / count,) * count, _WEIGHT_SPREAD, least_weight=0.0)
        return cls(
            examples, folds, members, Mixture.of_held_out(examples, _held(folds), terms, prior)
        )

    @property
    def name(self) -> str:
        weighed = zip(self.members, self.mixture.weights, strict=True)
        names = dict.fromkeys(member.teacher.name for member, weight in weighed if weight > 0)
        return " + ".join(names) or "a constant"

    @cached_property
    def held_out(self) -> Array:
        """The examples whose answers can be checked against labels that they never saw."""
        return np.unique(_held(self.folds))

    def logits(self, batch: Batch, folds: slice = slice(None)) -> Array:
        """Calibrated, `[members, folds, rows, width]`."""
        return np.stack(
            [
                member.calibration(np.stack([m.logits(batch) for m in member.models[folds]])[None])
                for member in self.members
            ]
        )

    def honest_logits(self, rows: Array) -> Array:
        """`[members, rows, width]`: each example by the folds that did not learn its label."""
        logits = np.zeros((len(self.members), len(rows), self.examples.head.width), np.float32)
        for number, shares in enumerate(self.honest_shares[:, rows]):
            if len(asked := np.flatnonzero(shares)):
                own = self.logits(self.examples.batch(rows[asked]), slice(number, number + 1))
                logits[:, asked] += own[:, 0] * shares[asked, None]
        return logits

    def answer(self, examples: Examples) -> Array:
        """The mixture's logits for other examples, as the mean over the folds."""
        return np.concatenate(
            [self.mixture(self.logits(b).mean(axis=1)) for b in examples.batches()]
        )

    @cached_property
    def honest_shares(self) -> Array:
        """`[folds, examples]`: even among the folds that did not learn a label, if any."""
        shares = np.ones((len(self.folds), len(self.examples)), np.float32)
        for own, fold in zip(shares, self.folds, strict=True):
            own[fold.learned] = 0
        shares[:, ~shares.any(axis=0)] = 1
        return np.asarray(shares / shares.sum(axis=0))

    @property
    def by_fold(self) -> dict[Fold, Array]:
        """The activated mixture of each fold's models, for every example."""
        head, answers = self.examples.head, {}
        for number, fold in enumerate(self.folds):
            logits = (self.logits(b, slice(number, number + 1)) for b in self.examples.batches())
            answers[fold] = np.concatenate(
                [head.activate(self.mixture(one[:, 0])) for one in logits]
            )
        return answers
