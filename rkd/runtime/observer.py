"""What a student does with its memory: answer from it, feed it, and make it forget."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import Encoding

from .cells import dict_reader
from .cpu import Native
from .history import ids_of_content
from .layout import NO_MEMORY, NOT_FINITE, NOTHING, OBSERVE, OTHER_ROWS, OVERFLOW
from .memory_state import MemoryState, numbered
from .predictor import Predictor
from .timed_rows import TimedRows, keys_given, label_times_given, timed_rows

MAY_HAVE_OBSERVED = NOT_FINITE, OVERFLOW, NO_MEMORY
"""After these, to try again could count a row twice."""


class Observer(Predictor):
    """The part of `Student` that needs a `memory`. Without one, each method says so."""

    memory: MemoryState | None
    runtime: Native

    def observe(self, rows: Any) -> None:
        """Remember rows without answering them. One whose id and time it has seen counts once."""
        wanted = self._observing(NOTHING)
        if not isinstance(status := self.runtime.call(rows, None, wanted), np.ndarray):
            self._recalling(rows, None, wanted, status)

    def observe_labels(self, rows: Any, labels: Any, at: Any = None) -> None:
        """Remember the rows' labels, which became known `at` one time or at one for each row.

        By default that is the memory's clock. A gap among the labels is skipped.
        """
        memory, encoding = self._remembering()
        self._observe_labels(memory, timed_rows(rows, encoding), labels, at)

    def _observe_labels(self, memory: MemoryState, rows: TimedRows, labels: Any, at: Any) -> None:
        y = self.head.y_of(labels)
        if len(y) != len(rows.times):
            raise RkdError(f"Got {len(y)} labels for {len(rows.times)} rows.")
        if at is None:
            known_at = np.maximum(rows.times, -np.inf if memory.clock is None else memory.clock)
        else:
            known_at = label_times_given(at, rows.times, self._remembering()[1])
        known = self.head.known(y)
        entries, targets = memory.entries(*rows)[known], self.head.targets(y[known])
        with numbered(np.flatnonzero(known)):
            memory.observe_labels(memory.labelled(entries, targets, known_at[known]))

    def forget(self, values: Mapping[str, Any]) -> int:
        """Erase all that it remembers of linked values, such as `{"card": "c-1041"}`.

        A link may have a list of values. Gives the number of records that were erased.
        """
        memory, encoding = self._remembering()
        return memory.forget(keys_given(values, encoding))

    def _observing(self, wanted: int) -> int:
        if self.memory is None:
            self._remembering()
        return wanted + OBSERVE

    def _remembering(self) -> tuple[MemoryState, Encoding]:
        if self.memory is None or self.encoding is None:
            raise RkdError("This student has no memory; distil one with --link and --time-column.")
        return self.memory, self.encoding

    def _recalling(self, x: Any, neighbors: Any, wanted: int, status: Any) -> Any:
        """For what the kernel did not take as it came."""
        (memory, encoding), observe = self._remembering(), wanted >= OBSERVE
        if neighbors is not None:
            raise RkdError("A student with a memory takes no neighbours: a row's links name them.")
        kind: type = type(x)
        if status == OTHER_ROWS and (rows := dict_reader(kind, False)(x)) is not None:
            status = self.runtime.call(rows, None, wanted)
        if isinstance(status, np.ndarray) or status in MAY_HAVE_OBSERVED:
            return self.runtime.checked(status)
        entries = memory.entries(*(timed := timed_rows(x, encoding)))
        if wanted == NOTHING + OBSERVE:
            return memory.observe(entries)
        return self.runtime.run(timed.x, memory.recalled(entries, observe), wanted % OBSERVE)

    def _memory_with(self, ids: Array, rows: Any, labels: Any) -> MemoryState:
        """A copy that has also observed these rows, however old, and any labels."""
        memory, encoding = self._remembering()
        timed, memory = timed_rows(rows, encoding)._replace(ids=ids), memory.copy()
        if len(ids) != len(timed.times):
            raise RkdError(f"Got {len(ids)} ids for {len(timed.times)} rows.")
        if by_content := memory.known_by_content == memory.counts["events"] > 0:
            timed = timed._replace(ids=ids_of_content(memory, memory.entries(*timed)))
        memory.observe(memory.entries(*timed), lenient=True)
        if by_content:
            memory.known_by_content = memory.counts["events"]
        if labels is not None:
            self._observe_labels(memory, timed, labels, None)
        return memory
