"""The hardware and versions that go beside every measurement."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from rkd import __version__
from rkd.base.threads import usable_cores

_PACKAGES = (
    *("numpy", "numba", "scipy", "torch", "torch-geometric", "onnx", "onnxruntime"),
    *("onnxruntime-gpu", "openvino", "tensorrt", "tritonclient"),
)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def describe_machine() -> dict[str, Any]:
    versions = {"rkd": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    hardware = {"cpu": _processor(), "cores": usable_cores(), "system": platform.system()}
    return {"hardware": hardware, "versions": versions}
