"""Building the backend's library, once for each CPU baseline and release."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from llvmlite import binding
from platformdirs import user_cache_path

from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.runtime.native import kernel_sources
from rkd.runtime.schema import GAPS_ABOVE

from .cpu import DEFAULT_CPU, DEFAULT_FEATURES

BACKEND = "rkd"
LIBRARY = f"libtriton_{BACKEND}.so"
EMPTY_OBJECT = "empty.object"
_DIGEST_BYTES = hashlib.sha256().digest_size


class CannotBuild(RkdError):
    """This machine cannot make the library."""


@cache
def build_number(cpu: str) -> int:
    """Changes with anything that the library is compiled from."""
    digest = hashlib.sha256(f"{cpu} {metadata.version('numba')} {GAPS_ABOVE}".encode())
    own = sorted(Path(__file__).parent.glob("*.py"))
    names = "request_rules.py", "memory_tensors.py", "reason_tensors.py"
    shared = (own[0].parent.parent / name for name in names)
    for file in (*kernel_sources(), *own, *shared):
        digest.update(file.read_bytes())
    return int.from_bytes(digest.digest()[:7], "little")


def library(cpu: str) -> bytes:
    """From the cache, unless the copy there is missing or damaged."""
    cached = user_cache_path("rkd") / "native" / f"{cpu}-{build_number(cpu):x}"
    with suppress(OSError):
        stored = cached.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    built = _build(cpu)
    with suppress(OSError, RkdError), atomic_file(cached) as partial:
        partial.write_bytes(hashlib.sha256(built).digest() + built)
    return built


def check_runs_here(folder: Path) -> None:
    """Refuse unless this machine can load the default library from `folder`."""
    _check_platform()
    if is_noexec(folder):
        raise CannotBuild(f"No library can be loaded from {folder}, which is mounted noexec.")
    features = binding.get_host_cpu_features()
    if not all(features.get(name) for name in DEFAULT_FEATURES):
        raise CannotBuild(f"The native backend's default needs an {DEFAULT_CPU} CPU.")


def is_noexec(folder: Path) -> bool:
    """Only for Linux."""
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


def _check_platform() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise CannotBuild("The native backend is built only on Linux for x86-64.")


def _build(cpu: str) -> bytes:
    _check_platform()
    _linker()
    print(f"Compiling the native backend for {cpu}, once.", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(prefix="rkd-native-") as scratch:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        environment |= {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # wherever this process found rkd
        _run([sys.executable, "-P", "-m", f"{__package__}.compile", scratch], environment)
        return link(Path(scratch))


def _linker() -> str:
    if not (linker := shutil.which("ld")):
        raise CannotBuild("Building the native backend needs the linker ld: install binutils.")
    return linker


def link(folder: Path) -> bytes:
    """The object files in `folder` as a library that needs only libc and libm."""
    # The program that loads it may lack libm. An empty one names it, where linking to the real one
    # would demand this machine's version of it.
    libm = folder / "libm.so.6"
    _run([_linker(), "-shared", "-soname", libm.name, "-o", libm, folder / EMPTY_OBJECT])
    options = ["-shared", "--strip-all", "-z", "noexecstack", "-z", "relro", "-z", "now"]
    _run([_linker(), *options, "-o", folder / LIBRARY, *sorted(folder.glob("*.o")), libm])
    return (folder / LIBRARY).read_bytes()


def _run(command: list[str | Path], environment: dict[str, str] | None = None) -> None:
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    if done.returncode:
        raise CannotBuild(f"The native backend failed to build:\n{done.stderr[-2000:]}")
