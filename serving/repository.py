"""`rkd repo`: publish a student as the next version of a Triton model."""

import errno
import re
import shlex
import tempfile
from dataclasses import dataclass, replace
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from rkd import __version__
from rkd.base.errors import RkdError
from rkd.base.files import flush, write_json
from rkd.export.onnx_export import checked_onnx
from rkd.export.onnx_graph import Precision
from rkd.export.profiles import MAX_BATCH, shape_profile
from rkd.runtime.example_rows import sample_for
from rkd.runtime.runner import Inputs
from rkd.runtime.student import Student

from . import config as configs
from .config import Backend
from .contract import PARAMETER

CONFIG_FILE, BUILD_SCRIPT = "config.pbtxt", "build_plan.sh"
_RUNTIME_PACKAGES = "numba", "numpy", "safetensors", "scipy"


@dataclass(frozen=True)
class Deployment:
    """The flags of `rkd repo`."""

    backend: Backend = "onnxruntime"
    inputs: Inputs = "dense"
    precision: Precision = "fp32"
    max_batch: int = MAX_BATCH
    gpu: bool = False
    instances: int = 1

    def __post_init__(self) -> None:
        if self.backend == "python" and (self.gpu or self.precision != "fp32"):
            raise RkdError(
                "The python backend runs in fp32 on the CPU; choose onnxruntime or tensorrt."
            )
        if min(self.max_batch, self.instances) < 1:
            raise RkdError("--max-batch and --instances must be at least 1.")


def default_name(run: Path) -> str:
    folder = run.resolve()
    name = folder.parent.name if folder.name == "student" else folder.name
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("-")[:100] or "student"


def versions(model: Path) -> list[int]:
    """As Triton reads them: by the number that a folder's name starts with."""
    found = (re.match(r"[1-9][0-9]*", path.name) for path in model.glob("*/"))
    return sorted(int(match[0]) for match in found if match)


def publish(run: Path, repository: Path, name: str, deployment: Deployment) -> Path:
    """Return the new version's folder, which appears whole. Earlier versions stay."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise RkdError(
            f"{name!r} cannot name a model: use up to 100 letters, digits, '_', '-' and '.'."
        )
    student, repository = Student.load(run), repository.resolve()
    options = (
        deployment.backend,
        deployment.inputs,
        deployment.max_batch,
        deployment.gpu,
        deployment.instances,
    )
    config, model = configs.model_config(student, name, *options), repository / name
    if model.exists():
        _check_same_interface(_served_config(model), config, model)
    repository.mkdir(parents=True, exist_ok=True)
    # Triton takes every folder in a repository for a model, so stage beside it.
    with tempfile.TemporaryDirectory(prefix=".rkd-publish-", dir=repository.parent) as scratch:
        staged = Path(scratch) / name
        _write_version(staged / "1", run, student, deployment)
        (staged / CONFIG_FILE).write_text(configs.to_text(config), encoding="utf-8")
        (staged / configs.LABEL_FILE).write_text(configs.label_lines(student), encoding="utf-8")
        if deployment.backend == "python":
            _write_requirements(staged)
        flush(staged)
        if _moved(staged, model):
            return model / "1"
        while True:  # another publisher may take the number first
            served, number = _served_config(model), max(versions(model), default=0) + 1
            _check_same_interface(served, config, model)
            contract = configs.contract_in(served)
            if (updated := contract.with_encoding(number, student.encoding)) != contract:
                served.parameters[PARAMETER].string_value = updated.to_text()
                (staged / CONFIG_FILE).write_text(configs.to_text(served), encoding="utf-8")
                flush(staged)
                (staged / CONFIG_FILE).replace(model / CONFIG_FILE)
            if _moved(staged / "1", model / str(number)):
                return model / str(number)


def _moved(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise RkdError(
                "The repository is a mount point, so nothing can move into it in one step. "
                "Use a folder inside it."
            ) from None
        if error.errno not in {errno.ENOTEMPTY, errno.EEXIST}:
            raise
        return False
    return True


def _served_config(model: Path) -> Any:
    if not (model / CONFIG_FILE).is_file():
        raise RkdError(f"{model} exists and is not a Triton model. Choose another --name or --out.")
    return configs.from_text((model / CONFIG_FILE).read_text(encoding="utf-8"))


def _interface(config: Any) -> dict[str, Any]:
    contract = configs.contract_in(config)
    encoding = contract.encoding(1)
    return {
        "backend": config.backend,
        "inputs": [(tensor.name, list(tensor.dims)) for tensor in config.input],
        "number of features": contract.num_features,
        "columns": encoding
        and [replace(column, fill=[], had_gaps=False) for column in encoding.columns],
        "classes": contract.classes,
    }


def _check_same_interface(served: Any, new: Any, model: Path) -> None:
    for (what, before), after in zip(
        _interface(served).items(), _interface(new).values(), strict=True
    ):
        if before != after:
            raise RkdError(
                f"This student differs from the one in {model} in its {what}, which would break "
                "that model's callers. Publish it under another --name."
            )


def _write_version(folder: Path, run: Path, student: Student, deployment: Deployment) -> None:
    if deployment.backend == "python":
        student.save(folder)
        (folder / "model.py").write_bytes(
            resources.files("rkd.serving").joinpath("python_model.py").read_bytes()
        )
        return
    folder.mkdir(parents=True)
    sample, inputs, precision = sample_for(run, student), deployment.inputs, deployment.precision
    (folder / "model.onnx").write_bytes(checked_onnx(student, sample, inputs, precision)[0])
    if deployment.backend == "tensorrt":
        (folder / BUILD_SCRIPT).write_text(_build_script(student, deployment), encoding="utf-8")
        (folder / BUILD_SCRIPT).chmod(0o755)
        if deployment.gpu:
            from rkd.export.tensorrt_engine import checked_plan, plan_origin

            (folder / "model.plan").write_bytes(
                checked_plan(student, sample, inputs, precision, deployment.max_batch)[0]
            )
            write_json(folder / "model.plan.json", plan_origin())


def _build_script(student: Student, deployment: Deployment) -> str:
    profile = shape_profile(student, deployment.inputs, deployment.max_batch)
    flags = [
        "--onnx=model.onnx",
        "--saveEngine=plan.partial",
        "--stronglyTyped",
        "--noTF32",
        "--skipInference",
    ]
    for place, bound in enumerate(("min", "opt", "max")):
        flags.append(
            f"--{bound}Shapes="
            + ",".join("{}:{}x{}".format(name, *shapes[place]) for name, shapes in profile.items())
        )
    return (
        "#!/bin/sh\n"
        "# Run in the Triton container, on the GPU that will serve: a plan loads nowhere else.\n"
        'set -e\ncd "$(dirname "$0")"\nPATH="$PATH:/usr/src/tensorrt/bin"\n'
        f"trtexec {shlex.join(flags)}\nmv plan.partial model.plan\n"
    )


def _write_requirements(model: Path) -> None:
    lines = [
        f"# Triton's Python needs these, and rkd {__version__} or later on its own:",
        "#   pip install -r requirements.txt && pip install --no-deps /path/to/rkd",
        *(f"{package}=={metadata.version(package)}" for package in _RUNTIME_PACKAGES),
    ]
    (model / "requirements.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
