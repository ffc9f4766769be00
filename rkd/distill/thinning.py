"""A student that does less arithmetic a row, taught to mimic the full one.

Few of its hidden units are active for any row, and half of its first layer may be pruned. The
runtime skips both, which is the only way to beat other runtimes on large dense batches.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array, is_sparse
from rkd.teachers.loop import Session, fit

from .designs import ACTIVE_UNITS, FEW_FEATURES
from .methods import METHODS, distillation_loss
from .model import Design, Mlp
from .objective import Distillation, Judge, Trial
from .plan import Plan

_PRUNED_WEIGHTS = 0.5
_LEARNING_RATE, _WEIGHT_DECAY, _BATCH_SIZE = 0.004, 0.05, 512
_NOISY_COPIES, _CLEAN_SHARE = 64, 0.35
_FEWEST_BY_TEACHERS, _FEWEST_BY_LABELS, _MOST_SEEN_ROWS = 400, 2000, 20_000
_SPEED_IS_WORTH = 0.003
"""The most that a thinned student may lose, in the judge's measure. Where labels judge it, a
standard error is added to what was measured."""


class Mimicry(Distillation):
    """Learns the `original`'s answers, mostly for noisy copies, so as to agree on new rows too."""

    def __init__(self, model: Mlp, original: Trial) -> None:
        method = METHODS["glnn"](original.objective.method.lessons, 0)
        super().__init__(model, method, original.objective.rows, None)
        self.original = original
        self.examples = replace(self.examples, noisy_copies=_NOISY_COPIES)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        examples, full = self.examples, self.original.model
        rows = np.sort(rng.choice(self.rows, self.my_share(self.design.batch_size)))
        noisy = range(examples.passes, examples.taught_versions)
        clean = [*range(noisy.start), *range(noisy.stop, examples.versions)]
        version = int(rng.choice(clean if rng.random() < _CLEAN_SHARE else noisy))
        hears = rng.random() >= full.design.context_dropout
        batch = self.model.tensors(examples.batch(rows, version), hears)
        with torch.no_grad():
            answers = examples.head.activate(full.eval()(batch)[0].cpu().numpy())
        targets = torch.from_numpy(answers).to(self.model.device)
        loss = distillation_loss(examples.head, self.model(batch)[0], targets, self.weights[rows])
        return loss + self.model.penalty

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        super().begin_epoch(epoch, rng)
        if self.design.pruned:
            self.model.choose_pruned(self.design.pruned * self.ramp**2)

    def after_update(self) -> None:
        if self.design.pruned:
            self.model.zero_pruned()


def thinned(chosen: Trial, saved: Trial, plan: Plan, session: Session) -> tuple[Trial, Trial]:
    """Both students in the thinnest design that costs them next to nothing, or else as they are.

    The rows that `chosen` held out stand for new ones. In a graph, the nodes that `saved` learned
    will be asked about too.
    """
    judge, learned = chosen.objective.judge, saved.objective.rows
    fewest = _FEWEST_BY_TEACHERS if plan.refines else _FEWEST_BY_LABELS
    if judge is None or len(judge.rows) < fewest:
        return chosen, saved

    def if_as_good(original: Trial, design: Design, rows: Array) -> Trial | None:
        mimic = mimicking(original, design, session)
        if plan.refines:
            loss = _by_teachers(original, rows).lead(original, mimic)[0]
        else:
            loss = sum(judge.lead(original, mimic))
        return mimic if loss <= _SPEED_IS_WORTH else None

    for design in _designs(saved):
        if plan.refines:
            final = if_as_good(saved, design, learned[:: 1 + len(learned) // _MOST_SEEN_ROWS])
            first = final and if_as_good(chosen, design, judge.rows)
        else:
            first = if_as_good(chosen, design, judge.rows)
            final = first and mimicking(saved, design, session)
        if first and final:
            return first, final
    return chosen, saved


def mimicking(original: Trial, design: Design, session: Session) -> Trial:
    full = original.model
    with session.seeded("thinned student"):
        model = Mlp(design, full.examples, full.pool, session.device, full.own_gain)
    model.start_from(full)
    model.context_gain, model.active = full.context_gain, full.design.active or model.active
    objective = Mimicry(model, original)
    fit(objective, design.schedule, session, "thinned student")
    objective.method = original.objective.method  # which the report describes
    return replace(original, objective=objective)


def _designs(original: Trial) -> Iterator[Design]:
    """The thinnest first."""
    design, x = original.model.design, original.model.examples.features
    schedule = replace(design.schedule, learning_rate=_LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    design = replace(
        design,
        schedule=replace(schedule, patience=None),
        batch_size=min(design.batch_size, _BATCH_SIZE),
        dropout=0.0,
        input_dropout=0.0,
        context_dropout=0.0,
        own_dropout=0.0,
        active=ACTIVE_UNITS if design.layers > 2 else None,
    )
    if not is_sparse(x) and x.shape[1] >= FEW_FEATURES and design.layers > 1:
        yield replace(design, pruned=_PRUNED_WEIGHTS)
    if design.active != original.model.design.active:
        yield design


def _by_teachers(trial: Trial, rows: Array) -> Judge:
    """By the chance that the teachers give each answer, which is steadier than few labels."""

    def measure(logits: Array, chances: Array) -> float:
        return float(chances[np.arange(len(logits)), logits.argmax(axis=1)].mean())

    return Judge(rows, trial.objective.method.lessons.mixed[rows], measure)
