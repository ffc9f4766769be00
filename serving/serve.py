"""`rkd serve`: a run or a repository, on a real Triton server."""

import json
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rkd.base.errors import RkdError

from . import config as configs
from .install import Installation, find_triton
from .repository import CONFIG_FILE, Deployment, default_name, publish
from .server import Address, Server, running

_MOST_EXAMPLE_VALUES = 32


def _models(repository: Path) -> list[Path]:
    return sorted(path.parent for path in repository.glob(f"*/{CONFIG_FILE}"))


@contextmanager
def serving(
    source: Path, name: str | None, address: Address, triton: Installation
) -> Iterator[tuple[Server, Path]]:
    """The ready server and a model's folder. A run is first published to a temporary repository."""
    with tempfile.TemporaryDirectory(prefix="rkd-serve-") as scratch:
        if not (models := _models(source)):
            # The native runtime is the fastest, but only the wheel's backend is sure to import it.
            native = "onnxruntime" not in triton.backends
            deployment = Deployment(backend="python" if native else "onnxruntime")
            models = [
                publish(
                    source, Path(scratch) / "models", name or default_name(source), deployment
                ).parent
            ]
        for model in models:
            backend = configs.from_text((model / CONFIG_FILE).read_text(encoding="utf-8")).backend
            if backend and triton.backends and backend not in triton.backends:
                raise RkdError(
                    f"{model} needs the {backend} backend, and the Triton at {triton.binary} has "
                    f"only {', '.join(triton.backends)}. Write the repository with that --backend, "
                    "or use NVIDIA's container."
                )
        if not (named := [model for model in models if name in (None, model.name)]):
            raise RkdError(
                f"{source} has no model {name!r}; it has {', '.join(m.name for m in models)}."
            )
        with running(models[0].parent, address, triton) as server:
            yield server, named[0]


def example_request(model: Path, address: Address) -> str:
    inputs = {
        tensor.name: tensor.dims[0]
        for tensor in configs.from_text((model / CONFIG_FILE).read_text(encoding="utf-8")).input
    }
    python = f'rkd.connect("{address.url()}", "{model.name}").predict(x)'
    tensors: list[tuple[str, str, list[int]]]
    if "indices" in inputs:
        tensors = [("indices", "INT32", [0]), ("values", "FP32", [1])]
    elif 0 < inputs.get("features", 0) <= _MOST_EXAMPLE_VALUES:
        tensors = [("features", "FP32", [0] * inputs["features"])]
    else:
        return python
    tensors += [("neighbors", "INT64", [-1])] * ("neighbors" in inputs)
    body = {
        "inputs": [
            {"name": name, "datatype": kind, "shape": [1, len(data)], "data": data}
            for name, kind, data in tensors
        ]
    }
    url = f"{address.url()}/v2/models/{model.name}/infer"
    return f"{python}\n  curl {url} -d {shlex.quote(json.dumps(body))}"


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
        print(
            f"Triton is ready with {model.name}: {where}. "
            f"Try:\n  {example_request(model, address)}",
            flush=True,
        )
        log.read()
        while server.process.poll() is None:
            time.sleep(0.2)
            sys.stderr.write(log.read())
        raise server.failure()
