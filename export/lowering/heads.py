"""Each head's `transform` and `decide` as ONNX nodes. A new one needs a line in `HEADS`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rkd.student.head import Classes, Labels, Regression

from .builder import Value

Outputs = dict[str, Value]


def _classes(head: Classes, logits: Value, types: dict[str, str]) -> Outputs:
    probabilities = logits.op("Softmax", axis=1)
    if head.threshold is None or head.positive is None:
        label = probabilities.op("ArgMax", axis=1)
    else:
        positive = probabilities.slice(head.positive, head.positive + 1)
        label = (positive < float(head.threshold)).where(1 - head.positive, head.positive)
    if types.get("label") == "BYTES":
        label = logits.graph.gather(np.array([str(name) for name in head.names], object), label)
    return {head.output: probabilities, "label": label}


def _labels(head: Labels, logits: Value, types: dict[str, str]) -> Outputs:
    probabilities = logits.op("Sigmoid")
    thresholds = np.asarray(head.thresholds or 0.5, np.float32)
    return {head.output: probabilities, "label": probabilities.op("GreaterOrEqual", thresholds)}


def _regression(head: Regression, logits: Value, types: dict[str, str]) -> Outputs:
    kind = np.float64 if types[head.output] == "FP64" else np.float32
    return {head.output: logits.cast(kind) * kind(head.scale) + kind(head.center)}


HEADS: dict[type, Callable[[Any, Value, dict[str, str]], Outputs]] = {
    Classes: _classes,
    Labels: _labels,
    Regression: _regression,
}
"""Each gives the outputs besides `logits`. `types` has the datatype of each that is wanted."""
