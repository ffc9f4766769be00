"""The native backend's library, fuzzed in this process between guard pages."""

import ctypes
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rkd
from builders import random_rows
from guarded_backend import Call, GuardedBackend, inputs_of, shared_library
from memories import fed_student, payments
from networks import HEADS, random_student
from rkd import RkdError
from rkd.base.arrays import pad_cells
from rkd.serving import memory_requests
from rkd.serving.contract import Interface
from rkd.serving.native import build, cpu
from rkd.serving.native.log_layout import STATE_VARIABLE
from rkd.serving.native.plan_file import write_plan
from rkd.serving.native.startup import startup_in_ir
from rkd.serving.python_backend import PythonBackend
from rkd.serving.state.log import Log
from rkd.student.keys import NO_NODE, node_keys
from table_students import as_bytes, column_tensors, table_rows, table_student, typed_neighbors

ODD_TEXTS = [
    *["", " ", "\u00a0", "NA", "0", "-", ".", "007.500", "1e999", "9" * 400, "|", "x||y|", "\0"],
    *["2024-13-01", "2024-02-30", "2024-03-25T", "2024-03-25T14:30:00.", "2024-03-25T14:30+0"],
    *["é" * 200, "paid late " * 300, "語", "[", "[1,2", "9223372036854775808", "7.0"],
]
ODD_NUMBERS = [0, -1, 1, 2, 13, 14, 2**31 - 1, -(2**31)]
ODD_FLOATS = [0.0, -1.0, 1e-40, 3e38, 1e300, 1e308, -1e308, np.inf, -np.inf, np.nan]


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    try:
        build.check_runs_here(scratch := tmp_path_factory.mktemp("native"))
        return GuardedBackend(build.library(cpu.DEFAULT_CPU), scratch)
    except build.CannotBuild as reason:
        if "failed to build" in str(reason):
            raise
        pytest.skip(str(reason))


def loaded(backend, folder, student):
    """The same student in the Python backend."""
    student.save(folder / "10")
    write_plan(folder / "10", student, cpu.DEFAULT_CPU, new_features=False)
    assert backend.load(folder / "10") is None
    return PythonBackend(folder / "10", Interface.of(student.network).tag)


def outputs_of(student):
    return ["logits", student.head.output, *["label"] * bool(student.classes), "student"]


def sparse_tensors(x):
    rows, columns = x.nonzero()
    bounds = np.searchsorted(rows, np.arange(len(x) + 1))
    return dict(zip(("indices", "values"), pad_cells(bounds, columns, x[x != 0], 1), strict=True))


def good_request(student, rng):
    count, seed = rng.choice([1, 1, 2, 7, 70]), rng.integers(1 << 30)
    x, neighbors = (
        random_rows(count, student.num_features, 0.5, seed),
        typed_neighbors(count, seed)[1],
    )
    if rng.random() < 0.5:
        neighbors["neighbors"] = rng.choice([-1, 7, 12, 99], neighbors.pop("neighbor_ids").shape)
    forms = column_tensors(table_rows(count, seed=seed)), {"features": x}, sparse_tensors(x)
    return forms[rng.choice([0, 0, 1, 2])] | (neighbors if rng.random() < 0.7 else {})


def spoil_values(tensors, rng):
    """What Triton lets through: any values, any variable width, and missing inputs."""
    name = rng.choice(list(tensors))
    tensor = tensors[name] = tensors[name].copy()
    if rng.random() < 0.15 and len(tensors) > 1:
        del tensors[name]
    elif rng.random() < 0.3 and name.startswith(("neighbor", "indices", "values")):
        tensors[name] = tensor[:, : rng.integers(1, 3)].copy()
    else:
        odd = {"O": ODD_TEXTS, "i": ODD_NUMBERS, "f": ODD_FLOATS}[tensor.dtype.kind]
        with np.errstate(over="ignore"):
            tensor.flat[rng.integers(tensor.size)] = odd[rng.integers(len(odd))]


def spoil_framing(given, rng):
    """What Triton should not let through, and texts of any bytes."""
    (data,), way = given.pieces, rng.integers(7)
    if way == 0:
        given.shape = tuple(rng.choice([-1, 0, 1, 3, 2**31, 2**62], rng.integers(4)))
    elif way == 1:
        given.datatype = rng.choice(["FP32", "FP64", "INT64", "BYTES", "BOOL"])
    elif way == 2:
        given.size += rng.choice([-4, -1, 1, 8, 2**40, -(2**40)])
    elif way == 3:
        given.pieces = [data := data[: rng.integers(len(data) + 1)] + rng.bytes(rng.integers(3))]
        given.size = len(data)
    elif way == 4:
        given.shape, given.pieces, given.size = (given.shape[0], 0), [], 0
    elif way == 5 and given.datatype == "BYTES":
        alphabet = np.frombuffer(b"0123456789-:T.+Z |a\xc2\xa0\xe8\xf0\x80\xff", np.uint8)
        texts = [
            rng.choice(alphabet, rng.integers(30)).tobytes() for _ in range(np.prod(given.shape))
        ]
        given.pieces = [b"".join(len(text).to_bytes(4, "little") + text for text in texts)]
        given.size = len(given.pieces[0])
    else:
        spoiled = np.frombuffer(data, np.uint8).copy()
        spoiled[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        given.pieces = [spoiled.tobytes()]


@pytest.mark.parametrize("head", HEADS)
def test_raw_columns_get_the_local_students_answers(backend, tmp_path, head):
    student, rows, (lists, neighbors) = table_student(head), table_rows(60), typed_neighbors(60)
    loaded(backend, tmp_path, student)
    call = backend.execute(Call(inputs_of(column_tensors(rows) | neighbors), outputs_of(student)))
    assert call.error is None
    reference = student.network.activations(*student.parsed(rows, lists))[-1]
    np.testing.assert_allclose(call.outputs["logits"], reference, atol=1e-3, rtol=1e-4)
    answers = student.head.transform(call.outputs["logits"])
    np.testing.assert_allclose(call.outputs[student.head.output], answers, atol=1e-5, rtol=0)
    assert next(iter(call.outputs)) == student.head.output
    assert set(call.outputs["student"].flat) == {Interface.of(student.network).tag}
    if head == "multilabel":
        assert student.named(call.outputs["label"]) == student.predict(rows, lists)
    elif head != "regression":
        labels = [label.decode() for label in call.outputs["label"].flat]
        assert labels == student.predict(rows, lists).tolist()


@pytest.mark.parametrize("head", HEADS)
def test_odd_values_are_answered_or_refused_as_the_python_backend_does(backend, tmp_path, head):
    student, rng = table_student(head), np.random.default_rng(len(head))
    python, refused = loaded(backend, tmp_path, student), 0
    for _ in range(200):
        backend.api.guard_before, tensors = rng.random() < 0.3, good_request(student, rng)
        for _ in range(rng.integers(3)):
            spoil_values(tensors, rng)
        wanted = list(rng.permutation(outputs_of(student))[: rng.integers(1, 5)])
        if rng.random() < 0.3:
            shape = len(next(iter(tensors.values()))), 1
            tensors["reasons.top"] = np.full(shape, rng.choice([0, 1, 3, 2**31 - 1]), np.int32)
            wanted.append("reasons.contributions")
        inputs = inputs_of(tensors)
        for given in inputs.values():  # as HTTP bodies arrive
            cut = rng.integers(given.size + 1)
            given.pieces = [given.pieces[0][:cut], given.pieces[0][cut:]]
        call = backend.execute(Call(inputs, wanted))
        try:
            expected = python.answer(as_bytes(tensors), wanted)
        except RkdError as error:
            assert call.error, error
            refused += 1
            continue
        assert (call.error, list(call.outputs)) == (None, list(expected))
        for name, output in expected.items():
            assert (call.outputs[name].dtype, call.outputs[name].shape) == (
                output.dtype,
                output.shape,
            )
            if name == "label":
                assert call.outputs[name].tolist() == output.tolist()
            else:
                scale = 1 + np.abs(output).max(axis=1, keepdims=True)
                assert (np.abs(call.outputs[name] - output) < 1e-3 * scale).all()
    assert 20 < refused < 120


def test_no_shape_length_or_bytes_reach_a_guard_page_or_harm_the_next_request(backend, tmp_path):
    student, rng, refused = table_student(), np.random.default_rng(0), 0
    loaded(backend, tmp_path, student)
    good, wanted = good_request(student, rng), outputs_of(student)
    expected = backend.execute(Call(inputs_of(good), ["logits"])).outputs["logits"]
    for _ in range(1000):
        backend.api.guard_before = rng.random() < 0.3
        inputs = inputs_of(good_request(student, rng))
        for name in rng.permutation(list(inputs))[: rng.integers(1, 3)]:
            spoil_framing(inputs[name], rng)
        spoiled, after = Call(inputs, wanted), Call(inputs_of(good), ["logits"])
        backend.execute(spoiled, after)
        assert spoiled.responses == 1
        assert spoiled.error or np.isfinite(spoiled.outputs["logits"]).all()
        np.testing.assert_array_equal(after.outputs["logits"], expected)
        refused += bool(spoiled.error)
    assert 400 < refused < 950


def test_a_refusal_names_the_column(backend, tmp_path):
    python, tensors = loaded(backend, tmp_path, table_student()), column_tensors(table_rows(1))
    cases = {
        "'when' must hold a date": tensors | {"when": np.array([["soon"]], object)},
        "'spend' must hold a number": tensors | {"spend": np.array([[1e300]])},
        "lacks the column 'card'": {name: t for name, t in tensors.items() if name != "card"},
    }
    for message, given in cases.items():
        assert message in backend.execute(Call(inputs_of(given), ["logits"])).error
        with pytest.raises(RkdError, match=message):
            python.answer(as_bytes(given), ["logits"])


@pytest.mark.parametrize("kind", ["plain", "context"])
def test_format_1_students_give_their_recorded_answers(backend, tmp_path, kind):
    folder = Path(__file__).parents[1] / "rkd/format-1"
    recorded = json.loads((folder / "answers.json").read_text())
    loaded(backend, tmp_path, rkd.load(folder / kind))
    tensors = {
        name: np.array(cells, object if name == "city" else float)[:, None]
        for name, cells in recorded["rows"].items()
    }
    if kind == "context":
        keys = [node_keys(ids) if ids else [NO_NODE] * 2 for ids in recorded["neighbors"]]
        tensors["neighbors"] = np.int64(keys)
    logits = backend.execute(Call(inputs_of(tensors), ["logits"])).outputs["logits"]
    np.testing.assert_allclose(logits, recorded[kind], atol=1e-4, rtol=1e-4)


def test_each_allocation_and_each_call_to_triton_may_fail(backend, tmp_path):
    student, api = table_student(), backend.api
    loaded(backend, tmp_path, student)
    tensors = column_tensors(table_rows(70)) | typed_neighbors(70)[1]
    expected = backend.execute(Call(inputs_of(tensors), outputs_of(student))).outputs
    try:
        for api.fail_at in itertools.count(1):
            api.calls = 0
            call = backend.execute(Call(inputs_of(tensors), outputs_of(student)))
            if call.responses and not call.error:
                np.testing.assert_equal(call.outputs, expected)
            if api.calls < api.fail_at:
                break
        assert api.fail_at > 50
        for api.fail_at in range(1, 8):
            assert backend.load(tmp_path / "10") and not api.blocks
    finally:
        api.fail_at = None


def test_a_damaged_or_foreign_plan_is_refused_at_load(backend, tmp_path):
    student, rng = random_student([10, 8, 3], ids=[1, 2]), np.random.default_rng(0)
    loaded(backend, tmp_path, student)
    whole = (file := tmp_path / "10/plan.bin").read_bytes()
    for place in [*range(160), *rng.integers(len(whole), size=100)]:
        flipped = whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            file.write_bytes(damaged)
            assert backend.load(file.parent) and not backend.api.blocks
    write_plan(file.parent, student, "x86-64-v4", new_features=False)
    assert "not written for this library" in backend.load(file.parent)
    file.unlink()
    assert "cannot be opened" in backend.load(file.parent)
    backend.api.version = 2, 0
    assert "another backend API" in backend.load(file.parent)
    backend.api.version = 1, 19


@pytest.mark.parametrize("register", cpu.Needs._fields)
def test_a_cpu_that_lacks_a_feature_is_refused(backend, tmp_path, monkeypatch, register):
    assert backend.enter("Initialize", 0) is None
    every_bit = cpu.NEEDS[cpu.DEFAULT_CPU]._replace(**{register: 2**32 - 1})
    monkeypatch.setitem(cpu.NEEDS, "future", every_bit)
    startup = startup_in_ir({"TRITONSERVER_ErrorNew": 2}, "future")
    check = ctypes.CDLL(shared_library(tmp_path / "check.so", startup))
    assert "built for future CPUs" in backend.enter("Initialize", 0, library=check)


def test_the_library_needs_no_python_and_nothing_beyond_its_baseline(backend, tmp_path):
    (file := tmp_path / "library.so").write_bytes(build.library(cpu.DEFAULT_CPU))
    needed = subprocess.check_output(["nm", "-Duj", file], text=True).split()
    libraries = [ctypes.CDLL(name) for name in ("libc.so.6", "libm.so.6")]
    for name in needed:
        assert any(hasattr(library, name) for library in libraries)
    headers = subprocess.check_output(["objdump", "-p", file], text=True)
    assert " libm.so.6\n" in headers and "GLIBC" not in headers
    code = subprocess.check_output(["objdump", "-d", file], text=True)
    assert "%ymm" in code and "%zmm" not in code


def test_a_damaged_or_unwritable_cache_costs_only_a_build(tmp_path, monkeypatch):
    builds = []
    monkeypatch.setattr(build, "_build", lambda name: builds.append(name) or b"library")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [build.library("x86-64-v2"), build.library("x86-64-v2")] == [b"library"] * 2
    assert len(builds) == 1
    (cached,) = tmp_path.glob("rkd/native/*")
    cached.write_bytes(cached.read_bytes()[:-1])
    assert build.library("x86-64-v2") == b"library"
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))
    assert (build.library("x86-64-v2"), len(builds)) == (b"library", 3)


def test_changes_to_a_memory_stay_in_bounds_and_replay_alike(backend, tmp_path, monkeypatch):
    """Whatever is accepted, in whatever shape, a second load must reach the same memory."""
    student, version, rng = fed_student(), tmp_path / "m" / "1", np.random.default_rng(0)
    version.mkdir(parents=True)
    write_plan(version, student, cpu.DEFAULT_CPU, new_features=False)
    (tmp_path / "state").mkdir()
    (log := Log(tmp_path / "state" / "m")).recover()
    monkeypatch.setenv(STATE_VARIABLE, str(tmp_path / "state"))
    assert backend.load(version) is None
    taken = 0
    for turn in range(150):
        rows = payments(rng.choice([1, 2, 9]), 40 + turn)
        change = [
            memory_requests.events(rows, student.encoding),
            memory_requests.labels(rows, ["no"] * len(rows), 999, student.encoding, student.head),
            memory_requests.labels(rows, ["yes"] * len(rows), None, student.encoding, student.head),
            memory_requests.erasures({"shop": "shop-a", "payer": [1, 2]}, student.encoding),
        ][rng.choice(4, p=[0.7, 0.05 * (turn > 140), 0.25 - 0.05 * (turn > 140), 0.05])]
        tensors = dict(change.tensors)
        name = rng.choice(list(tensors))
        if rng.random() < 0.1:
            del tensors[name]
        elif rng.random() < 0.5 and name != "time":
            odd = ODD_TEXTS if tensors[name].dtype == object else ODD_FLOATS[:2]
            odd = ODD_FLOATS if tensors[name].dtype == np.float64 else odd
            tensors[name] = tensors[name].copy()
            tensors[name][0] = odd[rng.integers(len(odd))]
        backend.api.guard_before = bool(turn % 2)
        call = Call(inputs_of(tensors), ["logits", "memory.receipt"])
        observes = np.any(tensors.get("memory.observe"))
        changes = observes or not tensors.keys().isdisjoint({"memory.label", "memory.forget"})
        taken += backend.execute(call, grows=True).error is None and changes
    asked = memory_requests.events(payments(20, 2000), student.encoding).tensors
    asked = inputs_of(asked | {"memory.observe": np.zeros((20, 1), bool)})
    live = backend.execute(Call(asked, ["logits"])).outputs["logits"]
    assert 60 < taken == len(list(log.entries(log.synced, int(log.head["end"])))) < 150
    assert backend.load(version) is None
    np.testing.assert_array_equal(backend.execute(Call(asked, ["logits"])).outputs["logits"], live)
    backend.unload()
    log.close()
