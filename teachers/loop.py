"""The one training loop: teachers, students and initialisers are all objectives run by it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, distributed, nn

from .checkpoint import State, restore, save

CHECKPOINT_SECONDS = 15.0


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
    accumulate: int = 1
    """Batches averaged into one update by each worker."""


class Objective(nn.Module):
    """A model with its data and loss. All that changes in training is in its `state_dict`."""

    steps_per_epoch = 1

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        """The loss of one batch."""
        raise NotImplementedError

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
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
    stages: int = 0

    def seed_of(self, name: str) -> int:
        """A seed that depends on what is being made, not on what ran before it."""
        return int(np.random.SeedSequence([self.seed, *name.encode()]).generate_state(1)[0])

    @contextmanager
    def seeded(self, name: str) -> Iterator[None]:
        """Seed torch for a block, and give the caller's generator back afterwards."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed_of(name))
            yield


def workers() -> tuple[int, int]:
    """This process's rank and the number of processes, as started by torchrun."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def fit(objective: Objective, schedule: Schedule, session: Session, name: str) -> State:
    """Train, and leave `objective` in eval mode at its best epoch (or last, without patience)."""
    objective.to(session.device)
    optimizer = torch.optim.Adam(
        objective.trained_parameters(),
        lr=schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        decoupled_weight_decay=schedule.decoupled,
        fused=True,
    )
    optimizers = [optimizer, *objective.own_optimizers()]
    session.stages += 1
    path = session.checkpoints and session.checkpoints / f"{session.stages}.safetensors"
    state = restore(path, objective, optimizers) if path and path.exists() else State()
    epoch_runner = _EpochRunner(objective, optimizer, schedule, session.seed_of(name))
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=Console(stderr=True), disable=not session.progress)
    started = saved = time.monotonic()
    with session.seeded(name), bar, _no_denormals():
        task = bar.add_task(f"{name:<24}", total=schedule.epochs, completed=len(state.losses))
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
                save(path, state, objective, optimizers)
                saved = now
            bar.advance(task)
        bar.update(task, total=len(state.losses))
    if state.best_weights:
        objective.load_state_dict(state.best_weights)
    objective.eval()
    return state


def _score(objective: Objective, state: State, epoch: int, keep_best: bool) -> None:
    objective.eval()
    with torch.no_grad():
        score = objective.score()
    if score is None:
        state.best_epoch = epoch
        return
    if not keep_best or not state.scores or score > state.best_score:
        state.best_epoch, state.best_score = epoch, score
        if keep_best:
            state.best_weights = {k: v.clone() for k, v in objective.state_dict().items()}
    state.scores.append((epoch, score))


@contextmanager
def _no_denormals() -> Iterator[None]:
    """Decayed weights of unused features reach denormal sizes, which slow a CPU many times."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class _EpochRunner:
    """Each batch is seeded by its position, so resumed and distributed runs see the same ones."""

    def __init__(
        self, objective: Objective, optimizer: torch.optim.Optimizer, schedule: Schedule, seed: int
    ) -> None:
        self.objective, self.optimizer = objective, optimizer
        self.schedule, self.seed = schedule, seed
        self.rank, self.world = workers() if objective.steps_per_epoch > 1 else (0, 1)
        self.module: nn.Module = objective
        if self.world > 1:
            self.module = nn.parallel.DistributedDataParallel(
                objective, find_unused_parameters=True
            )

    def _generator(self, *position: int) -> np.random.Generator:
        rng = np.random.default_rng([self.seed, *position])
        torch.default_generator.manual_seed(int(rng.integers(1 << 62)))
        return rng

    def run(self, epoch: int) -> float:
        objective, schedule = self.objective, self.schedule
        objective.begin_epoch(epoch, self._generator(epoch))
        objective.train()
        steps, group = objective.steps_per_epoch, self.world * schedule.accumulate
        losses = []
        for first in range(0, steps, group):
            if schedule.anneal:
                done = (epoch + first / steps) / schedule.epochs
                rate = schedule.learning_rate * (1 + np.cos(np.pi * done)) / 2
                self.optimizer.param_groups[0]["lr"] = float(rate)
            self.optimizer.zero_grad()
            for step in range(first + self.rank, first + group, self.world):
                loss = self.module(step % steps, self._generator(epoch, step + 1))
                (loss / schedule.accumulate).backward()
                losses.append(loss.detach())
            self.optimizer.step()
            objective.after_update()
        mean = float(torch.stack(losses).mean())
        if not np.isfinite(mean):
            raise ValueError(f"Training diverged in epoch {epoch + 1}: the loss is {mean}.")
        return mean
