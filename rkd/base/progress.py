"""Telling how much of a long job is done."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate


@dataclass(frozen=True)
class Progress:
    """Call it with the share of a job that is done. The job is this `span` of what is shown."""

    show: Callable[[float], None] = lambda done: None
    start: float = 0.0
    span: float = 1.0

    def __call__(self, done: float) -> None:
        self.show(self.start + self.span * done)

    def parts(self, *lengths: float) -> list["Progress"]:
        """For the job's steps, which take about so long."""
        spans = [self.span * length / sum(lengths) for length in lengths]
        starts = accumulate(spans[:-1], initial=self.start)
        return [replace(self, start=a, span=b) for a, b in zip(starts, spans, strict=True)]
