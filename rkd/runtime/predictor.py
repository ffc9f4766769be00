"""What local and served students have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.student.head import Head
from rkd.student.plain_cells import UnusualCell

from .cells import only_lists, require_table_readers
from .feature_rows import as_rows
from .neighbor_lists import parsed_neighbors, with_links

if TYPE_CHECKING:
    from rkd.student.encoding import Encoding
    from rkd.student.neighbors import Neighbors, Relation


class Explained(NamedTuple):
    """What `predict`, `predict_proba` (None for a regression) and `explain` give."""

    answers: Any
    probabilities: Array | None
    reasons: list[dict[str, float]]


class Predictor:
    """`x` is raw rows: a dict, a list of dicts, a data frame, or a NumPy or SciPy matrix.

    `neighbors`, for a context student, has each row's list of ids or `(id, weight)` tuples, or its
    dict of such lists by relation.
    """

    def __init__(
        self,
        head: Head,
        num_features: int,
        encoding: Encoding | None,
        relations: Sequence[Relation] = (),
    ) -> None:
        self.head = head
        self.classes = head.names
        self.num_features = num_features
        self.encoding = encoding
        self.relations = tuple(relations)
        self.named = head.naming()
        """What `predict` gives, from what `Head.decide` gives."""

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        """float32 `[rows, outputs]`: the last layer's outputs."""
        raise NotImplementedError

    def predict_proba(self, x: Any, neighbors: Any = None) -> Array:
        """Calibrated probabilities, `[rows, classes]`, in the order of `classes`."""
        self._check_probabilities()
        return self.head.transform(self.logits(x, neighbors))

    def predict(self, x: Any, neighbors: Any = None) -> Any:
        """For each row: its class, its list of labels, or its predicted number."""
        return self.named(self.head.decide(self.head.transform(self.logits(x, neighbors))))

    def explain(
        self,
        rows: Any,
        neighbors: Any = None,
        target: str | int | None = None,
        top: int | None = None,
    ) -> list[dict[str, float]]:
        """For each row, what each column and relation adds to the score of `target`.

        With `top`, only so many: those that add most, the greatest first.
        """
        return self._explained(rows, neighbors, self._place_to_explain(target, top), top, False)[2]

    def predict_and_explain(
        self,
        rows: Any,
        neighbors: Any = None,
        target: str | int | None = None,
        top: int | None = None,
        observe: bool = False,
    ) -> Explained:
        """Answers with their reasons, both from one state of any memory."""
        place = self._place_to_explain(target, top)
        answering, logits, reasons = self._explained(rows, neighbors, place, top, observe)
        head, outputs = answering.head, answering.head.transform(logits)
        answers = answering.named(head.decide(outputs))
        return Explained(answers, outputs if head.has_probabilities else None, reasons)

    def _explained(
        self, rows: Any, neighbors: Any, place: int, top: int | None, observe: bool
    ) -> tuple[Predictor, Array, list[dict[str, float]]]:
        """The student that answered, which a server may replace, and its logits and reasons."""
        raise NotImplementedError

    def _place_to_explain(self, target: str | int | None, top: int | None) -> int:
        if top is not None and not (isinstance(top, int | np.integer) and top > 0):
            raise RkdError(f"top must be a whole number from 1 up, not {top!r}.")
        if target is None:
            return -1
        if (place := self.head.place(target)) < 0:
            raise RkdError(f"This student has no class or label {target!r} to explain.")
        return place

    def parsed(self, x: Any, neighbors: Any = None) -> tuple[Matrix, Neighbors | None]:
        """The checked features and the neighbours, links included, of anything that a user passes.

        This is the reference: it takes every form, and says what is wrong with any other.
        """
        x, link_keys = self._parsed_rows(x)
        return x, self._parsed_neighbors(neighbors, x.shape[0], link_keys)

    def _parsed_rows(self, x: Any) -> tuple[Matrix, Array | None]:
        """With the link keys `[rows, links]`, if there are any to look up."""
        if not is_table(x) and not (self.encoding and isinstance(x, list) and not x):
            return as_rows(x, self.num_features), None
        x, link_keys = self._encoded(x)
        linked = self.relations and link_keys.shape[1]
        return as_rows(x, self.num_features), link_keys if linked else None

    def _parsed_neighbors(self, given: Any, rows: int, link_keys: Array | None) -> Neighbors | None:
        neighbors = None
        if given is not None:
            if not self.relations:
                raise self._takes_no_neighbors()
            neighbors = parsed_neighbors(given, rows, self.relations, self.encoding)
        if link_keys is None or self.encoding is None:
            return neighbors
        return with_links(neighbors, link_keys, self.relations, self.encoding)

    def _encoded(self, x: Any) -> tuple[Matrix, Array]:
        rows, why = [x] if isinstance(x, Mapping) else x, "Reading this table"
        dicts = isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)
        # Only the table readers can tell a row of lists from a dict of columns.
        if self.encoding and dicts and (rows is x or not only_lists(self.encoding)):
            try:
                return self.encoding.encode(rows)
            except UnusualCell as error:
                why = f"{error} Reading it as a table"
        require_table_readers(why)
        from rkd.data.tables.encode import encode_rows

        return encode_rows(x, self.encoding, self.num_features)

    def _check_probabilities(self) -> None:
        if not self.head.has_probabilities:
            raise RkdError("This student predicts a number, not probabilities: call predict.")

    @staticmethod
    def _takes_no_neighbors() -> RkdError:
        return RkdError("This student takes no neighbours; distil one with --student context.")


def is_table(x: Any) -> bool:
    """Whether its values go by column name, and not by position."""
    if isinstance(x, np.ndarray | np.void):
        return x.dtype.names is not None
    if isinstance(x, list | tuple) and not hasattr(x, "_asdict"):
        return len(x) > 0 and is_table(x[0])
    named = "keys", "_asdict", "columns", "column_names"
    return not is_sparse(x) and any(hasattr(type(x), name) for name in named)
