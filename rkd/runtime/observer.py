"""What a student does with its memory: answer from it, feed it, and make it forget."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import Column, Encoding

from .cells import dict_reader
from .cpu import Native
from .history import ids_of_content
from .layout import NO_MEMORY, NOT_FINITE, NOTHING, OBSERVE, OTHER_ROWS, OVERFLOW
from .memory_layout import LAST, MADE_UP, NEVER
from .memory_state import MemoryState, numbered
from .predictor import Predictor
from .timed_rows import (
    TimedRows,
    features_at,
    keys_given,
    label_times_given,
    timed_rows,
    times_given,
    values_in,
)

MAY_HAVE_OBSERVED = NOT_FINITE, OVERFLOW, NO_MEMORY
"""After these, to try again could count a row twice."""


class Everyone(NamedTuple):
    """A question about each known value of a link, as features and as entries."""

    link: str
    values: list[str]
    x: Array
    entries: Array
    time: str


class Observer(Predictor):
    """The part of `Student` that needs a `memory`. Without one, each method says so."""

    memory: MemoryState | None
    runtime: Native

    def observe(self, rows: Any, table: str | None = None) -> None:
        """Remember rows without answering them. One whose id and time it has seen counts once.

        They are questions, or else the rows of the `table` of events with that name.
        """
        wanted = self._observing(NOTHING, rows)
        number = 0 if table is None else self._remembering()[1].table_number(table)
        if not isinstance(status := self.runtime.calls[number](rows, None, wanted), np.ndarray):
            self._recalling(rows, None, wanted, status, number)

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

    def forecast(self, at: Any = None) -> dict[str, Any]:
        """Answer for every known value, as of `at` or else just after the memory's latest event.

        Gives columns, as `pandas.DataFrame` takes them: the link's values, `prediction`, and for
        each class its probability `p_CLASS`.
        """
        asked, head = self.everyone(at), self.head
        recalled = self._remembering()[0].recalled(asked.entries)
        outputs = head.transform(self.runtime.run(asked.x, recalled))
        chances = {f"p_{name}": outputs[:, place] for place, name in enumerate(head.names)}
        return {asked.link: asked.values, "prediction": self.named(head.decide(outputs)), **chances}

    def _observing(self, wanted: int, rows: Any) -> int:
        if self.memory is None:
            self._remembering()
        elif link := self._forecast_link:
            self.memory.roster.add(link, values_in(rows, link))
        return wanted + OBSERVE

    @cached_property
    def _forecast_link(self) -> Column | None:
        return self.encoding.forecast_link if self.encoding else None

    def everyone(self, at: Any) -> Everyone:
        """The questions of `forecast`."""
        (memory, encoding), link = self._remembering(), self._forecast_link
        if link is None:
            raise RkdError(
                "A forecast for every value needs a student that was distilled with --events, and "
                "whose questions have no column but the time and one link. Put the others in a "
                "--lookup, or pass whole questions to predict."
            )
        clock = memory.memory.end if memory.clock is None else memory.clock
        time = np.nextafter(clock, np.inf) if at is None else times_given(at, 1, encoding)[0]
        if time < clock:
            raise RkdError(
                f"The memory's clock is at {memory.written(clock)}, so a forecast as of "
                f"{memory.written(time)} would hear its own future. `rkd replay` answers past rows."
            )
        names, keys = memory.known_values()
        x = np.repeat(features_at(time, encoding), len(names), axis=0)
        entries = memory.entries(x, keys[:, None], np.full(len(x), time))
        return Everyone(link.name, names, x, entries, memory.written(time))

    def _remembering(self) -> tuple[MemoryState, Encoding]:
        if self.memory is None or self.encoding is None:
            raise RkdError("This student has no memory; distil one with --link and --time-column.")
        return self.memory, self.encoding

    def _recalling(self, x: Any, neighbors: Any, wanted: int, status: Any, table: int = 0) -> Any:
        """For what the kernel did not take as it came."""
        (memory, encoding), observe = self._remembering(), wanted >= OBSERVE
        if neighbors is not None:
            raise RkdError("A student with a memory takes no neighbours: a row's links name them.")
        kind: type = type(x)
        if status == OTHER_ROWS and (rows := dict_reader(kind)(x)) is not None:
            status = self.runtime.calls[table](rows, None, wanted)
        if isinstance(status, np.ndarray) or status in MAY_HAVE_OBSERVED:
            return self.runtime.checked(status)
        entries = memory.entries(*(timed := timed_rows(x, encoding.timed[table])), table)
        if wanted == NOTHING + OBSERVE:
            return memory.observe(entries)
        return self.runtime.run(timed.x, memory.recalled(entries, observe), wanted % OBSERVE)

    def _memory_with(self, ids: Array, rows: Any, labels: Any) -> MemoryState:
        """A copy that has also observed these rows, however old, and any labels."""
        memory, encoding = self._remembering()
        timed, memory = timed_rows(rows, encoding)._replace(ids=ids), memory.copy()
        if len(ids) != len(timed.times):
            raise RkdError(f"Got {len(ids)} ids for {len(timed.times)} rows.")
        if memory.fed(0)[MADE_UP] == memory.fed(0)[LAST] > NEVER:
            timed = timed._replace(ids=ids_of_content(memory, memory.entries(*timed)))
        memory.observe(memory.entries(*timed), lenient=True)
        if link := self._forecast_link:
            memory.roster.add(link, values_in(rows, link))
        if labels is not None:
            self._observe_labels(memory, timed, labels, None)
        return memory
