"""`rkd serve`: a run or a repository, on a real Triton server."""

import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rkd.base.errors import RkdError

from . import config as configs
from .example import example_lines
from .install import Installation, find_triton
from .native.build import BACKEND, CannotBuild, check_runs_here
from .repository import default_name, publish
from .server import Address, Server, running


def _models(repository: Path) -> list[Path]:
    return sorted(path.parent for path in repository.glob(f"*/{configs.CONFIG_FILE}"))


@contextmanager
def serving(
    source: Path, name: str | None, address: Address, triton: Installation
) -> Iterator[tuple[Server, Path]]:
    """The ready server and a model's folder. A run is first published to a temporary repository."""
    with tempfile.TemporaryDirectory(prefix="rkd-serve-") as scratch:
        models = _models(source) or [
            _published(source, Path(scratch) / "models", name or default_name(source), triton)
        ]
        for model in models:
            backend = configs.read(model).backend
            if triton.backends and backend not in {"", BACKEND, *triton.backends}:
                raise RkdError(
                    f"{model} needs the {backend} backend, and the Triton at {triton.binary} has "
                    f"only {', '.join(triton.backends)}. Write the repository with --backend "
                    "native, or use NVIDIA's container."
                )
        if not (named := [model for model in models if name in (None, model.name)]):
            raise RkdError(
                f"{source} has no model {name!r}; it has {', '.join(m.name for m in models)}."
            )
        with running(models[0].parent, address, triton) as server:
            yield server, named[0]


def _published(run: Path, repository: Path, name: str, triton: Installation) -> Path:
    try:
        check_runs_here(repository.parent)
        return publish(run, repository, name, backend="native").parent
    except CannotBuild as reason:
        # Only the wheel's Python backend is sure to import rkd.
        backend = "onnxruntime" if "onnxruntime" in triton.backends else "python"
        print(f"Using Triton's {backend} backend, which is slower. {reason}", file=sys.stderr)
        return publish(run, repository, name, backend=backend).parent


def serve(source: Path, name: str | None, address: Address, binary: Path | None) -> None:
    """Until interrupted or terminated. Triton's warnings and errors go to standard error."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit(0))
    address.check_free()
    with (
        serving(source, name, address, find_triton(binary)) as (server, model),
        server.log.open(errors="replace") as log,
    ):
        where = ", ".join(f"{service} {address.url(service)}" for service in address.ports)
        backend = configs.backend_of(configs.read(model))
        ready = f"Triton is ready with {model.name} on the {backend} backend: {where}. Try:"
        print(ready, *example_lines(model, address.url()), sep="\n  ", flush=True)
        log.read()
        while server.process.poll() is None:
            time.sleep(0.2)
            sys.stderr.write(log.read())
        raise server.failure()
