"""What local and served students have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rkd.base.arrays import Array, softmax
from rkd.base.errors import RkdError

if TYPE_CHECKING:
    from rkd.student.encoding import Encoding
    from rkd.student.head import Head


class Predictor:
    """`x` is raw rows: NumPy, SciPy sparse, or a data frame with the training table's columns.

    `neighbors`, for a context student, is each row's list of neighbour ids.
    """

    def __init__(self, head: Head, num_features: int, encoding: Encoding | None) -> None:
        self.head = head
        self.classes = classes = getattr(head, "names", [])
        self.num_features = num_features
        self.encoding = encoding
        self._labels = np.array(
            classes, object if classes and isinstance(classes[0], str) else np.int64
        )

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        """float32 `[rows, classes]`."""
        raise NotImplementedError

    def predict_proba(self, x: Any, neighbors: Any = None) -> Array:
        """Calibrated probabilities, `[rows, classes]`, in the order of `classes`."""
        return softmax(self.logits(x, neighbors))

    def predict(self, x: Any, neighbors: Any = None) -> Array:
        """The likeliest of `classes` for each row."""
        labels: Array = self._labels[self.logits(x, neighbors).argmax(1)]
        return labels

    def _encoded(self, x: Any) -> Any:
        """Tables become feature rows; anything else passes through."""
        if not isinstance(x, dict) and not hasattr(x, "columns"):
            return x
        from rkd.data.tables.encode import encode_frame

        return encode_frame(x, self.encoding, self.num_features)

    @staticmethod
    def _takes_no_neighbors() -> RkdError:
        return RkdError("This student takes no neighbours; distil one with --student context.")
