"""`rkd repo`: publish a student as the next version of a Triton model."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError
from rkd.base.files import flush
from rkd.runtime.student import Student

from . import config as configs
from .contract import Contract
from .deployment import Backend, Deployment
from .fallback import fallback_flags
from .install import Installation
from .native.build import CannotBuild, check_runs_here
from .request_rules import WRONG_FROM_CACHE
from .version_files import PENDING, write_requirements, write_version


def default_name(run: Path) -> str:
    folder = run.resolve()
    name = folder.parent.name if folder.name == "student" else folder.name
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("-")[:100] or "student"


def versions(model: Path) -> list[int]:
    """As Triton reads them: by the number that a folder's name starts with."""
    found = (re.match(r"[1-9][0-9]*", path.name) for path in model.glob("*/"))
    return sorted(int(match[0]) for match in found if match)


def check_local(repository: Path) -> None:
    """As a path, s3://bucket would mean a local folder named "s3:"."""
    if re.match(r"[a-z][a-z0-9]+:/", repository.as_posix()):
        raise RkdError(
            "A repository must be a local folder, not a URL. Publish to a folder, and copy that "
            "to your store and from there to the server's disk."
        )


def publish(
    run: Path, repository: Path, name: str, triton: Installation | None = None, **flags: Any
) -> Path:
    """Return the new version's folder, which appears whole. Earlier versions stay.

    `flags` are fields of `Deployment`. Those left out, or None, stay as the model has them. A
    version that still lacks its TensorRT plan waits, with its config, in a folder named `PENDING`.

    A new model whose flags imply no backend gets the native one, or else one that `triton` has.
    """
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise RkdError(
            f"{name!r} cannot name a model: use up to 100 letters, digits, '_', '-' and '.'."
        )
    flags = {flag: value for flag, value in flags.items() if value is not None}
    check_local(repository)
    student, model = Student.load(run), repository.resolve() / name
    model.parent.parent.mkdir(parents=True, exist_ok=True)
    if not model.exists() and "backend" not in flags:
        if backend := _implied_backend(flags):
            flags["backend"] = backend
        else:
            try:
                check_runs_here(model.parent.parent)
                return _add_version(run, student, model, flags | {"backend": "native"})
            except CannotBuild as reason:
                flags |= fallback_flags(student.network, triton)
                slower = f"Using Triton's {flags['backend']} backend, which is slower."
                print(slower, reason, file=sys.stderr)
    return _add_version(run, student, model, flags)


def _implied_backend(flags: dict[str, Any]) -> Backend | None:
    if "inputs" in flags or flags.get("gpu") or flags.get("precision", "fp32") != "fp32":
        return "onnxruntime"
    return "native" if "cpu" in flags else None


def _add_version(run: Path, student: Student, model: Path, flags: dict[str, Any]) -> Path:
    repository, name = model.parent, model.name
    # Triton takes every folder in a repository for a model, so stage beside it.
    with (
        _one_at_a_time(repository.parent),
        tempfile.TemporaryDirectory(prefix=".rkd-publish-", dir=repository.parent) as scratch,
    ):
        served = configs.read(model) if model.exists() else None
        deployment = Deployment(**(_flags_of(served, model, flags) if served else flags))
        config = configs.model_config(student, name, deployment)
        number, staged = max(versions(model), default=0) + 1, Path(scratch) / name
        if served:
            config = _next_config(model, config, deployment, flags, number)
        waits = deployment.backend == "tensorrt" and not deployment.gpu
        version = staged / (PENDING if waits else str(number))
        write_version(version, run, student, deployment, configs.contract_in(config), number)
        if config != served:
            configs.write(config, version if waits and served else staged)
        if not served:
            (staged / configs.LABEL_FILE).write_bytes(configs.label_lines(student).encode())
        if deployment.backend == "python":
            write_requirements(staged)
        flush(staged)
        repository.mkdir(exist_ok=True)
        _move_in(staged, model)
        return model / version.name


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Where a folder cannot be locked, the later of two publishers fails at its rename instead."""
    if os.name != "posix":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _move_in(staged: Path, model: Path) -> None:
    """The config goes first, since it describes the old versions as well as the new."""
    try:
        if not model.exists():
            staged.rename(model)
            return
        shutil.rmtree(model / PENDING, ignore_errors=True)
        for entry in sorted(staged.iterdir(), key=Path.is_dir):
            if (model / entry.name).is_file():
                shutil.copymode(model / entry.name, entry)
            entry.replace(model / entry.name)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        raise RkdError(
            "The repository is a mount point, so nothing can move into it in one step. "
            "Use a folder inside it."
        ) from None


def _flags_of(served: Any, model: Path, flags: dict[str, Any]) -> dict[str, Any]:
    backend = configs.backend_of(served)
    if flags.get("backend", backend) != backend:
        raise _differs(model, "backend")
    kept = {
        "backend": backend,
        "inputs": configs.contract_in(served).forms[0],
        "max_batch": served.max_batch_size,
    }
    if backend == "onnxruntime":  # for TensorRT the flag says where to build, not where to run
        kept["gpu"] = any(group.kind == group.KIND_GPU for group in served.instance_group)
    if configs.CPU_PARAMETER in served.parameters:
        kept["cpu"] = served.parameters[configs.CPU_PARAMETER].string_value
    return kept | flags


def _differs(model: Path, what: str, advice: str = "") -> RkdError:
    return RkdError(
        f"This student differs from the one in {model} in its {what}, which would break that "
        f"model's callers. Publish it under another --name.{advice}"
    )


def _next_config(
    model: Path, new: Any, deployment: Deployment, flags: dict[str, Any], number: int
) -> Any:
    """The served config, with its user's edits, told of one more version and of the `flags`."""
    config = configs.read(model)
    if deployment.own:  # a model outlives the release that wrote it
        configs.declare_reasons(config)
    contract, fresh = configs.contract_in(config), configs.contract_in(new)
    before, after = _promises(config, contract), _promises(new, fresh)
    if what := next((what for what in before if before[what] != after.get(what)), None):
        advice = " A model with --backend native or --inputs columns lets its features change."
        raise _differs(model, what, advice * (what == "features" and bool(fresh.newest().encoding)))
    if config.response_cache.enable:
        config.ClearField("response_cache")
        print(f"Turning off {model.name}'s response cache. {WRONG_FROM_CACHE}", file=sys.stderr)
    config.max_batch_size = deployment.max_batch
    if deployment.backend == "native":
        config.parameters[configs.CPU_PARAMETER].string_value = deployment.cpu
    if "instances" in flags or "gpu" in flags:
        for group in config.instance_group or [config.instance_group.add()]:
            group.count = flags.get("instances", group.count)
        if "gpu" in flags:
            configs.set_device(config, deployment)
    most = {name: min(width, fresh.most[name]) for name, width in contract.most.items()}
    configs.set_contract(config, replace(contract, most=most).with_version(number, fresh.newest()))
    return config


def _promises(config: Any, contract: Contract) -> dict[str, Any]:
    """What callers rely on. Where they can send columns, the features may change."""
    takes_columns = "columns" in contract.forms

    def tensors(declared: Any) -> dict[str, Any]:
        free = {"features"} if "dense" in contract.forms else set()
        return {t.name: (t.data_type, t.name in free or list(t.dims)) for t in declared}

    return {
        "classes": contract.classes,
        "columns" if takes_columns else "inputs": tensors(config.input),
        "relations": contract.relations,
        "features": takes_columns or contract.layout,
        "outputs": tensors(config.output),
    }
