"""The one training loop: teachers, students and initialisers are all objectives run by it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rkd.base.errors import RkdError

from .adam import Adam
from .arithmetic import quick_arithmetic
from .checkpoint import State, restore, save
from .collective import average_gradients, copy_from_first, from_first, workers
from .progress import RunProgress

CHECKPOINT_SECONDS = 15.0
"""The time between checkpoints. A finished training gets one if it took a quarter of this."""


@dataclass(frozen=True)
class Schedule:
    epochs: int = 200
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    patience: int | None = 50
    """Epochs without a better score before stopping. None runs them all and keeps the last."""
    anneal: bool = False
    """Lower the learning rate to zero along a cosine."""
    decoupled: bool = False
    """AdamW's weight decay instead of an L2 penalty."""
    score_every: int = 1


class Objective(nn.Module):
    """A model with its data and loss. All that changes in training is in its `state_dict`."""

    steps_per_epoch = 1
    """Above 1, torchrun's workers each draw a batch for every step and average their gradients."""
    steady_shapes = False
    """Whether every batch has as many rows."""

    @property
    def num_workers(self) -> int:
        return workers()[1] if self.steps_per_epoch > 1 else 1

    def my_share(self, batch_size: int) -> int:
        """How much of a batch this worker draws, so that more workers make each step shorter."""
        return -(-batch_size // self.num_workers)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        """The loss of one batch."""
        raise NotImplementedError

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def own_optimizers(self) -> list[Adam]:
        """Optimizers that the objective steps itself; the loop only checkpoints them."""
        return []

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        pass

    def after_update(self) -> None:
        pass

    def score(self) -> float | None:
        """Validation score, higher being better. Called without gradients in eval mode."""
        return None


@dataclass
class Session:
    """What the trainings of one run share. Given `checkpoints`, the same calls resume there."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: bool = False
    checkpoints: Path | None = None
    trainings: int = 0
    """How many have started, which numbers their checkpoints."""

    def __post_init__(self) -> None:
        self.bar = RunProgress(self.progress)

    def stage(
        self, name: str, share: float = 1.0, trainings: int = 1
    ) -> AbstractContextManager[None]:
        """Show `name` during a block that takes about `share` of the enclosing stage or the run.

        `trainings` is how many calls of `fit` it makes. Other work can call `bar.reach`.
        """
        return self.bar.stage(name, share, trainings)

    def seed_of(self, name: str) -> int:
        """A seed that depends on what is being made, not on what ran before it."""
        return int(np.random.SeedSequence([self.seed, *name.encode()]).generate_state(1)[0])

    @contextmanager
    def seeded(self, name: str) -> Iterator[None]:
        """Seed torch for a block, and give the caller's generator back afterwards."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed_of(name))
            yield


def fit(objective: Objective, schedule: Schedule, session: Session, name: str) -> State:
    """Train, and leave `objective` in eval mode at its best epoch (or last, without patience)."""
    objective.to(session.device)
    parameters = objective.trained_parameters()
    optimizer = Adam(parameters, schedule.learning_rate, schedule.weight_decay, schedule.decoupled)
    optimizers = [optimizer, *objective.own_optimizers()]
    session.trainings += 1
    path = session.checkpoints and session.checkpoints / f"{session.trainings}.safetensors"
    state = restore(path, objective, optimizers) if path else State()
    epoch_runner = _EpochRunner(objective, optimizer, schedule, session, name)
    started = saved = time.monotonic()
    arithmetic = quick_arithmetic(objective.steady_shapes)
    with session.seeded(name), session.bar.training(name), arithmetic:
        while not state.finished:
            epoch = len(state.losses)
            state.losses.append(epoch_runner.run(epoch))
            last = epoch + 1 == schedule.epochs
            if last or (epoch + 1) % schedule.score_every == 0:
                _score(objective, state, epoch, keep_best=schedule.patience is not None)
            stalled = (
                schedule.patience is not None and epoch - state.best_epoch >= schedule.patience
            )
            state.finished = last or stalled
            now = time.monotonic()
            worth_keeping = state.finished and now - started > CHECKPOINT_SECONDS / 4
            if path and workers()[0] == 0 and (worth_keeping or now - saved > CHECKPOINT_SECONDS):
                try:
                    save(path, state, objective, optimizers)
                except OSError as error:
                    session.bar.warn(f"training goes on without checkpoints: {error}")
                    path = session.checkpoints = None
                saved = now
    optimizer.zero_grad()  # a run keeps many models, and gradients would double each
    if state.best_weights:
        objective.load_state_dict(state.best_weights)
    objective.eval()
    # A GPU does not repeat bit for bit, and workers that differed would choose differently next.
    copy_from_first(objective.state_dict().values(), session.device)
    return replace(from_first(replace(state, best_weights={})), best_weights=state.best_weights)


def _score(objective: Objective, state: State, epoch: int, keep_best: bool) -> None:
    objective.eval()
    with torch.no_grad():
        score = objective.score()
    if objective.num_workers > 1:
        score = from_first(score)
    if score is None:
        state.best_epoch = epoch
        return
    if not keep_best or not state.scores or score > state.best_score:
        state.best_epoch, state.best_score = epoch, score
        if keep_best:
            state.best_weights = {k: v.clone() for k, v in objective.state_dict().items()}
    state.scores.append((epoch, score))


class _EpochRunner:
    """Each batch is seeded by its position and worker, so a resumed run sees the same ones."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Adam,
        schedule: Schedule,
        session: Session,
        name: str,
    ) -> None:
        self.objective, self.optimizer, self.schedule = objective, optimizer, schedule
        self.session, self.seed = session, session.seed_of(name)
        self.shared = objective.num_workers > 1
        self.rank = workers()[0] if self.shared else 0
        if self.shared:
            copy_from_first(objective.state_dict().values(), session.device)

    def _generator(self, *position: int) -> np.random.Generator:
        rng = np.random.default_rng([self.seed, *position])
        seed = int(rng.integers(1 << 62))
        torch.default_generator.manual_seed(seed)
        if self.session.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return rng

    def run(self, epoch: int) -> float:
        objective, schedule = self.objective, self.schedule
        objective.begin_epoch(epoch, self._generator(epoch))
        objective.train()
        steps, losses = objective.steps_per_epoch, []
        for step in range(steps):
            done = (epoch + step / steps) / schedule.epochs
            if schedule.anneal:
                self.optimizer.rate = float(schedule.learning_rate * (1 + np.cos(np.pi * done)) / 2)
            self.optimizer.zero_grad()
            loss = objective(step, self._generator(epoch, step + 1, self.rank))
            loss.backward()
            losses.append(loss.detach())
            if self.shared:
                average_gradients(self.optimizer.parameters)
            self.optimizer.step()
            objective.after_update()
            self.session.bar.reach(done)
        if self.shared:  # such as batch normalisation's running statistics
            copy_from_first(objective.buffers(), self.session.device)
        mean = float(torch.stack(losses).mean())
        if not np.isfinite(mean):
            raise RkdError(f"Training diverged in epoch {epoch + 1}: the loss is {mean}.")
        return mean
