import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from builders import write_rows
from networks import HEADS, any_network, network_on, random_sample
from rkd.base.errors import RkdError
from rkd.bench import latency
from rkd.bench.latency_tables import format_latency
from rkd.bench.runners import RUNNERS, Contender, Timed
from rkd.distill import distill
from rkd.runtime.student import Student
from rkd.student.encoding import Column, Encoding
from rkd.student.operations import Features

PROFILE = {"density": 0.2}


@pytest.mark.parametrize("name", [name for name in RUNNERS if name != "onnxruntime-columns"])
@pytest.mark.parametrize("seed", range(4))
def test_every_runtime_matches_the_float64_reference(name, seed):
    rng, entry = np.random.default_rng(seed), RUNNERS[name]
    for parts in (3, 2, 0):
        scaled, bins, pool = (n < min(seed, parts) for n in range(3))
        network = any_network(rng, list(HEADS)[seed], 20, scaled, bins, pool, [24] * (seed % 3))
        if entry.takes(network):
            break
    student, sample = Student(network, PROFILE), random_sample(network)
    if not entry.applies(student, torch.cuda.is_available()):
        pytest.skip("needs a CUDA GPU" if entry.gpu else f"needs {entry.needs}")
    if name == "tensorrt":
        pytest.importorskip("tensorrt")
    if name == "onnxruntime-cuda":
        providers = pytest.importorskip("onnxruntime").get_available_providers()
        if "CUDAExecutionProvider" not in providers:
            pytest.skip("needs onnxruntime-gpu")
    assert entry.make(student, sample).error(student, sample) < 1e-3


def test_latency_covers_the_users_call_the_peers_and_the_teacher(
    tmp_path, cli, demo_run, table_run
):
    runtimes = set()
    for run in (table_run[1], demo_run):
        flags = "--batch", 1, 10, "--seconds", 0.01, "--json", tmp_path / "b.json"
        printed, report = cli("bench", run, *flags), json.loads((tmp_path / "b.json").read_text())
        runtimes |= {row["runtime"] for row in report["results"]}
    assert {"rkd-user", "rkd", "rkd-sparse", "onnxruntime", "torch", "teacher"} <= runtimes
    assert all(0 < row["p50_us"] <= row["p90_us"] <= row["p99_us"] for row in report["results"])
    dense = {
        row["runtime"]: row["p50_us"]
        for row in report["results"]
        if (row["inputs"], row["batch"]) == ("dense", 1)
    }
    own = dense.pop("rkd")
    speedup = next(row["speedup"] for row in report["speedups"] if row["runtime"] == "rkd")
    assert speedup == min(dense.values()) / own
    assert report["hardware"]["cpu"] in printed and "numba" in report["versions"]


@pytest.mark.parametrize("head", HEADS)
def test_a_table_student_is_timed_on_raw_rows(tmp_path, head):
    columns = [
        Column("spend", "number", 1, [0.0]),
        Column("city", "category", 2, values=["a", "b"]),
    ]
    encoding = Encoding("id", columns)
    Student(network_on([Features(3)], HEADS[head], encoding=encoding)).save(tmp_path / "s")
    report = latency.measure_latency(tmp_path / "s", [1, 3], 1, 0.001, False, True)
    method = "predict" if head == "regression" else "predict_proba"
    assert report["user_call"] == {"method": method, "row": "columns", "neighbors": None}
    assert report["speedups"][0]["peer"] == "onnxruntime-columns"
    assert list(report["left_out"]) == ["trees"]


def test_the_trees_stand_beside_a_tables_student_and_its_teacher_is_left_out(tmp_path):
    rng = np.random.default_rng(0)
    rows = [[n, "ab"[n % 2], n % 2 + rng.normal(), f"card{n % 20}"] for n in range(200)]
    table = write_rows(tmp_path / "t.csv", [["id", "label", "amount", "card"], *rows])
    distill(table, tmp_path / "run", link=("card",), effort=0.05, progress=False)
    report = latency.measure_latency(tmp_path / "run", [1, 300], 1, 0.001, False, True)
    assert {(row["runtime"], row["inputs"]) for row in report["results"]} >= {
        ("trees-lightgbm", "ready-made"),
        ("trees-onnxruntime", "ready-made"),
        ("trees-onnxruntime+look-ups", "user"),
    }
    assert "Left out, teacher: the run keeps its teacher's answers" in format_latency(report)


def test_a_peer_that_is_missing_or_wrong_is_left_out_but_rkd_never(tmp_path, monkeypatch):
    def missing(student, sample):
        raise RkdError("This needs tensorrt.")

    width = HEADS["classes"].width
    wrong = Contender(
        lambda *_: Timed(lambda rows: np.zeros((len(rows), width)), lambda rows: (rows,))
    )
    Student(any_network(np.random.default_rng(0), pool=False)).save(tmp_path / "s")
    runners = {name: RUNNERS[name] for name in ("rkd-user", "rkd")}
    runners |= {"absent": replace(wrong, make=missing), "wrong": wrong}
    monkeypatch.setattr(latency, "RUNNERS", runners)
    report = latency.measure_latency(tmp_path / "s", [1], 1, 0.005, False, True)
    assert [row["runtime"] for row in report["results"]] == ["rkd-user", "rkd"]
    assert "Left out, absent: This needs tensorrt." in format_latency(report)
    assert "differ from the student's" in report["left_out"]["wrong"]
    runners["rkd"] = wrong
    with pytest.raises(RkdError, match="differ from the student's"):
        latency.measure_latency(tmp_path / "s", [1], 1, 0.005, False, True)
