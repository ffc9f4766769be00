import json
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import rkd
from builders import python, saved
from networks import HEADS, random_student, renamed, save_run
from rkd import RkdError
from rkd.runtime.student import Student
from rkd.serving import config as configs
from rkd.serving import fallback
from rkd.serving.contract import Interface
from rkd.serving.example import example_lines
from rkd.serving.native import build
from rkd.serving.repository import publish, versions
from table_students import (
    CARDS,
    SIMPLE,
    as_bytes,
    column_tensors,
    in_onnx,
    table_rows,
    table_student,
    typed_neighbors,
    with_cities,
)

TYPES = {"TYPE_FP32": 1, "TYPE_INT32": 6, "TYPE_INT64": 7, "TYPE_STRING": 8, "TYPE_BOOL": 9}
TYPES["TYPE_FP64"] = 11


@pytest.fixture
def run(tmp_path):
    return save_run(tmp_path / "run", random_student([10, 8, 3]))


@pytest.fixture
def models(tmp_path):
    return tmp_path / "models"


def build_plan(version, tmp_path, succeeds=True):
    """A stand-in for trtexec, to see what the script does around it."""
    (tmp_path / "trtexec").write_text(
        f'#!/bin/sh\necho "$@" > plan.partial\nexit {int(not succeeds)}'
    )
    (tmp_path / "trtexec").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert succeeds != subprocess.run(["sh", version / "build_plan.sh"], env=environment).returncode


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("backend", "inputs"),
    [("onnxruntime", "dense"), ("onnxruntime", "columns"), ("tensorrt", "sparse")],
)
def test_the_config_matches_the_graph(tmp_path, models, backend, inputs, head):
    student = in_onnx(head) if inputs == "columns" else table_student(head)
    version = publish(saved(tmp_path / "run", student), models, "m", backend=backend, inputs=inputs)
    config, graph = configs.read(version.parent), onnx.load(version / "model.onnx").graph
    for declared, real in ((config.input, graph.input), (config.output, graph.output)):
        assert {t.name: (TYPES[_type_name(t)], "batch", *t.dims) for t in declared} == {
            t.name: (kind.elem_type, kind.shape.dim[0].dim_param, kind.shape.dim[1].dim_value or -1)
            for t in real
            for kind in [t.type.tensor_type]
        }
    assert not config.dynamic_batching.max_queue_delay_microseconds
    assert all(tensor.zero_data for tensor in config.model_warmup[0].inputs.values())
    assert set(config.model_warmup[0].inputs) == {tensor.name for tensor in config.input}
    assert configs.contract_in(config).pad_to.get("indices") == (8 if inputs == "sparse" else None)
    assert bool(configs.contract_in(config).most) == (backend == "tensorrt")


def _type_name(tensor):
    return tensor.DESCRIPTOR.fields_by_name["data_type"].enum_type.values[tensor.data_type].name


def test_publishers_each_get_a_version_and_other_students_are_refused(tmp_path, run, models):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: publish(run, models, "m", backend="python"), range(4)))
    others = {
        "features": random_student([11, 3]),
        "inputs": random_student([10, 3], ids=[1]),
        "classes": renamed(rkd.load(run), ["a", "b", "c"]),
    }
    for what, other in others.items():
        with pytest.raises(RkdError, match=f"in its {what}"):
            publish(saved(tmp_path / what, other), models, "m")
    with pytest.raises(RkdError, match="in its backend"):
        publish(run, models, "m", backend="onnxruntime")
    assert versions(models / "m") == [1, 2, 3, 4]
    assert [path.name for path in models.iterdir()] == ["m"]
    assert "torch" not in (models / "m/requirements.txt").read_text()


def test_publishing_again_applies_the_flags_given_and_keeps_the_rest(run, models, cli):
    def published(*flags):
        cli("repo", run, "--out", models, "--name", "m", *flags)
        config = configs.read(models / "m")
        (group,), gpu = config.instance_group, config.optimization.execution_accelerators
        on_gpu = group.kind == group.KIND_GPU
        assert on_gpu == ("use_tf32" in str(gpu))
        return config.max_batch_size, group.count, on_gpu

    assert published("--inputs", "sparse") == (1024, 1, False)
    file = models / "m/config.pbtxt"
    file.write_text(file.read_text() + "version_policy { all {} }  # mine\n")
    file.chmod(0o640)
    assert published() == (1024, 1, False) and "# mine" in file.read_text()
    assert published("--max-batch", 64, "--instances", 3, "--gpu") == (64, 3, True)
    assert published() == (64, 3, True)
    assert published("--no-gpu") == (64, 3, False)
    assert configs.read(models / "m").version_policy.HasField("all")
    assert (versions(models / "m"), file.stat().st_mode & 0o777) == ([1, 2, 3, 4, 5], 0o640)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "native backend. Inputs: dense, sparse, columns."),
        (["--no-gpu", "--cpu", "x86-64-v2"], "native backend"),
        (["--inputs", "columns"], "onnxruntime backend. Inputs: columns."),
        (["--gpu"], "onnxruntime backend"),
    ],
)
def test_a_new_model_is_native_unless_its_flags_need_a_graph(
    tmp_path, models, cli, monkeypatch, flags, expected
):
    monkeypatch.setattr("rkd.serving.version_files.library", str.encode)
    monkeypatch.setattr("rkd.serving.repository.check_runs_here", lambda folder: None)
    assert expected in cli("repo", saved(tmp_path / "run", in_onnx()), "--out", models, *flags)


@pytest.mark.parametrize(
    ("student", "installed", "backend", "form"),
    [
        (in_onnx(), ["onnxruntime", "python"], "onnxruntime", "columns"),
        (in_onnx(), ["python"], "python", "columns"),
        (table_student(), ["onnxruntime", "python"], "python", "columns"),
        (random_student([4, 3]), ["onnxruntime"], "onnxruntime", "dense"),
    ],
)
def test_without_the_native_backend_a_tables_model_still_takes_raw_rows(
    tmp_path, models, monkeypatch, capfd, student, installed, backend, form
):
    monkeypatch.setattr(build.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(fallback, "find_triton", lambda: SimpleNamespace(backends=installed))
    config = configs.read(publish(saved(tmp_path / "run", student), models, "m").parent)
    assert config.backend == backend and form in configs.contract_in(config).forms
    assert f"{backend} backend, which is slower. The native" in capfd.readouterr().err


def test_publishing_and_connecting_need_nothing_that_windows_lacks(tmp_path):
    """With those names taken away. This is no run on Windows."""
    script = """
import ctypes, os, signal, socket, sys
import onnx, onnxruntime, rkd.cli, rkd.runtime.student
opened = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *a, **k: opened(self, os.fspath(name), *a, **k)
del signal.SIGHUP, signal.SIGKILL, signal.SIGBUS, os.statvfs, os.killpg
from rkd.serving import client, serve
from rkd.serving.native import build
build.sys = type("sys", (), {"platform": "win32"})
for _ in range(2):
    rkd.cli.main(["repo", "run", "--out", "models"])
with socket.create_server(("127.0.0.1", 0)) as silent:
    try:
        rkd.connect("%s:%d" % silent.getsockname(), "run", timeout=0.1)
    except rkd.RkdError as error:
        print(error)
"""
    saved(tmp_path / "run", table_student())
    assert "timed out" in python("-c", script, cwd=tmp_path).stdout
    assert versions(tmp_path / "models/run") == [1, 2]


def test_a_url_is_not_taken_for_a_folder(run, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="local folder, not a URL"):
        cli("repo", run, "--out", "s3://bucket/models")
    assert list(tmp_path.iterdir()) == [run]


def test_a_native_model_keeps_its_cpu(run, models, monkeypatch):
    monkeypatch.setattr("rkd.serving.version_files.library", str.encode)
    for given, built in [("v2", "v2"), (None, "v2"), ("v4", "v4"), (None, "v4")]:
        version = publish(run, models, "m", backend="native", cpu=given and f"x86-64-{given}")
        assert (version / "libtriton_rkd.so").read_text() == f"x86-64-{built}"


def test_the_python_backend_compiles_and_imports_nothing_once_it_is_ready(tmp_path):
    columns = as_bytes(column_tensors(table_rows(3)) | typed_neighbors(3)[1])
    sparse = {"indices": np.int32([[2, 1]]), "values": np.float32([[1, 2]])}
    dense = {"features": np.ones((900, table_student().num_features), np.float32)}
    (tmp_path / "requests").write_bytes(pickle.dumps([columns, sparse, dense]))
    script = """
import pathlib, pickle, sys
from rkd.runtime import native
from rkd.serving.python_backend import PythonBackend
requests = pickle.loads(pathlib.Path("requests").read_bytes())
backend = PythonBackend(pathlib.Path("student"), 1)
ready, native._object_code = set(sys.modules), None
for tensors in requests:
    backend.answer(tensors, ["logits", "probabilities", "label", "student"])
assert set(sys.modules) == ready
assert not ready & {"torch", "pyarrow", "onnx", "platformdirs", "scipy.sparse"}
"""
    python("-c", script, cwd=saved(tmp_path, table_student()))


def test_a_tensorrt_version_and_its_config_appear_only_with_its_plan(tmp_path, run, models):
    for number, max_batch in enumerate([16, 256], 1):
        waiting = publish(run, models, "m", backend="tensorrt", max_batch=max_batch)
        build_plan(waiting, tmp_path, succeeds=False)
        assert versions(models / "m") == list(range(1, number))
        assert configs.read(models / "m").max_batch_size == 16
        build_plan(waiting, tmp_path)
        assert (
            f"--maxShapes=features:{max_batch}x10"
            in (models / f"m/{number}/model.plan").read_text()
        )
        assert configs.read(models / "m").max_batch_size == max_batch
    assert (
        "--maxShapes=features:256x10" in (publish(run, models, "m") / "build_plan.sh").read_text()
    )


@pytest.mark.parametrize("name", ["../out", "a/b", 'a"b', "a\nb", ".", "", "a\n"])
def test_a_name_cannot_leave_the_folder(tmp_path, name):
    with pytest.raises(RkdError, match="cannot name a model"):
        publish(tmp_path / "run", tmp_path / "models", name)
    assert not list(tmp_path.iterdir())


def test_labels_cannot_break_the_config(tmp_path, models):
    classes = ['a"}\nbackend: "x', "b\\\r\n", "é:/"]
    run = saved(tmp_path / "run", renamed(random_student([4, 3]), classes))
    config = configs.read(publish(run, models, "m", backend="python").parent)
    assert (config.backend, configs.contract_in(config).classes) == ("python", classes)
    assert len((models / "m/labels.txt").read_text().splitlines()) == 3


def test_each_version_has_its_own_encoding_and_tag_even_after_a_rollback(tmp_path, models):
    first = in_onnx()
    spend, *others = first.encoding.columns
    refilled = replace(first.encoding, columns=[replace(spend, fill=[9.0]), *others])
    second = Student(replace(first.network, encoding=refilled), first.profile)
    runs = {student: saved(tmp_path / str(n), student) for n, student in enumerate([first, second])}

    def served(*students):
        contract = configs.contract_in(configs.read(models / "m"))
        for number, student in enumerate(students, 1):
            assert contract.newest(number) == Interface.of(student.network)
            (_, _, _, body) = subprocess.check_output(
                ["sh", "-c", f"printf '%s\\n' {example_lines(models / 'm', 'url')[1]}"], text=True
            ).splitlines()
            session = onnxruntime.InferenceSession(models / f"m/{number}/model.onnx")
            given = {tensor["name"]: [tensor["data"]] for tensor in json.loads(body)["inputs"]}
            tag, logits = session.run(["student", "logits"], given)
            assert tag.item() == contract.newest(number).tag and abs(logits).max() < 1e3

    for student in (first, second):
        publish(runs[student], models, "m", inputs="columns")
    served(first, second)
    (models / "m/2").rename(tmp_path / "withdrawn")
    publish(runs[first], models, "m")
    served(first, first)


def test_a_repository_of_release_0_2_is_read_and_takes_a_new_version(models):
    """That release wrote the config, by `rkd repo --backend python` on this student."""
    here = Path(__file__).parent
    run = here.parent / "rkd/format-2/links"
    model = shutil.copytree(here / "release-0.2.0", models / "links")
    shutil.copytree(run, model / "1")
    now, old = Interface.of(rkd.load(run).network), configs.contract_in(configs.read(model))
    assert replace(old.newest(), tag=now.tag) == now
    assert old.layout == now.layout
    assert publish(run, models, "links").name == "2"
    contract = configs.contract_in(configs.read(model))
    assert (contract.newest(1), contract.newest(2)) == (old.newest(), now)
    assert "reasons.top" in [tensor.name for tensor in configs.read(model).input]


def test_new_categories_are_a_new_version_only_where_callers_can_send_columns(tmp_path, models):
    old, new = (
        saved(tmp_path / cities[0], table_student(columns=with_cities(cities, SIMPLE)))
        for cities in (["Lima", "Oslo"], ["Bern", "Oslo"])
    )
    for backend in ("python", "onnxruntime"):
        publish(old, models, backend, backend=backend)
    assert publish(new, models, "python").name == "2"
    with pytest.raises(RkdError, match=r"in its features.*--backend native"):
        publish(new, models, "onnxruntime")
    with pytest.raises(RkdError, match="in its columns"):
        publish(saved(tmp_path / "less", table_student(columns=SIMPLE[1:])), models, "python")


@pytest.mark.parametrize("backend", ["native", "python", "onnxruntime", "tensorrt"])
def test_no_linked_value_is_in_a_repository(tmp_path, models, backend):
    student = table_student()

    publish(saved(tmp_path / "run", student), models, "m", backend=backend)
    contents = b"".join(path.read_bytes() for path in models.rglob("*") if path.is_file())
    assert b"Oslo" in contents and CARDS[0][:14].encode() not in contents
