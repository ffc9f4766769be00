"""Two real Triton servers on loopback, which serve different students under some names."""

import importlib.util
from types import SimpleNamespace

import pytest

from builders import saved
from memories import fed_student
from networks import HEADS, random_student, renamed, save_run
from rkd.serving import config as configs
from rkd.serving.install import find_triton
from rkd.serving.repository import publish
from rkd.serving.server import Address, running
from table_students import CITIES, EDGES, SIMPLE, in_onnx, table_student, with_cities

# NVIDIA's wheel has no ONNX Runtime backend, so its Python backend runs those models' graphs.
RUNS_A_GRAPH = """
import numpy as np, onnxruntime, triton_python_backend_utils as triton
from rkd.serving.python_tensors import output_tensor

class TritonPythonModel:
    def initialize(self, given):
        self.session = onnxruntime.InferenceSession(given["model_repository"] + "/1/model.onnx")

    def execute(self, requests):
        return [triton.InferenceResponse(self.outputs(request)) for request in requests]

    def outputs(self, request):
        given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        decode, names = np.frompyfunc(bytes.decode, 1, 1), request.requested_output_names()
        given = {name: decode(t) if t.dtype == object else t for name, t in given.items()}
        return list(map(output_tensor, names, self.session.run(names, given)))
"""


def _server(folder, models):
    if not importlib.util.find_spec("pytriton"):
        pytest.skip("needs the nvidia-pytriton wheel")
    repository, runs = folder / "models", {}
    for name, (student, flags) in models.items():
        has_rows = not (student.relations or student.memory)
        runs[name] = (save_run if has_rows else saved)(folder / name, student)
        version = publish(
            runs[name], repository, name, **{"backend": "native", "max_batch": 64} | flags
        )
        if (config := configs.read(version.parent)).backend == "onnxruntime":
            config.backend = "python"
            configs.write(config, version.parent)
            (version / "model.py").write_text(RUNS_A_GRAPH)
    with running(repository, Address.unused(), find_triton()) as server:
        students = {name: student for name, (student, _) in models.items()}
        address, url = server.address, server.address.url()
        yield SimpleNamespace(
            server=server, address=address, url=url, models=repository, runs=runs, students=students
        )
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="session")
def triton(tmp_path_factory):
    python, graph = {"backend": "python"}, {"backend": "onnxruntime"}
    models = {head: (table_student(head), {}) for head in HEADS} | {
        "python": (table_student(), python),
        "context": (random_student([20, 8, 3], ids=[1, 2, "ann"]), {}),
        "one-relation": (table_student(columns=SIMPLE, edges=EDGES[1:]), {}),
        "wide": (random_student([500, 16, 3]), {}),
        "sparse-graph": (table_student("regression"), graph | {"inputs": "sparse"}),
        "columns-graph": (in_onnx(), graph | {"inputs": "columns"}),
        "same-width": (table_student(), {}),
        "wider": (table_student(), {}),
        "other-classes": (random_student([5, 2]), {}),
        "truths": (renamed(random_student([5, 2]), [False, True]), {}),
        "simple": (table_student(columns=SIMPLE), {}),
        "retrained": (table_student(), {}),
        "frozen": (fed_student(), {"instances": 2}),
        "frozen-python": (fed_student(), python),
        "soak": (table_student(), {}),
    }
    yield from _server(tmp_path_factory.mktemp("triton"), models)


@pytest.fixture(scope="session")
def next_triton(tmp_path_factory):
    models = {
        "same-width": (table_student(columns=with_cities(["Bern", *CITIES[:-1]]), seed=1), {}),
        "wider": (table_student(columns=with_cities(["Bern", *CITIES]), seed=1), {}),
        "other-classes": (renamed(random_student([5, 2]), [1, 0]), {}),
    }
    yield from _server(tmp_path_factory.mktemp("next"), models)
