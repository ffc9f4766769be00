"""The saved student."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable
from rkd.student import saved_format
from rkd.student.network import Network
from rkd.student.node_store import Context, node_keys

from .cpu import Native
from .links import NO_LINKS, links_of
from .predictor import Predictor

if TYPE_CHECKING:
    from rkd.student.encoding import Encoding


class Student(Predictor):
    """A distilled MLP on the native CPU runtime.

    `profile` holds statistics of the training rows that exporters need, and never a row itself.
    """

    def __init__(
        self,
        network: Network,
        classes: list[str] | list[int],
        encoding: Encoding | None = None,
        profile: dict[str, Any] | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        super().__init__(classes, network.num_features, encoding)
        self.network = network
        self.profile = profile or {}
        self.threads = threads
        self.report: dict[str, Any] | None = None
        """The run's report, on a student that `distill` has just returned."""
        self.runtime = Native(network, threads)

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        if type(x) is not np.ndarray:
            x = self._encoded(x)
        if neighbors is None:
            return self.runtime.logits(x, NO_LINKS)
        if self.network.context is None:
            raise self._takes_no_neighbors()
        shape = x.shape if hasattr(x, "shape") else np.shape(x)
        return self.runtime.logits(x, links_of(neighbors, shape[0] if len(shape) > 1 else 1))

    def add_nodes(self, ids: Any, x: Any, neighbors: Any = None) -> Student:
        """A copy of this context student that also knows these nodes, by its own predictions."""
        if self.network.context is None:
            raise self._takes_no_neighbors()
        keys, vectors = node_keys(ids), self.predict_proba(x, neighbors)
        if len(keys) != len(vectors):
            raise RkdError(f"Got {len(keys)} ids for {len(vectors)} rows.")
        network = replace(self.network, context=self.network.context.updated(keys, vectors))
        return Student(network, self.classes, self.encoding, self.profile, threads=self.threads)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a student folder. Given a run folder, replace the student inside it."""
        folder = Path(path)
        if (folder / "student" / "student.json").exists():
            folder /= "student"
        check_replaceable(folder, overwrite, "student", "student.json")
        network = self.network
        tensors = {f"weight.{n}": weight for n, weight in enumerate(network.weights)}
        tensors |= {f"bias.{n}": bias for n, bias in enumerate(network.biases)}
        tensors |= saved_format.scaling_tensors(network.scaling)
        if network.context:
            tensors |= {"context.keys": network.context.keys}
            tensors |= {"context.vectors": network.context.vectors}
        description = {
            "layers": network.widths,
            "activation": "relu",
            "classes": self.classes,
            "encoding": self.encoding.to_json() if self.encoding else None,
            "profile": self.profile,
        }
        with atomic_folder(folder) as partial:
            saved_format.write(partial, "student", description, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> Student:
        description, tensors = saved_format.read(Path(path), "student")
        has_context = "context.keys" in tensors
        layers = range(len(description["layers"]) - 1)
        network = Network(
            [tensors[f"weight.{n}"] for n in layers],
            [tensors[f"bias.{n}"] for n in layers],
            saved_format.stored_scaling(tensors),
            Context(tensors["context.keys"], tensors["context.vectors"]) if has_context else None,
        )
        encoding = None
        if description["encoding"]:
            from rkd.student.encoding import Encoding

            encoding = Encoding.from_json(description["encoding"])
        return cls(
            network, description["classes"], encoding, description["profile"], threads=threads
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and worker processes repack the weights; addresses mean nothing to them."""
        return _rebuilt, (self.network, self.classes, self.encoding, self.profile, self.threads)

    def __repr__(self) -> str:
        kind = "context student" if self.network.context else "student"
        return f"<rkd {kind} {'-'.join(map(str, self.network.widths))}>"


def _rebuilt(*parts: Any) -> Student:
    return Student(*parts[:-1], threads=parts[-1])
