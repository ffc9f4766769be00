"""A chunk of rows to a table of answers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.runtime.student import Student
from rkd.student.head import Classes, Head, Labels

from .inputs import Chunk


class Scorer:
    def __init__(self, student: Student, explain: bool = False) -> None:
        self.student, self.explainer = student, None
        if explain:
            from rkd.student.explain import Explainer

            self.explainer = Explainer(student.network, student.profile.get("baseline"))

    @property
    def extra_outputs(self) -> int:
        return len(self.explainer.names) if self.explainer else 0

    def score(self, chunk: Chunk) -> pa.Table:
        head = self.student.network.head
        outputs = head.transform(self.student.logits_with(chunk.x, chunk.neighbors))
        columns = {"id": chunk.ids, **_answers(head, outputs)}
        if self.explainer:
            parts = self.explainer.contributions(chunk.x, chunk.neighbors).astype(np.float32)
            names = (f"contribution_{name}" for name in self.explainer.names)
            columns |= dict(zip(names, parts.T, strict=True))
        return pa.table(columns)


def _answers(head: Head, outputs: Array) -> dict[str, Any]:
    decided = head.decide(outputs)
    if not isinstance(head, Classes | Labels):
        return {"prediction": decided}
    chances = {f"p_{name}": p for name, p in zip(head.names, outputs.T, strict=True)}
    if isinstance(head, Classes):
        return {"label": pa.array(head.names).take(decided), **chances}
    names = pa.array(list(map(str, head.names))).take(decided.nonzero()[1])
    lists = pa.ListArray.from_arrays(np.r_[0, decided.sum(axis=1).cumsum()], names)
    return {"labels": pc.binary_join(lists, "|"), **chances}
