"""Against NVIDIA's real Triton server, on loopback."""

import importlib.util
import json
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp

import rkd
from builders import random_rows
from rkd.bench.performance.serving import soak
from rkd.serving.install import find_triton
from rkd.serving.repository import Deployment, publish
from rkd.serving.serve import serving
from rkd.serving.server import Address, running
from rkd.serving.transports import open_transport

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("pytriton"), reason="needs the nvidia-pytriton wheel"
)


@pytest.fixture(scope="module")
def models(tmp_path_factory, demo_run, table_run):
    repository = tmp_path_factory.mktemp("triton") / "models"
    for name, run in {"demo": demo_run, "tables": table_run[1], "soak": demo_run}.items():
        publish(run, repository, name, Deployment("python", max_batch=64))
    return repository


@pytest.fixture(scope="module")
def server(models):
    with running(models, Address.unused(), find_triton()) as started:
        yield started
        assert "Traceback" not in started.log.read_text()


def fetch(url, body=None):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{url}", body, timeout=30
    ) as reply:
        return json.load(reply)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_stock_client_is_answered(server, demo_run, protocol):
    module, x = importlib.import_module(f"tritonclient.{protocol}"), random_rows(5, 500)
    with module.InferenceServerClient(server.address.url(protocol)) as client:
        features = module.InferInput("features", list(x.shape), "FP32").set_data_from_numpy(x)
        logits = client.infer("demo", [features]).as_numpy("logits")
    np.testing.assert_allclose(logits, rkd.load(demo_run).logits(x), atol=1e-5)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_connect_has_the_students_methods(server, demo_run, table_run, protocol):
    url, student = f"{protocol}://{server.address.url(protocol)}", rkd.load(demo_run)
    with rkd.connect(url, "demo") as remote:
        sparse, dense = random_rows(150, 500, 0.02), random_rows(70, 500, 1)
        for x in (sparse, sp.csr_matrix(sparse), dense, dense[0], dense[:0], np.zeros((1, 500))):
            np.testing.assert_allclose(remote.logits(x), student.logits(x), atol=1e-4)
        with pytest.raises(ValueError, match="NaN"):
            remote.predict(np.full((1, 500), np.nan))
        with pytest.raises(ValueError, match="expects 500"):
            remote.predict(np.zeros((1, 3)))
    frame, student = pd.read_csv(table_run[0] / "nodes.csv"), rkd.load(table_run[1])
    neighbors = [["001", "unknown", f"{n:03d}"][: n % 4] for n in range(len(frame))]
    with rkd.connect(url, "tables") as remote:
        np.testing.assert_allclose(
            remote.predict_proba(frame, neighbors),
            student.predict_proba(frame, neighbors),
            atol=1e-5,
        )
        assert remote.predict(frame).tolist() == student.predict(frame).tolist()
    with pytest.raises(ValueError, match="unknown model"):
        rkd.connect(url, "absent")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_silent_or_absent_server_is_explained(protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{protocol}://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ValueError, match="timed out"):
            rkd.connect(url, "m", timeout=0.2)
    with pytest.raises(ValueError, match="Cannot reach Triton"):
        rkd.connect(f"{protocol}://{Address.unused().url()}", "m", timeout=5)


def test_requests_of_different_lengths_share_batches(server, demo_run):
    def counts():
        stats = fetch(f"{server.address.url()}/v2/models/demo/stats")["model_stats"][0]
        return np.array([stats["inference_count"], stats["execution_count"]])

    transport, before = open_transport(server.address.url(), "demo", None, 30), counts()

    def send(n):
        return transport.infer(
            {"indices": np.arange(n, dtype="i4")[None], "values": np.ones((1, n), "f4")}
        )[0]

    with ThreadPoolExecutor(16) as pool:
        logits = np.concatenate(list(pool.map(send, range(1, 401))))
    np.testing.assert_allclose(logits, rkd.load(demo_run).logits(np.tri(400, 500)), atol=1e-3)
    requests, executions = counts() - before
    assert requests == 400 > executions
    with pytest.raises(ValueError, match="either features, or indices"):
        transport.infer({"values": np.ones((1, 2), "f4")})
    transport.close()


def test_bad_requests_fail_alone_while_a_version_is_published(server, models, demo_run):
    outcomes = soak(server, demo_run, models, "soak", 4000)["outcomes"]
    assert outcomes.pop("bad refused") == 40
    assert outcomes.keys() <= {"right from version 1", "right from version 2"}
    with rkd.connect(server.address.url(), "soak") as remote:
        x, deadline = random_rows(1, 500), time.monotonic() + 60
        while not np.allclose(remote.logits(x), rkd.load(demo_run).logits(x) + 1, atol=1e-4):
            assert time.monotonic() < deadline
            time.sleep(0.2)


def test_the_load_benchmark(server, demo_run, table_run, cli, tmp_path):
    flags = (
        "--url",
        server.address.url(),
        "--name",
        "demo",
        "--seconds",
        0.1,
        "--p99-budget-ms",
        1000,
    )
    assert "Highest open-loop rate" in cli(
        "bench", demo_run, *flags, "--json", tmp_path / "load.json"
    )
    results = json.loads((tmp_path / "load.json").read_text())["results"]
    assert {row["loop"] for row in results} == {"closed", "open"}
    assert all(row["samples"] and not row["errors"] for row in results[:3])
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_serve_prints_a_working_example_and_leaves_no_process(demo_run, stop):
    address = Address.unused()
    ports = [f"--{service}-port={port}" for service, port in address.ports.items()]
    with subprocess.Popen(
        [sys.executable, "-m", "rkd", "serve", demo_run, *ports], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            _, url, _, body = shlex.split([process.stdout.readline() for _ in range(3)][2])
            answer = fetch(url, body.encode())["outputs"][0]["data"]
            children = psutil.Process(process.pid).children(recursive=True)
            listening = {
                c.laddr.ip.removeprefix("::ffff:")
                for c in children[0].net_connections()
                if c.status == "LISTEN"
            }
        finally:
            process.send_signal(stop)
    np.testing.assert_allclose(answer, rkd.load(demo_run).logits(np.eye(1, 500))[0], atol=1e-5)
    assert listening == {"127.0.0.1"}
    assert len(children) >= 2
    assert all(
        child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 30)[1]
    )


def test_what_stops_a_server_is_named(tmp_path, demo_run, server, cli):
    with pytest.raises(SystemExit, match=f"port {server.address.http_port}.*--http-port"):
        cli("serve", demo_run, "--http-port", server.address.http_port)
    publish(demo_run, tmp_path / "onnx", "m", Deployment())
    (
        publish(demo_run, tmp_path / "broken", "m", Deployment("python")) / "student.safetensors"
    ).write_bytes(b"")
    for name, message in {
        "onnx": "needs the onnxruntime backend",
        "broken": "truncated or altered",
    }.items():
        with (
            pytest.raises(ValueError, match=message),
            serving(tmp_path / name, None, Address.unused(), find_triton()),
        ):
            pass
