"""What callers other than `rkd.connect` send to the real server, and how others run Triton."""

import importlib
import json
import math
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import psutil
import pytest
from tritonclient.utils import InferenceServerException

import rkd
from builders import python, random_rows
from proxy import fetch
from rkd import RkdError
from rkd.serving import config as configs
from rkd.serving.client import open_transport
from rkd.serving.install import find_triton
from rkd.serving.protocol import Endpoint, Request, request_of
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
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_classification_option_is_refused_on_text_and_ranks_numbers(triton, model, protocol):
    student, module = triton.students[model], importlib.import_module(f"tritonclient.{protocol}")
    rows, lists, tensors = raw_rows(student, 3)
    inputs = [
        module.InferInput(name, list(shape), datatype).set_data_from_numpy(tensors[name])
        for name, datatype, shape in request_of(tensors).inputs
    ]

    def ranked(name, count):
        outputs = [module.InferRequestedOutput(name, class_count=count)]
        return client.infer(model, inputs, outputs=outputs).as_numpy(name)

    with module.InferenceServerClient(triton.address.url(protocol)) as client:
        for count in (1, 5):
            with pytest.raises(InferenceServerException, match="unsupported type 'BYTES'"):
                ranked("label", count)
            places = [int(text.split(b":")[1]) for text in ranked("probabilities", count)[:, 0]]
            assert places == student.logits(rows, lists).argmax(1).tolist()
            assert ranked("student", count).shape == (3, 1)


@pytest.mark.parametrize("model", ["threshold", "python"])
def test_mistakes_in_a_json_request_are_refused_and_the_server_goes_on(triton, model):
    url = f"{triton.url}/v2/models/{model}/infer"
    inputs = json_inputs(raw_rows(triton.students[model], 2)[2])
    expected = fetch(url, json.dumps({"inputs": inputs}).encode())
    mistakes = [
        *({"shape": shape} for shape in ([], [2], [2, 1, 1], [-1, 1], [3, 1], [2, 10**6])),
        *({"data": data} for data in ([], [None, None], [{}, {}], [1, "a"], [[], []], "a", None)),
        *({"shape": shape, "data": []} for shape in ([0, 1], [2, 0])),
        *({"datatype": datatype} for datatype in ("BOOL", "FP16", "float")),
        {"name": "misspelt"},
    ]
    bodies = [
        {"inputs": [*inputs[:place], given | mistake, *inputs[place + 1 :]]}
        for place, given in enumerate(inputs)
        for mistake in mistakes
    ]
    bodies += [{}, {"inputs": []}, {"inputs": inputs * 2}]
    bodies += [{"inputs": inputs, "outputs": [output]} for output in ({}, {"name": "misspelt"})]
    for body in bodies:
        with pytest.raises(HTTPError) as refusal:
            fetch(url, json.dumps(body).encode())
        refusal.value.close()
    assert fetch(url, json.dumps({"inputs": inputs}).encode()) == expected


@pytest.mark.parametrize("model", ["threshold", "python"])
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_wrongly_packed_tensors_are_refused_and_the_server_goes_on(triton, model, protocol):
    inputs, data = good = request_of(raw_rows(triton.students[model], 2)[2])
    endpoint = Endpoint.parse(triton.address.url(protocol), protocol)
    with closing(open_transport(endpoint, model, 30)) as transport:
        expected = transport.infer(good, ("logits",))
        for place, part in enumerate(data):
            for wrong in (b"", part[:-1], part + b"\0", part * 2, b"text with no length"):
                spoiled = Request(inputs, [*data[:place], wrong, *data[place + 1 :]])
                with pytest.raises(RkdError, match="Triton refused"):
                    transport.infer(spoiled, ("logits",))
        np.testing.assert_equal(transport.infer(good, ("logits",)), expected)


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
