"""The one objective: an MLP learns lessons, which are labels or teachers' answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.teachers.adam import Adam
from rkd.teachers.checkpoint import State
from rkd.teachers.inference import in_chunks
from rkd.teachers.loop import Objective, Session, fit

from .examples import CHUNK_ROWS, Examples
from .methods import METHODS, Lessons, Method, distillation_loss
from .model import Design, Mlp, Tensors

_STALE_WEIGHT = 0.2
"""Much of a stale row's target cannot be known, and that noise would drown the live rows."""
_RESAMPLES = 30
_RAMP_ENDS = 0.4
"""The share of training over which pruning and the activity penalty reach their targets."""


@dataclass(frozen=True)
class Judge:
    """Scores a model by its logits for `rows`, against their `truth`. Higher is better."""

    rows: Array
    truth: Array
    """Whatever `measure` needs of each row."""
    measure: Callable[[Array, Array], float]

    @classmethod
    def by_loss(cls, examples: Examples, rows: Array) -> "Judge":
        head = examples.head

        def measure(logits: Array, own: Array) -> float:
            errors = head.errors(head.activate(logits), examples.y[own])
            return -float(np.average(errors, weights=examples.weights[own]))

        return cls(rows, rows, measure)

    def lead(self, first: "Trial", second: "Trial") -> tuple[float, float]:
        """The difference between their scores, and its standard error by the bootstrap."""
        own, other, truth = first.logits(self.rows), second.logits(self.rows), self.truth

        def lead(rows: Array) -> float:
            return self.measure(own[rows], truth[rows]) - self.measure(other[rows], truth[rows])

        samples = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))
        return lead(np.arange(len(truth))), float(np.std(list(map(lead, samples))))


class Distillation(Objective):
    """`model` learns the examples `rows`. Each step draws one batch of one version."""

    steady_shapes = True

    def __init__(self, model: Mlp, method: Method, rows: Array, judge: Judge | None) -> None:
        super().__init__()
        self.model, self.method, self.rows, self.judge = model, method, rows, judge
        self.design, self.examples = model.design, model.examples
        self.steps_per_epoch = self.design.steps_per_epoch
        self._whole: dict[int, Tensors] = {}
        self._first_active = model.active

    def _batch(self, version: int, rng: np.random.Generator) -> tuple[Array, Tensors]:
        rows, size = self.rows, self.design.batch_size
        if size < len(rows):
            rows = np.sort(rng.choice(rows, self.my_share(size), replace=False))
            return rows, self.model.tensors(self.examples.batch(rows, version))
        if version not in self._whole:
            self._whole[version] = self.model.tensors(self.examples.batch(rows, version))
        return rows, self._whole[version]

    def _targets(self, rows: Array, version: int) -> Tensor:
        design, head = self.design, self.examples.head
        targets = self.method.targets(rows, version)
        if design.temperature != 1:
            targets = head.activate(head.logits_of(targets) / np.float32(design.temperature))
        if design.label_weight and version < self.examples.passes:
            moved = design.label_weight * self.learns_label[rows, None].astype(np.float32)
            targets = targets + moved * (self.examples.targets[rows] - targets)
        return torch.from_numpy(targets).to(self.model.device)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        version = int(rng.integers(self.examples.versions))
        rows, batch = self._batch(version, rng)
        stale = version >= self.examples.taught_versions
        logits, targets = self.model(batch)[0], self._targets(rows, 0 if stale else version)
        loss = distillation_loss(self.examples.head, logits, targets, self.weights[rows])
        return loss * (_STALE_WEIGHT if stale else 1) + self.model.penalty

    def outputs(self, rows: Array) -> tuple[Tensor, Tensor]:
        return self.model.outputs(self.examples.batch(rows))

    def logits(self, rows: Array) -> Array:
        logits = in_chunks(
            lambda part: self.outputs(rows[part])[0], len(rows), CHUNK_ROWS, together=True
        )
        return logits.cpu().numpy()

    def trained_parameters(self) -> list[torch.nn.Parameter]:
        return [parameter for parameter in self.model.parameters() if parameter.numel()]

    def own_optimizers(self) -> list[Adam]:
        return self.method.own_optimizers()

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self.epoch, method = epoch, self.method
        method.turn(epoch, self.outputs)
        self.learns_label, self.weights = method.learns_label.cpu().numpy(), method.weights
        if self.design.keeps_labelled:
            self.weights = self.weights.maximum(method.learns_label)
        self.weights = self.weights * torch.from_numpy(self.examples.weights).to(self.weights)
        if active := self.design.active:  # at full strength from the start, it stops all learning
            self.model.active = self._first_active + (active - self._first_active) * self.ramp

    @property
    def ramp(self) -> float:
        return min(1.0, (self.epoch + 1) / (_RAMP_ENDS * self.design.schedule.epochs))

    def score(self) -> float | None:
        """None until the method has taken hold, so that no earlier state is kept."""
        judge, last = self.judge, self.epoch + 1 == self.design.schedule.epochs
        if judge is None or (self.epoch < self.method.warm_up_epochs and not last):
            return None
        return judge.measure(self.logits(judge.rows), judge.truth)


@dataclass(frozen=True)
class Trial:
    """A trained MLP."""

    objective: Distillation
    history: State

    @property
    def model(self) -> Mlp:
        return self.objective.model

    def logits(self, rows: Array) -> Array:
        return self.objective.logits(rows)


@dataclass(frozen=True)
class Course:
    """What MLPs are taught: `lessons` for `examples`, by the method of that name."""

    examples: Examples
    lessons: Lessons
    method: str

    @classmethod
    def of_labels(cls, examples: Examples, train: Array) -> "Course":
        return cls(examples.clean, Lessons.without_teacher(examples.head, examples.y, train), "mlp")

    def after(self, first: Trial) -> "Course":
        """The final course, with no policy unless that of the first teachers' student paid.

        The final teachers learned the meta-set's labels in their other folds, and pass them on
        through other nodes. Their student so seems to need no teacher there, which proves nothing.
        """
        if self.lessons.policy == "always" or first.objective.method.heeded:
            return self
        return replace(self, lessons=replace(self.lessons, policy="never"))

    def train(
        self,
        design: Design,
        rows: Array,
        session: Session,
        name: str,
        judge: Judge | None = None,
        start: Mlp | None = None,
    ) -> Trial:
        examples, context = self.examples, self.examples.context
        width = design.hidden if design.layers > 1 else examples.head.width
        with session.seeded(name):
            method = METHODS[self.method](self.lessons, width, design.schedule.epochs)
            pool, gain = (context.operation, context.own_gain) if context else (None, 1.0)
            model = Mlp(design, examples, pool, session.device, gain)
        if start:
            model.start_from(start)
        objective = Distillation(model, method, rows, judge)
        return Trial(objective, fit(objective, design.schedule, session, name))
