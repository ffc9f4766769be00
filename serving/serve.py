"""`rkd serve`: a run or a repository, on a real Triton server."""

import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rkd.base.errors import RkdError

from . import config as configs
from .example import example_lines
from .install import Installation, find_triton
from .native.build import BACKEND
from .repository import check_local, default_name, publish
from .server import Address, Server, running
from .state.folder import default_folder, kept_state, remembering_models
from .state.keeper import Retention


def _models(repository: Path) -> list[Path]:
    return sorted(path.parent for path in repository.glob(f"*/{configs.CONFIG_FILE}"))


@contextmanager
def serving(
    source: Path, name: str | None, address: Address, triton: Installation
) -> Iterator[tuple[Server, Path]]:
    """The ready server and a model's folder."""
    with _model_in(source, name, triton) as model, running(model.parent, address, triton) as server:
        yield server, model


@contextmanager
def _model_in(source: Path, name: str | None, triton: Installation) -> Iterator[Path]:
    """The folder of a model that `triton` can run. A run is published to a temporary repository."""
    check_local(source)
    with tempfile.TemporaryDirectory(prefix="rkd-serve-") as scratch:
        models = _models(source) or [
            publish(source, Path(scratch) / "models", name or default_name(source), triton).parent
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
        yield named[0]


def serve(
    source: Path,
    name: str | None,
    address: Address,
    binary: Path | None,
    state_folder: Path | None = None,
    retention: Retention | None = None,
) -> None:
    """Until interrupted or terminated. Triton's warnings and errors go to standard error."""
    for stop in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, stop):
            signal.signal(getattr(signal, stop), lambda *_: sys.exit(0))
    address.check_free()
    triton = find_triton(binary)
    with _model_in(source, name, triton) as model, ExitStack() as stack:
        state = None
        if remembering_models(model.parent):
            folder = state_folder or default_folder(source)
            state = stack.enter_context(kept_state(folder, model.parent, retention or Retention()))
            print(f"The memory's state is kept in {state.folder}.", flush=True)
        elif state_folder:
            raise RkdError("--state is for a student with a memory, on the native backend.")
        while True:
            with running(model.parent, address, triton, state) as server:
                _announce(model, address)
                _relay_log(server)
                if not server.crashed:
                    raise server.failure()
            print("Triton crashed, and is being started again.", file=sys.stderr, flush=True)


def _announce(model: Path, address: Address) -> None:
    where = ", ".join(f"{service} {address.url(service)}" for service in address.ports)
    backend = configs.backend_of(configs.read(model))
    ready = f"Triton is ready with {model.name} on the {backend} backend: {where}. Try:"
    print(ready, *example_lines(model, address.url()), sep="\n  ", flush=True)


def _relay_log(server: Server) -> None:
    """From now until the server ends."""
    with server.log.open(errors="replace") as log:
        log.read()
        while server.process.poll() is None:
            time.sleep(0.2)
            sys.stderr.write(log.read())
