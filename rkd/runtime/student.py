"""The saved student."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, as_list
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable, read_despite_replacing
from rkd.student import saved_format, saved_network
from rkd.student.keys import node_keys
from rkd.student.network import Network
from rkd.student.operations import Heard

from .cells import cells_of, dict_reader
from .checks import check_network
from .cpu import Native
from .explainer import Explainer
from .layout import LABELS, LOGITS, OUTPUTS
from .memory_state import MEMORY_FILES, MemoryState
from .neighbor_lists import plain_lists
from .notebook import Verdict, html_of, verdict_in
from .observer import Observer
from .timed_rows import timed_rows

_CSR_TYPES = "csr_array", "csr_matrix"
_NO_ID = "", "None", "nan", "<NA>"


class Student(Observer):
    """A distilled MLP on the native CPU runtime.

    `profile` holds statistics of the training rows that exporters need, and never a row itself.
    `weights_of` is a student that differs only in what it stores, whose packed weights it shares.
    A network that recalls has a `memory`, which by default starts empty.
    """

    def __init__(
        self,
        network: Network,
        profile: dict[str, Any] | None = None,
        *,
        threads: int | None = None,
        weights_of: Student | None = None,
        memory: MemoryState | None = None,
    ) -> None:
        relations = network.pool.relations if network.pool else ()
        super().__init__(network.head, network.num_features, network.encoding, relations)
        self.network = network
        self.profile = profile or {}
        self.threads = threads
        self.report: dict[str, Any] | None = None
        """The run's report, on a student that `distill` has just returned."""
        self.run_verdict: Verdict | None = None
        """That of the run folder that it was loaded from, for a notebook to show."""
        self.memory = memory or (MemoryState(network.recall) if network.recall else None)
        like = weights_of.runtime if weights_of else None
        self.runtime: Native = Native(network, threads, like, self.memory)
        self._has_probabilities = self.head.has_probabilities

    def logits(self, x: Any, neighbors: Any = None, observe: bool = False) -> Array:
        wanted = self._observing(LOGITS, x) if observe else LOGITS
        answer: Array | int = self.runtime.call(x, neighbors, wanted)
        return (
            answer if isinstance(answer, np.ndarray) else self._helped(x, neighbors, wanted, answer)
        )

    def predict_proba(self, x: Any, neighbors: Any = None, observe: bool = False) -> Array:
        if not self._has_probabilities:
            self._check_probabilities()
        wanted = self._observing(OUTPUTS, x) if observe else OUTPUTS
        answer: Array | int = self.runtime.call(x, neighbors, wanted)
        return (
            answer if isinstance(answer, np.ndarray) else self._helped(x, neighbors, wanted, answer)
        )

    def predict(self, x: Any, neighbors: Any = None, observe: bool = False) -> Any:
        """With `observe`, each row is answered and then remembered, in order of time."""
        wanted = self._observing(LABELS, x) if observe else LABELS
        answer = self.runtime.call(x, neighbors, wanted)
        if not isinstance(answer, np.ndarray):
            answer = self._helped(x, neighbors, wanted, answer)
        return self.named(answer)

    def _helped(self, x: Any, neighbors: Any, wanted: int, status: Any) -> Any:
        """For what the kernel did not take as it came. The reference says what is wrong, if any."""
        if self.memory:
            return self._recalling(x, neighbors, wanted, status)
        if neighbors is not None:
            neighbors = plain_lists(neighbors)
        if isinstance(answer := self._converted(x, neighbors, wanted), np.ndarray):
            return answer
        x, link_keys = self._parsed_rows(x)
        unread = neighbors is not None and link_keys is None
        if unread and isinstance(answer := self.runtime.attempt(x, neighbors, wanted), np.ndarray):
            return answer
        return self.runtime.run(x, self._parsed_neighbors(neighbors, x.shape[0], link_keys), wanted)

    def _converted(self, x: Any, neighbors: Any, wanted: int) -> Any:
        """The kernel's answer or status, if `x` is quick to put in a form that it reads."""
        kind: type = type(x)
        if kind.__name__ in _CSR_TYPES:
            if x.shape == (len(indptr := x.indptr) - 1, self.num_features):
                return self.runtime.call(x.data, neighbors, wanted, x.indices, indptr)
        elif self.encoding and kind is not np.ndarray:
            if (rows := dict_reader(kind)(x)) is not None:
                return self.runtime.call(rows, neighbors, wanted)
            if cells := cells_of(x, self.encoding):
                return self.runtime.call(cells[0], neighbors, wanted)
        return None

    def logits_with(self, x: Matrix, neighbors: Heard) -> Array:
        """`logits` for callers inside rkd, who hold feature rows and what they hear already."""
        return self.runtime.run(x, neighbors)

    def warm_up(self) -> None:
        """Compile or load all the machine code now, so that no later call waits for it."""
        recall = self.network.recall
        heard = np.zeros((1, recall.width), np.float32) if recall else None
        self.runtime.run(np.zeros((1, self.num_features), np.float32), heard)

    def _explained(
        self, rows: Any, neighbors: Any, place: int, top: int | None, observe: bool
    ) -> tuple[Student, Array, list[dict[str, float]]]:
        if observe:
            self._observing(LOGITS, rows)
        if self.memory and neighbors is not None:
            raise RkdError("A student with a memory takes no neighbours: a row's links name them.")
        if found := self.explainer.of_dicts(rows, neighbors, place, top, observe):
            return self, *found
        if not self.memory:
            return self, *self.explainer.explained(*self.parsed(rows, neighbors), place, top)
        memory, encoding = self._remembering()
        timed = timed_rows(rows, encoding)
        recalled = memory.recalled(memory.entries(*timed), observe)
        return self, *self.explainer.explained(timed.x, recalled, place, top)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.network, self.profile.get("baseline"), self.runtime)

    def add_nodes(self, ids: Any, x: Any, neighbors: Any = None, labels: Any = None) -> Student:
        """A copy of this context student that also knows these nodes, and their labels if given.

        The copy shares the weights and the stored nodes, so it costs by what is added.
        """
        from rkd.student.node_encoder import with_nodes

        if self.memory:
            memory = self._memory_with(self._keys_of(ids), x, labels)
            return Student(
                self.network, self.profile, threads=self.threads, weights_of=self, memory=memory
            )
        if self.network.pool is None:
            raise self._takes_no_neighbors()
        x, neighbors = self.parsed(x, neighbors)
        keys, y = self._keys_of(ids), None if labels is None else self.head.y_of(labels)
        for name, given in ("ids", keys), ("labels", y):
            if given is not None and len(given) != x.shape[0]:
                raise RkdError(f"Got {len(given)} {name} for {x.shape[0]} rows.")
        if not len(keys):
            return self
        network = with_nodes(self.network, keys, x, neighbors, y, self.logits_with(x, neighbors))
        return Student(network, self.profile, threads=self.threads, weights_of=self)

    def _keys_of(self, ids: Any) -> Array:
        listed = as_list(ids)
        if any(not isinstance(one, int) and str(one).strip() in _NO_ID for one in listed):
            raise RkdError("Every node to add needs an id.")
        if nested := [one for one in listed if isinstance(one, list | tuple | bytes)]:
            raise RkdError(f"An id must be text or a number, not {nested[0]!r:.60}.")
        return node_keys(listed, self.encoding.id_digits if self.encoding else 0)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a student folder. Given a run folder, replace the student inside it."""
        folder = Path(path)
        if (folder / "student" / "student.json").exists():
            folder /= "student"
        check_replaceable(folder, overwrite, "student", "student.json")
        description, tensors = saved_network.described(self.network)
        description["profile"] = self.profile
        with atomic_folder(folder, ours=MEMORY_FILES) as partial:
            saved_format.write(partial, "student", description, tensors)
            if self.memory:
                self.memory.save(partial)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> Student:
        folder = Path(path)

        def read() -> Student:
            description, tensors = saved_format.read(folder, "student", mapped=True)
            with saved_format.understood(folder):
                network = saved_network.rebuilt(description, tensors)
                profile = description["profile"]
                check_network(network)
                own = saved_format.folder_of(folder, "student")
                memory = MemoryState.load(own, network.recall) if network.recall else None
            student = cls(network, profile, threads=threads, memory=memory)
            student.run_verdict = verdict_in(folder)
            return student

        return read_despite_replacing(read, folder, folder / "student")

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and worker processes repack the weights; addresses mean nothing to them."""
        parts = self.network, self.profile, self.threads, self.memory
        return _rebuilt, parts, {"report": self.report, "run_verdict": self.run_verdict}

    def _repr_html_(self) -> str:
        return html_of(self)

    def __repr__(self) -> str:
        kind = "context student" if self.network.pool else "student"
        kind = "student with a memory" if self.memory else kind
        return f"<rkd {kind} {'-'.join(map(str, self.network.widths))}>"


def _rebuilt(*parts: Any) -> Student:
    return Student(*parts[:2], threads=parts[2], memory=parts[3])
