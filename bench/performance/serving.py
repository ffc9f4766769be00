"""The real Triton server: against a model that does nothing, against stock torch, and soaked."""

import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import rkd
from rkd.base.arrays import Array
from rkd.base.errors import RkdError, require
from rkd.report.timing import time_calls
from rkd.runtime.example_rows import sample_for
from rkd.runtime.runner import tensors_of
from rkd.runtime.student import Student
from rkd.serving import config as configs
from rkd.serving.client import RemoteStudent
from rkd.serving.install import find_triton
from rkd.serving.repository import CONFIG_FILE, Deployment, publish
from rkd.serving.server import Address, Server, running
from rkd.serving.transports import open_transport

from ..tables import format_table
from .workbench import Workbench

_PYTHON = Deployment("python")


def _publish_peer(run: Path, repository: Path, name: str) -> None:
    folder = publish(run, repository, name, _PYTHON)
    config = configs.from_text((folder.parent / CONFIG_FILE).read_text())
    del config.model_warmup[:]  # stock torch takes no sparse rows
    (folder.parent / CONFIG_FILE).write_text(configs.to_text(config))
    ours = (folder / "model.py").read_text()
    peers = Path(__file__).with_name("stock_models.py").read_text()
    (folder / "model.py").write_text(
        f"{ours}\n{peers}\nclass TritonPythonModel({name}, TritonPythonModel): ...\n"
    )


def soak(
    server: Server, run: Path, repository: Path, name: str, requests: int, senders: int = 16
) -> dict[str, Any]:
    """Every hundredth request is bad, and a version with other answers is published midway."""
    student = rkd.load(run)
    sample = sample_for(run, student)
    rows = [tensors_of(sample.take(n, 1), "sparse") for n in range(min(len(sample), 500))]
    expected, memory = student.logits(sample.x), list[float]()
    *earlier, last = student.network.operations
    network = replace(student.network, operations=(*earlier, replace(last, bias=last.bias + 1)))

    def send(number: int) -> str:
        tensors, bad = rows[number % len(rows)], number % 100 == 99
        if bad:
            tensors = {
                "indices": np.full((1, 1), 1 << 30 if number % 200 == 99 else 0, np.int32),
                "values": np.full((1, 1), 1 if number % 200 == 99 else np.nan, np.float32),
            }
        if number == requests // 2:
            with tempfile.TemporaryDirectory() as scratch:
                Student(network, student.profile).save(scratch)
                publish(Path(scratch), repository, name, _PYTHON)
        if number % (requests // 10) == requests // 10 - 1:
            processes = psutil.Process(server.process.pid)
            memory.append(
                sum(p.memory_info().rss for p in (processes, *processes.children())) / 1e6
            )
        try:
            logits, version = transport.infer(tensors)
        except RkdError:
            return "bad refused" if bad else "good failed"
        right = (
            not bad and np.abs(logits - (version - 1) - expected[number % len(rows)]).max() < 1e-3
        )
        return f"right from version {version}" if right else "answered wrongly"

    with (
        closing(open_transport(server.address.url(), name, None, 30)) as transport,
        ThreadPoolExecutor(senders) as pool,
    ):
        shares = pool.map(
            lambda first: Counter(map(send, range(first, requests, senders))), range(senders)
        )
        return {"outcomes": dict(sum(shares, Counter())), "memory_mb": memory}


def _measure(run: Path) -> dict[str, Any]:
    http, sample = require("tritonclient.http", "triton"), sample_for(run, rkd.load(run))

    def stock(model: str) -> Any:
        def call(x: Array) -> Any:
            features = http.InferInput("features", x.shape, "FP32").set_data_from_numpy(x)
            return client.infer(model, [features]).as_numpy("logits")

        return call

    def batches(size: int, dense: bool) -> list[tuple[Any, ...]]:
        return [sample.take(n * size, size).call_arguments(dense)[:1] for n in range(32)]

    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch) / "models"
        publish(run, repository, "student", _PYTHON)
        for peer in ("Nothing", "StockTorch"):
            _publish_peer(run, repository, peer)
        with running(repository, Address.unused(), find_triton()) as server:
            url = server.address.url()
            client, ours, nothing = (
                http.InferenceServerClient(url),
                RemoteStudent(url, "student"),
                RemoteStudent(url, "Nothing"),
            )
            over_grpc = RemoteStudent(f"grpc://{server.address.url('grpc')}", "student")
            cases = {
                "1 row, tritonclient, do-nothing model": (stock("Nothing"), batches(1, True)),
                "1 row, tritonclient, student": (stock("student"), batches(1, True)),
                "1 row, rkd.connect, do-nothing model": (nothing.logits, batches(1, True)),
                "1 row, rkd.connect, student": (ours.logits, batches(1, True)),
                "1 row, rkd.connect over gRPC, student": (over_grpc.logits, batches(1, True)),
                "64 rows, tritonclient, stock torch": (stock("StockTorch"), batches(64, True)),
                "64 rows, rkd.connect given dense rows, student": (ours.logits, batches(64, True)),
                "64 rows, rkd.connect given CSR, student": (ours.logits, batches(64, False)),
            }
            windows = [
                [np.median(time_calls(*case, 0.1)) for case in cases.values()] for _ in range(11)
            ]
            for opened in (client, ours, nothing, over_grpc):
                opened.close()
            p50 = dict(zip(cases, np.median(windows, axis=0).tolist(), strict=True))
            return {"p50_us": p50} | soak(server, run, repository, "student", 100_000)


def on_triton(bench: Workbench) -> str:
    found = bench.once("triton", _measure, bench.run("cora", "cora"))
    table = format_table(
        ["Cora, Python backend", "p50 us"],
        [[name, f"{value:.0f}"] for name, value in found["p50_us"].items()],
    )
    outcomes = ", ".join(f"{count:,} {what}" for what, count in sorted(found["outcomes"].items()))
    memory = ", ".join(f"{value:.0f}" for value in found["memory_mb"])
    return f"{table}\n\nSoak: {outcomes}. Server memory after each tenth, in MB: {memory}."
