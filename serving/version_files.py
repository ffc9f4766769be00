"""What each backend finds in a version's folder."""

import shlex
from importlib import metadata, resources
from pathlib import Path

from rkd import __version__
from rkd.base.files import write_json
from rkd.export.onnx_export import checked_onnx
from rkd.export.profiles import shape_profile
from rkd.export.samples import sample_for
from rkd.runtime.example_rows import dated, latest_time
from rkd.runtime.student import Student

from .config import CONFIG_FILE
from .contract import Contract, Interface
from .deployment import Deployment
from .example import NEXT_TIME_FILE
from .native.build import LIBRARY, library
from .request_rules import VERSION_FILE

PENDING, BUILD_SCRIPT = "pending", "build_plan.sh"
_RUNTIME_PACKAGES = "numba", "numpy", "safetensors"


def write_version(
    folder: Path,
    run: Path,
    student: Student,
    deployment: Deployment,
    contract: Contract,
    number: int,
) -> None:
    interface = Interface.of(student.network)
    new_features = interface.layout != contract.layout
    if deployment.backend == "python":
        student.save(folder)
        model = resources.files("rkd.serving").joinpath("python_model.py")
        (folder / "model.py").write_bytes(model.read_bytes())
        write_json(folder / VERSION_FILE, {"tag": interface.tag, "new_features": new_features})
    elif deployment.backend == "native":
        from .native.plan_file import write_plan

        folder.mkdir(parents=True)
        (folder / LIBRARY).write_bytes(library(deployment.cpu))
        write_plan(folder, student, deployment.cpu, new_features)
    else:
        folder.mkdir(parents=True)
        _write_graph(folder, run, student, deployment, number)
    if student.memory:
        write_json(folder / NEXT_TIME_FILE, dated(student.network, [{}], latest_time(student))[0])


def _write_graph(
    folder: Path, run: Path, student: Student, deployment: Deployment, number: int
) -> None:
    arguments = student, sample_for(run, student), deployment.inputs, deployment.precision
    tag = Interface.of(student.network).tag
    in_onnxruntime = deployment.backend == "onnxruntime"
    cuda = in_onnxruntime and deployment.gpu
    graph = checked_onnx(*arguments, tag=tag, doubles=in_onnxruntime, cuda=cuda)[0]
    (folder / "model.onnx").write_bytes(graph)
    if in_onnxruntime:
        return
    (folder / BUILD_SCRIPT).write_bytes(_build_script(student, deployment, number).encode())
    (folder / BUILD_SCRIPT).chmod(0o755)
    if deployment.gpu:
        from rkd.export.tensorrt_engine import checked_plan, plan_origin

        plan = checked_plan(*arguments, deployment.max_batch, tag=tag)[0]
        (folder / "model.plan").write_bytes(plan)
        write_json(folder / "model.plan.json", plan_origin())


def _build_script(student: Student, deployment: Deployment, number: int) -> str:
    profile = shape_profile(student, deployment.inputs, deployment.max_batch)
    flags = ["--onnx=model.onnx", "--saveEngine=plan.partial"]
    flags += ["--stronglyTyped", "--noTF32", "--skipInference"]
    for place, bound in enumerate(("min", "opt", "max")):
        shapes = ("{}:{}x{}".format(name, *shapes[place]) for name, shapes in profile.items())
        flags.append(f"--{bound}Shapes={','.join(shapes)}")
    return f"""#!/bin/sh
# Run in the Triton container, on the GPU that will serve: a plan loads nowhere else.
set -e
cd "$(dirname "$0")"
PATH="$PATH:/usr/src/tensorrt/bin"
trtexec {shlex.join(flags)}
mv plan.partial model.plan
# Triton sees the version only now that it has a plan.
if [ "${{PWD##*/}}" = {PENDING} ]; then
    if [ -f {CONFIG_FILE} ]; then mv {CONFIG_FILE} ..; fi
    cd .. && mv -T {PENDING} {number}
fi
"""


def write_requirements(model: Path) -> None:
    lines = [
        f"# Triton's Python needs these, and rkd {__version__} with no extra:",
        "#   pip install -r requirements.txt /path/to/rkd",
        *(f"{package}=={metadata.version(package)}" for package in _RUNTIME_PACKAGES),
    ]
    (model / "requirements.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
