"""Finding NVIDIA's Triton server: a given path, `PATH`, or the nvidia-pytriton wheel."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import rkd
from rkd.base.errors import RkdError

_STUB = "triton_python_backend_stub"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Installation:
    binary: Path

    @property
    def _root(self) -> Path:
        return self.binary.resolve().parent.parent

    @property
    def backends(self) -> list[str]:
        return sorted(path.parent.name for path in self._root.glob("backends/*/libtriton_*.so"))

    def backend_directory(self, scratch: Path) -> Path:
        """The wheel keeps each Python's stub elsewhere, so link ours beside the backend."""
        stubs = self._root / "python_backend_stubs"
        if not stubs.is_dir():
            return self._root / "backends"
        if not (stubs / _PYTHON / _STUB).is_file():
            raise RkdError(
                f"The Triton at {self.binary} has no Python backend for Python {_PYTHON}."
            )
        folder = scratch / "backends" / "python"
        folder.mkdir(parents=True)
        for file in (*(self._root / "backends" / "python").iterdir(), stubs / _PYTHON / _STUB):
            (folder / file.name).symlink_to(file)
        return folder.parent

    def environment(self) -> dict[str, str]:
        """Lets the Python backend use this interpreter's library and packages."""
        installed = [sysconfig.get_path(kind) for kind in ("purelib", "platlib")]
        installed += [
            path for path in sys.path if path.endswith(("site-packages", "dist-packages"))
        ]
        libraries = [
            sysconfig.get_config_var("LIBDIR"),
            str(Path(sys.base_prefix) / "lib"),
            os.environ.get("LD_LIBRARY_PATH"),
        ]
        # A .pyc written into a model's folder would look to Triton like a new model.
        environment = dict(os.environ, PYTHONDONTWRITEBYTECODE="1", OPENBLAS_NUM_THREADS="1")
        environment["PYTHONPATH"] = os.pathsep.join(
            dict.fromkeys([*installed, str(Path(rkd.__file__).parent.parent)])
        )
        if (self._root / "python_backend_stubs").is_dir():
            # The wheel's embedded Python takes its environment from the first python3 on PATH.
            environment["PATH"] = os.pathsep.join(
                [str(Path(sys.executable).parent), *os.get_exec_path()]
            )
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        return environment


def find_triton(binary: Path | None = None) -> Installation:
    if binary:
        if not binary.is_file() or not os.access(binary, os.X_OK):
            raise RkdError(f"{binary} is not an executable tritonserver.")
        return Installation(binary)
    if on_path := shutil.which("tritonserver"):
        return Installation(Path(on_path))
    wheel = importlib.util.find_spec("pytriton")
    if wheel and wheel.origin:
        return Installation(Path(wheel.origin).parent / "tritonserver" / "bin" / "tritonserver")
    raise RkdError(
        "No Triton server was found. On Linux x86-64, run 'pip install --no-deps "
        "nvidia-pytriton==0.7.0'; otherwise put tritonserver on PATH or pass --server."
    )
