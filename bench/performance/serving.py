"""One row over loopback, on the real Triton server: each backend, and one that does nothing."""

import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from rkd.base.errors import RkdError
from rkd.export.samples import sample_for
from rkd.report.timing import time_calls
from rkd.runtime.student import Student
from rkd.serving.client import RemoteStudent
from rkd.serving.install import find_triton
from rkd.serving.native.build import LIBRARY
from rkd.serving.over_http import Http
from rkd.serving.protocol import Endpoint
from rkd.serving.repository import publish
from rkd.serving.server import Address, Server, running

from ..beside_rival import TimedCall
from ..load import request_for
from ..senders import closed_loop, on_sockets
from ..tables import format_table
from .idle_backend import do_nothing_library
from .workbench import Workbench

_NAME, _NOTHING = "student", "native, doing nothing"
_BACKENDS = {"Python": "python", "native": "native", _NOTHING: "native"}
_ROUNDS, _WINDOW_SECONDS, _LOAD_ROUNDS, _CONNECTIONS, _ROWS = 21, 0.1, 3, 32, 32
_MEASURES = {
    "bare": "p50 from a bare socket, µs",
    "connect": "p50 through `rkd.connect`, µs",
    "grpc": "p50 through `rkd.connect` over gRPC, µs",
    "wrk": f"requests a second at {_CONNECTIONS} connections, by `wrk`",
    "bench": f"requests a second at {_CONNECTIONS} connections, by `rkd bench`",
    "memory": "server memory, MB",
}


def memory_mb(server: Server) -> float:
    process = psutil.Process(server.process.pid)
    return float(sum(one.memory_info().rss for one in (process, *process.children())) / 1e6)


def bare(connection: socket.socket) -> Callable[[bytes], None]:
    def exchange(request: bytes) -> None:
        connection.sendall(request)
        if not connection.recv(1 << 16).startswith(b"HTTP/1.1 200"):
            raise RkdError("The server refused a request, or its reply came in pieces.")

    return exchange


def wrk(server: Server, requests: list[bytes], scratch: Path) -> float:
    """Requests a second, going round these."""
    if not shutil.which("wrk"):
        raise RkdError("This part needs the load generator wrk on PATH.")
    texts = ", ".join('"' + "".join(f"\\{byte}" for byte in one) + '"' for one in requests)
    script = f"all, n = {{{texts}}}, 0\nfunction request() n = n % #all + 1 return all[n] end"
    (scratch / "request.lua").write_text(script)
    command = ["wrk", "-t1", f"-c{_CONNECTIONS}", "-d2s", "-s", str(scratch / "request.lua")]
    report = subprocess.check_output([*command, f"http://{server.address.url()}"], text=True)
    if "Non-2xx" in report or "errors" in report:
        raise RkdError(f"wrk met errors:\n{report}")
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def interleaved(cases: dict[Any, TimedCall]) -> dict[Any, float]:
    windows = [
        [np.median(time_calls(*case, _WINDOW_SECONDS)) for case in cases.values()]
        for _ in range(_ROUNDS)
    ]
    return dict(zip(cases, np.median(windows, axis=0).tolist(), strict=True))


def _one_row(run: Path) -> dict[str, Any]:
    """Each backend has its own server, and they take turns. A bare request asks for logits."""
    student = Student.load(run)
    sample = sample_for(run, student)
    calls = [sample.take(n, 1).user_call() for n in range(_ROWS)]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cases, loads = dict[tuple[str, str], TimedCall](), {}
        for label, backend in _BACKENDS.items():
            version = publish(run, scratch / label, _NAME, backend=backend)
            if label == _NOTHING:
                (version / LIBRARY).write_bytes(do_nothing_library(student.head.width))
            server = stack.enter_context(running(scratch / label, Address.unused(), find_triton()))
            remote = stack.enter_context(RemoteStudent(server.address.url(), _NAME))
            http = Http(Endpoint.parse(server.address.url()), _NAME, 30)
            requests = (request_for(remote.served, *call) for call in calls)
            written = [http.written(request, ("logits",)) for request in requests if request]
            connection = stack.enter_context(http.connect())
            cases["bare", label] = bare(connection), [(request,) for request in written]
            loads[label] = server, written[:1], on_sockets(http, written, answered)
            if label != _NOTHING:
                over_grpc = RemoteStudent(server.address.url("grpc"), _NAME, protocol="grpc")
                cases["connect", label] = remote.logits, calls
                cases["grpc", label] = stack.enter_context(over_grpc).logits, calls
        found, rates = interleaved(cases), dict[tuple[str, str], list[float]]()
        for label, (server, request, senders) in [*loads.items()] * _LOAD_ROUNDS:
            rates.setdefault(("wrk", label), []).append(wrk(server, request, scratch))
            ours = closed_loop(senders, _CONNECTIONS, 1)["requests_per_second"]
            rates.setdefault(("bench", label), []).append(ours)
            found["memory", label] = memory_mb(server)
    found |= {key: float(np.median(values)) for key, values in rates.items()}
    return {m: {b: found[m, b] for b in _BACKENDS if (m, b) in found} for m in _MEASURES}


def answered(place: int, reply: object) -> bool:
    return not isinstance(reply, Exception)


def _formatted(title: str, found: dict[str, Any]) -> str:
    rows = [
        [text, *(f"{found[key][b]:,.0f}" if b in found[key] else "" for b in _BACKENDS)]
        for key, text in _MEASURES.items()
    ]
    p50, rate = found["bare"], found["wrk"]
    return (
        f"{format_table([title, *_BACKENDS], rows)}\n\n"
        f"The native backend answers {p50['Python'] / p50['native']:.2f} times as soon as the "
        f"Python one, takes {p50['native'] / p50[_NOTHING]:.2f} times as long as one that does "
        f"nothing, and serves {rate['native'] / rate['Python']:.2f} times the requests. "
        f"`rkd.connect` adds {found['connect']['native'] - p50['native']:.0f} µs."
    )


def on_triton(bench: Workbench) -> str:
    found = bench.once("triton rows", _one_row, bench.run("cora", "cora"))
    return _formatted("one dense Cora row", found)


def raw_rows_on_triton(bench: Workbench) -> str:
    found = bench.once("triton columns", _one_row, bench.payments_run())
    return _formatted("one raw row of synthetic payments", found)
