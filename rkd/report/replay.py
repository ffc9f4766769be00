"""The test rows of a student with a memory, answered as production would have answered them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student.encoding import DAY, WEEK
from rkd.student.memory import Memory
from rkd.student.memory_words import duration
from rkd.student.operations import Recall
from rkd.training.history import AGED, NIGHTLY, night_of_tests, recalled

from .figures import Figures
from .scores import figures_on

_USUAL_DELAYS = np.array([0, DAY, WEEK, 30 * DAY, 90 * DAY])
_LONGEST_DELAY = 0.5
"""Of the table's span."""
_OF_THE_ASSUMED = np.array([0, 0.1, 2])
"""Where the assumed delay is no number of days."""


@dataclass(frozen=True)
class Replayed:
    """`graph` has the test labels, and each is heard once it has become known."""

    graph: Graph
    student: Student
    recall: Recall

    @classmethod
    def of(cls, graph: Graph, student: Student) -> "Replayed":
        assert student.network.recall is not None
        return cls(graph, student, student.network.recall)

    @property
    def _memory(self) -> Memory:
        return self.recall.memory

    @cached_property
    def _live(self) -> tuple[Array, Array]:
        nodes = np.sort(self.graph.test if len(self.graph.test) else self.graph.val)
        return nodes, recalled(self.graph, self.recall, nodes)

    def live(self, nodes: Array) -> Array:
        """What some of the nodes that are judged recall, of a memory that is fed as rows come."""
        return np.asarray(self._live[1][self._live[0].searchsorted(nodes)])

    def logits_by_feeding(self, nodes: Array) -> dict[str, Array]:
        """The memory has all that came before the sorted `nodes`, and then more only at night."""
        versions = {"nightly": NIGHTLY, "never": AGED}
        return {
            name: self._logits(nodes, recalled(self.graph, self.recall, nodes, version))
            for name, version in versions.items()
        }

    def described(self, nodes: Array, live: Figures, fed: dict[str, Array]) -> dict[str, Any]:
        """Its part of `report.json`. `fed` is what `logits_by_feeding` gave."""
        assert self.graph.encoding is not None
        told = self.graph.encoding.label_time
        figures = {name: self._figures(nodes, logits) for name, logits in fed.items()}
        return {
            "label_time": told,
            "delay": self._duration(self._memory.delay),
            "night": self._duration(night_of_tests(self.graph, self._memory)),
            "fed": {name: one.brief() for name, one in ({"live": live} | figures).items()},
            "lead_of_live": {name: live.against(one) for name, one in figures.items()},
            "delays": None if told or self.graph.large else self._by_delay(nodes, live),
            "exact_windows": self.graph.large is None,
        }

    def _by_delay(self, nodes: Array, live: Figures) -> list[dict[str, Any]]:
        assumed, times = self._memory.delay, self.graph.times
        assert times is not None
        delays = _USUAL_DELAYS[_LONGEST_DELAY * np.ptp(times) >= _USUAL_DELAYS]
        if not self._memory.dated or assumed < DAY:
            delays = assumed * _OF_THE_ASSUMED
        figures = {assumed: live}
        for delay in delays[~np.isclose(delays, assumed)].tolist():
            heard = recalled(self.graph, self.recall, nodes, known_at=times + delay)
            figures[delay] = self._figures(nodes, self._logits(nodes, heard))
        return [{"delay": self._duration(one)} | figures[one].brief() for one in sorted(figures)]

    def _logits(self, nodes: Array, heard: Array) -> Array:
        return self.student.logits_with(self.graph.x[nodes], heard)

    def _figures(self, nodes: Array, logits: Array) -> Figures:
        return figures_on(self.graph, nodes, self.student.head, logits)

    def _duration(self, length: float) -> dict[str, Any]:
        return {"length": length, "text": duration(length, self._memory.dated)}
