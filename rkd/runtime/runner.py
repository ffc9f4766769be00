"""The one interface behind which every runtime is checked and timed: named tensors in and out."""

from typing import Any, Self

import numpy as np

from rkd.base.arrays import Array, padded, to_dense
from rkd.student.head import Head

from .example_rows import Sample
from .schema import TAG, NamedTensors, Schema, TensorSpec


class Runner:
    """Takes the schema's inputs and gives its outputs, all in host memory."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def run(self, tensors: NamedTensors) -> NamedTensors:
        self.schema.check(tensors)
        return self.infer(tensors)

    def infer(self, tensors: NamedTensors) -> NamedTensors:
        """`run` without the check. This is what a benchmark times."""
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


def tensors_of(sample: Sample, schema: Schema) -> NamedTensors:
    """Example rows as the schema's inputs."""
    tensors = _neighbor_tensors(sample, schema)
    if schema.form == "dense":
        return {"features": to_dense(sample.x)} | tensors
    if schema.form == "sparse":
        return dict(zip(("indices", "values"), padded(sample.x), strict=True)) | tensors
    rows = sample.raw_rows()
    columns = (spec for spec in schema.inputs if spec.name not in tensors)
    return {
        spec.name: _column(spec, [row[spec.name] for row in rows]) for spec in columns
    } | tensors


def _column(spec: TensorSpec, cells: list[Any]) -> Array:
    if spec.datatype == "BYTES":
        texts = ("|".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells)
        return np.array([["" if text is None else str(text)] for text in texts], object)
    return np.stack(
        [np.broadcast_to(np.array(cell, np.float64), int(spec.width)) for cell in cells]
    )


def _neighbor_tensors(sample: Sample, schema: Schema) -> NamedTensors:
    neighbors = sample.edges() if schema.form == "columns" else sample.neighbors
    if neighbors is None:
        return {}
    lengths = np.diff(neighbors.offsets)
    used = np.arange(lengths.max(initial=1)) < lengths[:, None]
    cells = {"neighbor_relations": neighbors.relations, "neighbor_weights": neighbors.weights}
    if schema.form == "columns":
        cells["neighbor_ids"] = np.array([str(one) for one in sample.ids(neighbors)], object)
    else:
        cells["neighbors"] = neighbors.keys
    tensors = {}
    for spec in schema.inputs:
        if isinstance(spec.width, str) and spec.name in cells:
            tensors[spec.name] = np.full(used.shape, spec.padding, spec.dtype)
            tensors[spec.name][used] = cells[spec.name]
    return tensors


def outputs_of(
    head: Head, logits: Array, schema: Schema, transformed: Array | None = None
) -> NamedTensors:
    """What the head makes of `logits`, as the schema's outputs. `transformed` may be given."""
    transformed = head.transform(logits) if transformed is None else transformed
    outputs = {"logits": logits, head.output: transformed}
    for spec in schema.outputs:
        if spec.name == "label":
            outputs["label"] = head.decide(transformed).reshape(len(logits), int(spec.width))
            if spec.datatype == "BYTES":
                names = np.array([str(name) for name in head.names], object)
                outputs["label"] = names[outputs["label"]]
    specs = (spec for spec in schema.outputs if spec != TAG)
    return {spec.name: outputs[spec.name].astype(spec.dtype, copy=False) for spec in specs}
