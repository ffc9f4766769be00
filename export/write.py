"""`rkd export`."""

from dataclasses import asdict
from pathlib import Path

from rkd.base.errors import RkdError
from rkd.base.files import atomic_file, write_json
from rkd.base.kinds import InputForm, Precision
from rkd.runtime.student import Student

from .onnx_export import checked_onnx
from .onnx_graph import refuse_a_memory
from .parity import Parity
from .samples import sample_for

_MODELS = {".onnx", ".plan", ".engine", ".trt"}
_NEVER_MODELS = {".json", ".safetensors", ".html", ".csv", ".tsv", ".parquet", ".npz", ".npy"}


def _is_part_of_a_run(file: Path) -> bool:
    """Of any run or saved student, not only the one being exported. An earlier export is not."""
    if not file.exists() or _MODELS & set(file.suffixes):
        return False
    if (file.parent / "student" / "student.json").exists():
        return file.suffix in _NEVER_MODELS
    in_a_part = (file.parent.parent / "student" / "student.json").exists()
    return (file.parent / "student.json").exists() or (
        in_a_part and file.parent.name in {"teacher", "trees"}
    )


def export(run: Path, out: Path, format: str, precision: Precision, inputs: InputForm) -> Parity:
    """A TensorRT plan gets `out`.json beside it, saying where it can be loaded."""
    if out.resolve().suffix.lower() in _NEVER_MODELS or not out.name:
        raise RkdError(f"{out.resolve()} is not a name for a model; end it with .onnx or .plan.")
    origin = out.with_name(f"{out.name}.json")
    for file in [out] if format == "onnx" else [out, origin]:
        if _is_part_of_a_run(file.resolve()):
            raise RkdError(f"{file.resolve()} is one of a run's own files. Name another --out.")
    student = Student.load(run)
    refuse_a_memory(student.network)
    sample = sample_for(run, student)
    if format == "onnx":
        model, parity = checked_onnx(student, sample, inputs, precision)
    else:
        from .tensorrt_engine import checked_plan, plan_origin

        model, parity = checked_plan(student, sample, inputs, precision)
        write_json(origin, plan_origin() | {"precision": precision} | asdict(parity))
    with atomic_file(out) as partial:
        partial.write_bytes(model)
    return parity
