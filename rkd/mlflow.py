"""The student as an MLflow model, with a pyfunc flavour. Nothing here imports torch."""

import os
import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__
from .base.errors import RkdError, needing
from .runtime.student import Student
from .training.settings import check_choice

with needing("mlflow"):
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature, infer_signature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType, Array

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "rkd"
_STUDENT = "data/student"
"""Where MLflow copies the student's folder to."""
_REQUIREMENTS = "llvmlite", "numba", "numpy", "pandas", "pyarrow", "safetensors", "scipy"
_METHODS = "predict", "predict_proba", "logits"
_FEATURES, _NEIGHBORS = "features", "neighbors"
_TYPES = {str: "string", bool: "boolean", int: "long", float: "double"}


def save_model(
    student: Student,
    path: str | os.PathLike[str],
    *,
    signature: Any = None,
    input_example: Any = None,
    mlflow_model: Any = None,
    **options: Any,
) -> None:
    """Write a new model folder. The `options` are those of `mlflow.pyfunc.save_model`.

    By default the signature is the student's own, with the types of any `input_example`.
    """
    if not isinstance(student, Student):
        raise RkdError(
            f"Expected a student, not {type(student).__name__}. Give what rkd.load or distill "
            "returned, or a fitted estimator's student_."
        )
    model = mlflow_model or Model()
    model.add_flavor(FLAVOR_NAME, rkd_version=__version__, data=_STUDENT)
    # The model carries rkd's code. As a requirement, its name would fetch whatever bears it in
    # the package index.
    code = [str(Path(__file__).parent), *(options.pop("code_paths", None) or ())]
    if not options.get("pip_requirements") and not options.get("conda_env"):
        pinned = [f"{name}=={metadata.version(name)}" for name in _REQUIREMENTS]
        options["pip_requirements"] = [
            *pinned,
            *(options.pop("extra_pip_requirements", None) or ()),
        ]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        student.save(folder := Path(scratch, Path(_STUDENT).name))
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__name__,
            data_path=str(folder),
            code_paths=code,
            mlflow_model=model,
            signature=_signature(student, input_example) if signature is None else signature,
            input_example=input_example,
            **options,
        )


def log_model(student: Student, name: str = "student", **options: Any) -> Any:
    """Log it to the active run, and give MLflow's `ModelInfo`.

    The `options` are those of `save_model`, and MLflow's own, such as `registered_model_name`.
    """
    flavor = sys.modules[__name__]
    return Model.log(artifact_path=None, name=name, flavor=flavor, student=student, **options)


def load_model(model_uri: str | os.PathLike[str], dst_path: str | None = None) -> Student:
    """The student itself, from a model's folder or any of MLflow's URIs."""
    uri = os.fspath(model_uri)
    folder = Path(mlflow.artifacts.download_artifacts(artifact_uri=uri, dst_path=dst_path))
    if FLAVOR_NAME not in Model.load(folder).flavors:
        raise RkdError(f"{uri} is an MLflow model, but not of a student.")
    return Student.load(folder / _STUDENT)


def _signature(student: Student, input_example: Any) -> Any:
    inputs = _inputs(student) if input_example is None else infer_signature(input_example).inputs
    head = student.head
    kind: Any = _TYPES[type(head.names[-1]) if head.names else float]
    kind = kind if head.exclusive or not head.names else Array(ColSpec(kind).type)
    method = ParamSpec("method", "string", _METHODS[0])
    return ModelSignature(inputs, Schema([ColSpec(kind)]), ParamSchema([method]))


def _inputs(student: Student) -> Any:
    """A column may be of any type, since the student checks each cell and MLflow converts few.

    It would refuse int64 for a double, a categorical for a string, and any time with a zone.
    """
    hears = _takes_neighbors(student)
    if student.encoding is None:
        if len(student.relations) > 1:
            raise RkdError(
                "An MLflow tensor cannot carry several kinds of neighbour. Distil this student "
                "from tables, or serve it on Triton."
            )
        name = _FEATURES if hears else None
        features = TensorSpec(np.dtype(np.float32), (-1, student.num_features), name)
        return Schema([features, *[TensorSpec(np.dtype(np.int64), (-1, -1), _NEIGHBORS)] * hears])
    names = [column.name for column in student.encoding.columns]
    if hears and _NEIGHBORS in names:
        raise RkdError(f"The column {_NEIGHBORS!r} has the name of the neighbours' ids; rename it.")
    neighbors = ColSpec(AnyType(), _NEIGHBORS, required=False)
    return Schema([*(ColSpec(AnyType(), name) for name in names), *[neighbors] * hears])


def _takes_neighbors(student: Student) -> bool:
    return any(not relation.link for relation in student.relations)


class _Pyfunc:
    """It only asks, so a memory stays as it was saved."""

    def __init__(self, student: Student) -> None:
        self.student = student

    def get_raw_model(self) -> Student:
        return self.student

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> Any:
        check_choice("method", method := (params or {}).get("method", _METHODS[0]), _METHODS)
        neighbors = None
        if _takes_neighbors(self.student) and hasattr(rows, "keys") and _NEIGHBORS in rows:
            neighbors = list(rows[_NEIGHBORS])
            rows = rows if self.student.encoding else rows[_FEATURES]
        return getattr(self.student, method)(rows, neighbors)


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by its name."""
    return _Pyfunc(Student.load(path))
