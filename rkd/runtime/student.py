"""The saved student."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable
from rkd.student import saved_format, saved_network
from rkd.student.head import Classes, Regression
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network

from .cpu import Native
from .layout import LABELS, LOGITS, OUTPUTS
from .predictor import Predictor


class Student(Predictor):
    """A distilled MLP on the native CPU runtime.

    `profile` holds statistics of the training rows that exporters need, and never a row itself.
    """

    def __init__(
        self,
        network: Network,
        profile: dict[str, Any] | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        relations = network.pool.relations if network.pool else ()
        super().__init__(network.head, network.num_features, network.encoding, relations)
        self.network = network
        self.profile = profile or {}
        self.threads = threads
        self.report: dict[str, Any] | None = None
        """The run's report, on a student that `distill` has just returned."""
        self.runtime = Native(network, threads)
        self._regression, self._one_class = (
            isinstance(self.head, Regression),
            isinstance(self.head, Classes),
        )

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        answer: Array = self.runtime.call(x, neighbors, LOGITS)
        return answer if type(answer) is not int else self._helped(x, neighbors, LOGITS)

    def predict_proba(self, x: Any, neighbors: Any = None) -> Array:
        if self._regression:
            self._check_probabilities()
        answer: Array = self.runtime.call(x, neighbors, OUTPUTS)
        return answer if type(answer) is not int else self._helped(x, neighbors, OUTPUTS)

    def predict(self, x: Any, neighbors: Any = None) -> Any:
        answer = self.runtime.call(x, neighbors, LABELS)
        if type(answer) is int:
            answer = self._helped(x, neighbors, LABELS)
        return self._labels[answer] if self._one_class else self.named(answer)

    def _helped(self, x: Any, neighbors: Any, wanted: int) -> Array:
        """For what the kernel did not take as it came, and to say what is wrong."""
        if is_sparse(x) and x.format == "csr" and x.shape == (len(x.indptr) - 1, self.num_features):
            answer: Array = self.runtime.call(x.data, neighbors, wanted, x.indices, x.indptr)
            if type(answer) is not int:
                return answer
        return self.runtime.run(*self.parsed(x, neighbors), wanted)

    def logits_with(self, x: Matrix, neighbors: Neighbors | None) -> Array:
        """`logits` for callers inside rkd, who hold feature rows and keys already."""
        return self.runtime.run(x, neighbors)

    def warm_up(self) -> None:
        """Compile or load all the machine code now, so that no later call waits for it."""
        self.runtime.run(np.zeros((1, self.num_features), np.float32), None)

    def add_nodes(self, ids: Any, x: Any, neighbors: Any = None) -> Student:
        """A copy of this context student that also knows these nodes, by its own predictions."""
        if self.network.pool is None:
            raise self._takes_no_neighbors()
        keys, vectors = node_keys(ids), self.predict_proba(x, neighbors)
        if len(keys) != len(vectors):
            raise RkdError(f"Got {len(keys)} ids for {len(vectors)} rows.")
        store = self.network.pool.store.updated(keys, vectors)
        return Student(self.network.with_store(store), self.profile, threads=self.threads)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a student folder. Given a run folder, replace the student inside it."""
        folder = Path(path)
        if (folder / "student" / "student.json").exists():
            folder /= "student"
        check_replaceable(folder, overwrite, "student", "student.json")
        description, tensors = saved_network.described(self.network)
        description["profile"] = self.profile
        with atomic_folder(folder) as partial:
            saved_format.write(partial, "student", description, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> Student:
        description, tensors = saved_format.read(Path(path), "student")
        with saved_format.understood(Path(path)):
            network = saved_network.rebuilt(description, tensors)
        return cls(network, description["profile"], threads=threads)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and worker processes repack the weights; addresses mean nothing to them."""
        return _rebuilt, (self.network, self.profile, self.threads)

    def __repr__(self) -> str:
        kind = "context student" if self.network.pool else "student"
        return f"<rkd {kind} {'-'.join(map(str, self.network.widths))}>"


def _rebuilt(*parts: Any) -> Student:
    return Student(*parts[:-1], threads=parts[-1])
