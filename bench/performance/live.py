"""A live memory on the real Triton: a durable request, a large snapshot, and a restart."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.base.errors import RkdError
from rkd.serving import config as configs
from rkd.serving.client import RemoteStudent
from rkd.serving.install import find_triton
from rkd.serving.memory_requests import plain_event
from rkd.serving.native.build import LIBRARY
from rkd.serving.native.log_layout import STUDENT_PREFIX
from rkd.serving.native.records import MEMORY_FILE
from rkd.serving.over_http import Http
from rkd.serving.protocol import Endpoint
from rkd.serving.repository import publish
from rkd.serving.server import Address, Server, running
from rkd.serving.state.folder import kept_state
from rkd.serving.state.keeper import Retention

from ..beside_rival import TimedCall
from ..senders import Exchange, on_sockets
from ..tables import format_table
from .idle_backend import do_nothing_library
from .serving import answered, bare, interleaved, wrk
from .streams import LARGE, live_run, next_payments, with_cards
from .valkey import valkey_server
from .workbench import Workbench

NAME = "student"
_ROWS, _LOAD_ROUNDS, _RATE, _SENDERS, _SNAPSHOT_SECONDS = 2000, 3, 2000, 32, 300
_RKD, _NOTHING, _RIVAL = "rkd, durable", "doing nothing", "Valkey and LightGBM in Python"
_RIVAL_MODEL = """
from pathlib import Path
import numpy as np, redis, triton_python_backend_utils as triton
from rkd.bench.performance.valkey import with_look_ups
from rkd.serving.python_tensors import output_tensor
from rkd.training.saved_trees import SavedTrees

class TritonPythonModel:
    def initialize(self, arguments):
        self.answer = with_look_ups(redis.Redis.from_url({url!r}), SavedTrees.load(Path({run!r})))

    def execute(self, requests):
        return list(map(self.respond, requests))

    def respond(self, request):
        names = "card", "merchant", "amount"
        cells = (triton.get_input_tensor_by_name(request, name).as_numpy().item() for name in names)
        logits = np.resize(self.answer(*cells)[0], (1, 2)).astype(np.float32)
        return triton.InferenceResponse([output_tensor("logits", logits)])
"""


@contextmanager
def durable(folder: Path, address: Address) -> Iterator[Server]:
    """The repository `folder / "models"`, as `rkd serve` runs it."""
    with (
        kept_state(folder / "state", folder / "models", Retention()) as state,
        running(folder / "models", address, find_triton(), state) as server,
    ):
        yield server


def _written(server: Server, cards: int = 0) -> tuple[Http, list[bytes]]:
    """Requests to answer and remember. They are of one instant and have no ids, so each counts."""
    http, rows = Http(Endpoint.parse(server.address.url()), NAME, 30), next_payments(_ROWS, cards)
    with RemoteStudent(server.address.url(), NAME) as remote:
        plain = [remote.served.plain_row(row | {"time": rows[0]["time"]}, None) for row in rows]
    events = [plain_event(request, {}, "") for request in plain if request]
    without_marks = (e._replace(inputs=e.inputs[:-1], data=e.data[:-1]) for e in events if e)
    return http, [http.written(request, ("logits",)) for request in without_marks]


def one_request(run: Path) -> dict[str, Any]:
    """Each backend has its own server, and they take turns."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=run.parent)))
        url, cases, loads = stack.enter_context(valkey_server())[1], dict[str, TimedCall](), {}
        for number, label in enumerate((_RKD, _NOTHING, _RIVAL)):
            folder = scratch / str(number)  # the Python backend cannot take a path with spaces
            version = publish(run, folder / "models", NAME, backend="native")
            if label == _NOTHING:
                (version / LIBRARY).write_bytes(do_nothing_library(2))
            elif label == _RIVAL:
                (config := configs.read(version.parent)).backend = "python"
                config.dynamic_batching.SetInParent()
                configs.write(config, version.parent)
                model = _RIVAL_MODEL.format(url=url, run=str(run.resolve()))
                (version / "model.py").write_text(model)
            server = stack.enter_context(durable(folder, Address.unused()))
            http, written = _written(server)
            cases[label] = bare(stack.enter_context(http.connect())), [(one,) for one in written]
            loads[label] = server, written
        p50s = interleaved(cases)
        rounds = [[wrk(*load, scratch) for load in loads.values()] for _ in range(_LOAD_ROUNDS)]
    return {"p50": p50s, "rate": dict(zip(loads, np.median(rounds, axis=0).tolist(), strict=True))}


def large_memory(run: Path, cards: int) -> dict[str, float]:
    """A version's first snapshot starts as soon as it serves. The load lasts until that is done."""
    with tempfile.TemporaryDirectory(dir=run.parent) as scratch:
        folder, records = Path(scratch), list[Exchange]()
        with_cards(rkd.load(run), cards).save(folder / "student")
        size = (publish(folder, folder / "models", NAME) / MEMORY_FILE).stat().st_size
        os.sync()  # so that the disk is busy with the snapshot alone
        with durable(folder, Address.unused()) as server:
            senders, began = on_sockets(*_written(server, cards), answered), time.monotonic()
            while not records or not any(folder.glob(f"state/*/{STUDENT_PREFIX}*/{MEMORY_FILE}")):
                records += senders(_SENDERS, 1, np.arange(_RATE) / _RATE)
                if time.monotonic() > began + _SNAPSHOT_SECONDS:
                    raise RkdError("The snapshot was never finished.")
            server.process.kill()
        latency, _, good = np.array(records).T
        began = time.perf_counter()
        with durable(folder, Address.unused()) as server:
            ready = time.perf_counter() - began
            server.process.kill()
    return {
        "gb": size / 1e9,
        "requests": len(records),
        "errors": len(records) - good.sum(),
        "p99.9 ms": 1e3 * float(np.percentile(latency, 99.9)),
        "ready s": ready,
    }


def on_triton(bench: Workbench) -> str:
    found = bench.once("live request", one_request, live_run(bench))
    p50, rate = found["p50"], found["rate"]
    rows = [[label, f"{p50[label]:,.0f}", f"{rate[label]:,.0f}"] for label in p50]
    header = ["one raw row, answered and remembered", "p50, µs", "requests a second, by `wrk`"]
    return (
        f"{format_table(header, rows)}\n\nrkd takes {p50[_RKD] / p50[_NOTHING]:.2f} times as long "
        f"as doing nothing, and serves {rate[_RKD] / rate[_NOTHING]:.2f} times its requests, and "
        f"{rate[_RKD] / rate[_RIVAL]:.1f} times those of Valkey and LightGBM."
    )


def with_a_large_memory(bench: Workbench) -> str:
    found = bench.once("live large", large_memory, live_run(bench), LARGE)
    return (
        f"With {LARGE:,} synthetic cards ({found['gb']:.1f} GB), {found['requests']:,} requests "
        f"came at {_RATE:,} a second while a snapshot was written. Their p99.9 was "
        f"{found['p99.9 ms']:.1f} ms, with {found['errors']:.0f} errors. After a kill, the server "
        f"was ready in {found['ready s']:.1f} s."
    )
