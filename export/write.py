"""`rkd export`."""

from dataclasses import asdict
from pathlib import Path

from rkd.base.errors import RkdError
from rkd.base.files import atomic_file, write_json
from rkd.export.old_runner import Inputs
from rkd.runtime.example_rows import sample_for
from rkd.runtime.student import Student

from .onnx_export import checked_onnx
from .onnx_graph import Precision
from .parity import Parity

_NEVER_MODELS = {".json", ".safetensors", ".html", ".csv", ".tsv", ".parquet", ".npz", ".npy"}


def export(run: Path, out: Path, format: str, precision: Precision, inputs: Inputs) -> Parity:
    """A TensorRT plan gets `out`.json beside it, saying where it can be loaded."""
    if out.suffix.lower() in _NEVER_MODELS:
        raise RkdError(f"{out} is not a name for a model; end it with .onnx or .plan.")
    student = Student.load(run)
    sample = sample_for(run, student)
    if format == "onnx":
        model, parity = checked_onnx(student, sample, inputs, precision)
    else:
        from .tensorrt_engine import checked_plan, plan_origin

        model, parity = checked_plan(student, sample, inputs, precision)
        write_json(
            out.with_name(f"{out.name}.json"),
            plan_origin() | {"precision": precision} | asdict(parity),
        )
    with atomic_file(out) as partial:
        partial.write_bytes(model)
    return parity
