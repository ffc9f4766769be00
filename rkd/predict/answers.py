"""A chunk of rows to a table of answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.runtime.student import Student
from rkd.student.head import Classes, Head, Labels, Regression

from .inputs import Chunk


class Scorer:
    def __init__(self, student: Student, explain: bool = False) -> None:
        self.student, self.explains = student, explain

    @property
    def extra_outputs(self) -> int:
        return len(self.student.explainer.names) if self.explains else 0

    def score(self, chunk: Chunk) -> pa.Table:
        head = self.student.network.head
        outputs = head.transform(self.student.logits_with(chunk.x, chunk.neighbors))
        columns = {"id": chunk.ids, **_ANSWERS[type(head)](head, outputs)}
        if self.explains:
            explainer = self.student.explainer
            parts = explainer.contributions(chunk.x, chunk.neighbors).astype(np.float32)
            names = (f"contribution_{name}" for name in explainer.names)
            columns |= dict(zip(names, parts.T, strict=True))
        return pa.table(columns)


def _of_classes(head: Head, outputs: Array) -> dict[str, Any]:
    return {"label": pa.array(head.names).take(head.decide(outputs)), **_chances(head, outputs)}


def _of_labels(head: Head, outputs: Array) -> dict[str, Any]:
    decided = head.decide(outputs)
    names = pa.array(list(map(str, head.names))).take(decided.nonzero()[1])
    lists = pa.ListArray.from_arrays(np.r_[0, decided.sum(axis=1).cumsum()], names)
    return {"labels": pc.binary_join(lists, "|"), **_chances(head, outputs)}


def _chances(head: Head, outputs: Array) -> dict[str, Array]:
    return {f"p_{name}": p for name, p in zip(head.names, outputs.T, strict=True)}


_ANSWERS: dict[type, Callable[[Head, Array], dict[str, Any]]] = {
    Classes: _of_classes,
    Labels: _of_labels,
    Regression: lambda head, outputs: {"prediction": head.decide(outputs)},
}
"""The columns that follow `id`."""
