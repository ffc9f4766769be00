"""The student's training objective, which every method shares."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array, Matrix, is_sparse, softmax
from rkd.distill.context.soft_labels import Context
from rkd.teachers.inference import in_chunks
from rkd.teachers.loop import Objective
from rkd.teachers.noise import feature_dropout
from rkd.teachers.operators import reweighted
from rkd.teachers.sparse import Features, as_features
from rkd.teachers.supervised import Task

from .ensemble import as_logits, with_labels
from .methods import Method, distillation_loss
from .model import Design, Mlp

_RAMP_ENDS = 0.4
"""The share of training over which pruning and the activity penalty reach their targets."""


@dataclass(frozen=True)
class Rows:
    """The nodes that a student learns from, and those it is scored on, with their answers."""

    learned: Array
    scored: Array
    answers: Array

    @classmethod
    def unscored(cls, learned: Array) -> "Rows":
        return cls(learned, learned[:0], learned[:0])


def input_scale(x: Matrix) -> float:
    """Brings sparse rows to length 3 on average, however many non-zeros they have."""
    return 3 / max(float(np.sqrt((x.data**2).sum() / x.shape[0])), 1.0) if is_sparse(x) else 1.0


class Distillation(Objective):
    def __init__(
        self,
        design: Design,
        task: Task,
        method: Method,
        rows: Rows,
        context: Context | None,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.task, self.context = task, context
        self.design, self.method, self.rows, self.device = design, method, rows, device
        self.model = Mlp(
            design,
            task.x.shape[1],
            task.num_classes,
            input_scale(task.x),
            context.width if context else 0,
        )
        self.full_batch = design.batch_size >= len(rows.learned)
        self.steps_per_epoch = design.steps_per_epoch
        self._cached: dict[bytes, Features] = {}

    def _features(self, nodes: Array) -> Features:
        x = self.task.x[nodes]
        return as_features(x * self.model.input_scale if is_sparse(x) else x, self.device)

    def _reused_features(self, nodes: Array) -> Features:
        """For the few sets of nodes that come back every epoch."""
        if not is_sparse(self.task.x):
            return self._features(nodes)
        if (key := nodes.tobytes()) not in self._cached:
            self._cached[key] = self._features(nodes)
        return self._cached[key]

    def _noisy_features(self, nodes: Array, rng: np.random.Generator) -> Features:
        rate = self.design.input_dropout
        if self.full_batch or not is_sparse(self.task.x):
            return feature_dropout(self._reused_features(nodes), rate)
        x = self.task.x[nodes]
        kept = np.frombuffer(rng.bytes(x.nnz), np.uint8) >= round(256 * rate)
        x = reweighted(x, x.data * kept * np.float32(self.model.input_scale / (1 - rate)))
        x.eliminate_zeros()
        return as_features(x, self.device)

    def _targets(self, nodes: Array) -> Tensor:
        design, targets = self.design, self.method.targets(nodes)
        if design.temperature != 1:
            targets = softmax(as_logits(targets) / np.float32(design.temperature))
        labelled = np.flatnonzero(self.method.learns_label.cpu().numpy()[nodes])
        targets = with_labels(targets, labelled, self.task.y[nodes], design.label_weight)
        return torch.from_numpy(targets).to(self.device)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        nodes = self.rows.learned
        if not self.full_batch:
            nodes = np.sort(rng.choice(nodes, self.my_share(self.design.batch_size), replace=False))
        context = self.context and torch.from_numpy(self.context.sample(nodes, rng)).to(self.device)
        logits = self.model(self._noisy_features(nodes, rng), context)[0]
        weights = self.method.weights[nodes]
        if self.design.label_weight:
            weights = weights.maximum(self.method.learns_label[nodes])
        return (
            distillation_loss(self.method.labels.head, logits, self._targets(nodes), weights)
            + self.model.penalty
        )

    @torch.no_grad()
    def outputs(self, nodes: Array) -> tuple[Tensor, Tensor]:
        """Logits and hidden vectors, without noise."""
        context = self.context and torch.from_numpy(self.context.inputs[nodes]).to(self.device)
        outputs: tuple[Tensor, Tensor] = self.model.eval()(self._reused_features(nodes), context)
        return outputs

    def logits(self, nodes: Array) -> Array:
        logits = in_chunks(lambda part: self.outputs(nodes[part])[0], len(nodes), together=True)
        return logits.cpu().numpy()

    def trained_parameters(self) -> list[torch.nn.Parameter]:
        return list(self.model.parameters())

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.method.own_optimizers()

    def _ramp(self, epoch: int) -> float:
        return min(1.0, (epoch + 1) / (_RAMP_ENDS * self.design.schedule.epochs))

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self.epoch = epoch
        self.method.turn(epoch, self.outputs)
        if self.design.active:  # at full strength from the start, the penalty stops all learning
            self.model.active = 0.5 + (self.design.active - 0.5) * self._ramp(epoch)
        if self.design.pruned:
            self.model.choose_pruned(self.design.pruned * self._ramp(epoch) ** 2)

    def after_update(self) -> None:
        if self.design.pruned:
            self.model.zero_pruned()

    def score(self) -> float | None:
        """None until pruning and the method have taken hold, so that no earlier state is kept."""
        rows, last = self.rows, self.epoch + 1 == self.design.schedule.epochs
        early = self.epoch < self.method.warm_up_epochs or (
            self.design.pruned and self._ramp(self.epoch) < 1
        )
        if not len(rows.scored) or (early and not last):
            return None
        return self.task.measure(self.logits(rows.scored), rows.answers)
