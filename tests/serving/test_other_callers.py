"""What callers other than `rkd.connect` send to the real server, and how others run Triton."""

import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import rkd
from builders import python, random_rows
from proxy import fetch
from rkd import RkdError
from rkd.serving import config as configs
from rkd.serving.install import find_triton
from rkd.serving.protocol import request_of
from rkd.serving.repository import publish
from rkd.serving.server import Address, running
from table_students import column_tensors, table_rows, typed_neighbors

EACH_BACKEND = pytest.mark.parametrize("model", ["threshold", "python", "columns-graph"])


def raw_rows(student, count):
    """As Python takes them, with their neighbours, and as tensors."""
    columns, (lists, neighbors) = student.encoding.columns, typed_neighbors(count)
    rows = table_rows(count, columns)
    rows[0] |= {"spend": math.nan, "place": [math.nan, math.nan]}
    return rows, lists, column_tensors(rows, columns) | neighbors


def json_inputs(tensors):
    return [
        {"name": name, "datatype": kind, "shape": shape, "data": tensors[name].ravel().tolist()}
        for name, kind, shape in request_of(tensors).inputs
    ]


@EACH_BACKEND
@pytest.mark.parametrize("gap", ["1e308", "1e+308", "1.0E308", "1.7976931348623157e+308"])
def test_strict_json_can_hold_a_gap_in_a_number(triton, model, gap):
    student = triton.students[model]
    rows, lists, tensors = raw_rows(student, 9)
    body = json.dumps({"inputs": json_inputs(tensors), "outputs": [{"name": "logits"}]})
    url = f"{triton.url}/v2/models/{model}/infer"
    (logits,) = fetch(url, body.replace("NaN", gap).encode())["outputs"]
    np.testing.assert_allclose(logits["data"], student.logits(rows, lists).ravel(), atol=1e-3)


@pytest.mark.parametrize("model", ["simple", "python", "columns-graph"])
@pytest.mark.parametrize("number", [1e308, math.inf])
def test_to_python_callers_no_large_number_is_a_gap(triton, model, number):
    (row,) = table_rows(1, triton.students[model].encoding.columns)
    with rkd.connect(triton.url, model) as remote, pytest.raises(RkdError):
        remote.predict(row | {"spend": number})


@pytest.mark.parametrize("backend", ["native", "python"])
def test_a_model_is_never_served_from_the_response_cache(triton, tmp_path, capfd, backend):
    models = tmp_path / "models"
    file = publish(triton.runs["wide"], models, "m", backend=backend).parent / configs.CONFIG_FILE
    file.write_text(file.read_text() + "response_cache { enable: true }\n")
    with (
        pytest.raises(RkdError, match="Remove response_cache from"),
        running(models, Address.unused(), find_triton()),
    ):
        pass
    publish(triton.runs["wide"], models, "m")
    assert "response_cache" not in file.read_text()
    assert "Turning off m's response cache" in capfd.readouterr().err


def test_the_native_backend_answers_in_a_program_that_embeds_triton(triton, tmp_path, monkeypatch):
    publish(triton.runs["wide"], tmp_path / "models", "m")
    (core,) = find_triton().binary.parents[3].glob("nvidia_pytriton.libs/libtritonserver*")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(core.parent), prepend=":")
    script, x = Path(__file__).parents[1] / "support/embedded_triton.py", random_rows(1, 500)
    printed = python(script, core, tmp_path / "models", "m", json.dumps(x[0].tolist())).stdout
    logits = json.loads(printed.splitlines()[-1])
    np.testing.assert_allclose(logits, triton.students["wide"].logits(x)[0], atol=1e-5)


def test_serve_starts_triton_again_after_a_crash_but_not_after_it_is_stopped(triton):
    address, x = Address.unused(), random_rows(1, 500)
    ports = [f"--{service}-port={port}" for service, port in address.ports.items()]
    command = [sys.executable, "-m", "rkd", "serve", triton.runs["wide"], *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for ending in (signal.SIGFPE, signal.SIGTERM):
                assert any("is ready" in line for line in process.stdout)
                with rkd.connect(address.url(), "wide") as remote:
                    assert remote.predict(x) == triton.students["wide"].predict(x)
                (server,) = psutil.Process(process.pid).children()
                server.send_signal(ending)
            assert process.wait(60) == 1
        finally:
            process.terminate()
