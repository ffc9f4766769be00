"""One progress bar for a whole run, with its stage and the time left."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

from rich import progress
from rich.console import Console

_ENOUGH_TO_ESTIMATE = 0.02
"""The share of a run before which its pace says too little about the time left."""


@dataclass(frozen=True)
class _Span:
    """A stretch of the bar, which runs from 0 to 1."""

    start: float
    end: float
    trainings: int


class RunProgress:
    """Draws on standard error. Where that is not a terminal, each outermost stage is one line."""

    def __init__(self, shown: bool) -> None:
        self.done = 0.0
        self._spans = [_Span(0.0, 1.0, 1)]
        self._names: list[str] = []
        self._started = time.monotonic()
        self._console = Console(stderr=True, quiet=not shown)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description:<28}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=1.0, left="")

    @contextmanager
    def stage(self, name: str, share: float = 1.0, trainings: int = 1) -> Iterator[None]:
        """A block that fills `share` of the enclosing stage, or of the run."""
        outer = self._spans[-1]
        end = min(outer.end, self.done + share * (outer.end - outer.start))
        outermost = not self._names
        if outermost and not self._console.is_interactive:
            self._console.out(f"{name[:1].upper()}{name[1:]}...", highlight=False)
        self._spans.append(_Span(self.done, end, max(trainings, 1)))
        self._names.append(name)
        self._draw()
        try:
            with self._bar if outermost and self._console.is_interactive else nullcontext():
                yield
                self.reach(1.0)
        finally:
            self._spans.pop()
            self._names.pop()

    @contextmanager
    def training(self, name: str) -> Iterator[None]:
        """One of the enclosing stage's trainings. Outside any stage, it is a stage of its own."""
        if not self._names:
            self.done, self._started = 0.0, time.monotonic()
        with self.stage(self._names[-1] if self._names else name, 1 / self._spans[-1].trainings):
            yield

    def reach(self, share: float) -> None:
        """Say that this share of the innermost stage is done."""
        span = self._spans[-1]
        self.done = max(self.done, span.start + share * (span.end - span.start))
        if self._bar.live.is_started:
            self._draw()

    def _draw(self) -> None:
        left = ""
        if self.done > _ENOUGH_TO_ESTIMATE:
            seconds = (time.monotonic() - self._started) * max(0.0, 1 / self.done - 1)
            left = f"about {timedelta(seconds=round(seconds))} left"
        self._bar.update(self._task, description=self._names[-1], completed=self.done, left=left)

    def warn(self, message: str) -> None:
        """Shown even where progress is not."""
        console = Console(stderr=True) if self._console.quiet else self._console
        console.out(f"rkd: {message}", highlight=False)
