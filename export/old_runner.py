"""The one interface behind which every runtime is checked and timed."""

from typing import Any, Self

import numpy as np

from rkd.base.arrays import Array, padded, to_dense
from rkd.base.kinds import Inputs
from rkd.runtime.example_rows import Sample
from rkd.runtime.student import Student


def tensors_of(sample: Sample, inputs: Inputs) -> dict[str, Array]:
    """Rows as the named tensors that ONNX graphs and Triton models take."""
    tensors = (
        {"features": to_dense(sample.x)}
        if inputs == "dense"
        else dict(zip(("indices", "values"), padded(sample.x), strict=True))
    )
    if sample.neighbors is None:
        return tensors
    lengths = np.diff(sample.neighbors.offsets)
    used = np.arange(lengths.max(initial=1)) < lengths[:, None]
    tensors["neighbors"] = np.full(used.shape, -1)
    tensors["neighbors"][used] = sample.neighbors.keys
    return tensors


class Runner:
    """`infer(*prepare(rows))` gives float32 logits in host memory. Only `infer` is timed."""

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        raise NotImplementedError

    def infer(self, *arguments: Any) -> Array:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What really ran: the provider, device and so on."""
        return {}

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class NativeRunner(Runner):
    def __init__(self, student: Student, inputs: Inputs) -> None:
        self.inputs = inputs
        self.infer = student.logits  # type: ignore[method-assign]  # no wrapper in the timed path

    def prepare(self, sample: Sample) -> tuple[Any, ...]:
        return sample.call_arguments(self.inputs == "dense")
