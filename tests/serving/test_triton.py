"""Stock clients, `rkd serve` and load, against NVIDIA's real Triton server on loopback."""

import importlib
import json
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from builders import random_rows
from proxy import fetch
from rkd import RkdError
from rkd.bench.performance.soak import soak
from rkd.bench.senders import closed_loop, on_sockets, on_threads, open_loop
from rkd.serving import config as configs
from rkd.serving.install import find_triton
from rkd.serving.native import build
from rkd.serving.over_http import Http
from rkd.serving.protocol import Endpoint, request_of
from rkd.serving.repository import publish
from rkd.serving.serve import serving
from rkd.serving.server import Address
from table_students import column_tensors, table_rows, typed_neighbors


def stock_call(triton, protocol, model, tensors, **options):
    module = importlib.import_module(f"tritonclient.{protocol}")
    inputs = [
        module.InferInput(name, list(shape), datatype).set_data_from_numpy(tensors[name])
        for name, datatype, shape in request_of(tensors).inputs
    ]
    outputs = [module.InferRequestedOutput("logits", **options)] if options else None
    with module.InferenceServerClient(triton.address.url(protocol)) as client:
        return client.infer(model, inputs, outputs=outputs)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("model", ["threshold", "python"])
def test_the_stock_client_sends_raw_columns_and_text_ids(triton, protocol, model):
    student, rows, (lists, neighbors) = triton.students[model], table_rows(40), typed_neighbors(40)
    reply = stock_call(triton, protocol, model, column_tensors(rows) | neighbors)
    np.testing.assert_allclose(reply.as_numpy("logits"), student.logits(rows, lists), atol=1e-4)
    np.testing.assert_allclose(
        reply.as_numpy("probabilities"), student.predict_proba(rows, lists), atol=1e-5
    )
    labels = [label.decode() for label in reply.as_numpy("label").flat]
    assert labels == student.predict(rows, lists).tolist() and len(set(labels)) == 2


def test_the_stock_client_sends_features_and_is_counted(triton):
    def count():
        return fetch(f"{triton.url}/v2/models/wide/stats")["model_stats"][0]["inference_count"]

    student, x, before = triton.students["wide"], random_rows(64, 500), count()
    logits = stock_call(triton, "http", "wide", {"features": x}).as_numpy("logits")
    np.testing.assert_allclose(logits, student.logits(x), atol=1e-5)
    best = stock_call(triton, "http", "wide", {"features": x}, class_count=1).as_numpy("logits")
    assert [int(text.split(b":")[2]) for text in best.flat] == student.predict(x).tolist()
    assert count() - before in {64, 128}  # the last is counted after its reply


def test_no_request_is_lost_or_wrong_through_a_new_version_and_a_rollback(triton):
    outcomes = soak(triton.server, triton.runs["soak"], triton.models / "soak", 6000)["outcomes"]
    assert (outcomes.pop("lost"), outcomes.pop("wrong")) == (0, 0)
    assert outcomes.keys() == {"right, from version 1", "right, from version 2", "bad, refused"}


def test_an_open_loop_charges_a_stall_to_every_request_it_delays(triton):
    def send(number, reply=None):
        time.sleep(0.4 * (number == 0))
        return number != 5

    http = Http(Endpoint.parse(triton.url), "wide", 30)
    request = http.written(request_of({"features": random_rows(1, 500)}), ("logits",))
    for senders in (on_threads(send), on_sockets(http, [request] * 100_000, send)):
        opened, closed = open_loop(senders, 200, 0.2, count=1), closed_loop(senders, 1, 0.6)
        assert opened["p50_us"] > 100_000 > closed["p50_us"]
        assert (opened["errors"], opened["samples"]) == (1, 40)


@pytest.mark.parametrize(("protocol", "model"), [("http", "simple"), ("grpc", "wide")])
def test_the_load_benchmark(triton, cli, tmp_path, protocol, model):
    url = f"{protocol}://ann:secret@{triton.address.url(protocol)}"
    flags = "--url", url, "--seconds", 0.05, "--json", tmp_path / "load.json"
    assert "Highest open-loop rate" in cli("bench", triton.runs[model], *flags)
    results = json.loads(text := (tmp_path / "load.json").read_text())["results"]
    assert {row["loop"] for row in results} == {"closed", "open"} and "secret" not in text
    assert all(row["samples"] and not row["errors"] for row in results[:3])
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("stop", "model"), [(signal.SIGTERM, "threshold"), (signal.SIGKILL, "wide")]
)
def test_serve_prints_a_working_example_and_leaves_no_process(triton, stop, model):
    ports = [f"--{service}-port={port}" for service, port in Address.unused().ports.items()]
    command = [sys.executable, "-m", "rkd", "serve", triton.runs[model], *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready, _, curl = (process.stdout.readline() for _ in range(3))
            _, url, _, body = shlex.split(curl)
            outputs = {one["name"]: one["data"] for one in fetch(url, body.encode())["outputs"]}
            (server,) = psutil.Process(process.pid).children(recursive=True)
            listening = [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"]
        finally:
            process.send_signal(stop)
    x, neighbors = np.eye(1, 500), None
    if model == "threshold":
        x = {one["name"]: one["data"] for one in json.loads(body)["inputs"][:-3]}
        x, neighbors = {k: v if len(v) > 1 else v[0] for k, v in x.items()}, [{"in": ["1"]}]
    student = triton.students[model]
    np.testing.assert_allclose(outputs["logits"], student.logits(x, neighbors)[0], atol=1e-4)
    assert outputs["label"] == [str(student.predict(x, neighbors)[0])]
    assert "native backend" in ready
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs([server], 30)[1])


def test_without_a_linker_serve_says_why_it_uses_python(triton, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(build, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(build.shutil, "which", lambda name: None)
    with serving(triton.runs["wide"], None, Address.unused(), find_triton()) as (_, model):
        assert configs.read(model).backend == "python"
    assert "python backend, which is slower. Building the native" in capfd.readouterr().err


def test_what_stops_a_server_is_named(triton, tmp_path, cli):
    run, port = triton.runs["wide"], triton.address.http_port
    with pytest.raises(SystemExit, match=f"port {port}.*--http-port"):
        cli("serve", run, "--http-port", port)
    publish(run, tmp_path / "onnx", "m", backend="onnxruntime")
    (publish(run, tmp_path / "broken", "m", backend="native") / "plan.bin").write_bytes(b"")
    for name, message in {
        "onnx": "needs the onnxruntime",
        "broken": "truncated or altered",
    }.items():
        with (
            pytest.raises(RkdError, match=message),
            serving(tmp_path / name, None, Address.unused(), find_triton()),
        ):
            pass
