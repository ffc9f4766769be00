import json
import time

import numpy as np
import pytest

from builders import random_rows, random_student, sample_of, small_graph
from rkd.bench import accuracy
from rkd.bench.load import closed_loop, open_loop
from rkd.bench.runners import RUNNERS
from rkd.export.parity import check_parity


@pytest.mark.parametrize("name", [name for name, entry in RUNNERS.items() if not entry.gpu])
@pytest.mark.parametrize("seed", range(4))
def test_every_runtime_matches_the_float64_reference(name, seed):
    rng, entry = np.random.default_rng(seed), RUNNERS[name]
    widths = rng.integers(2, 90, size=2 + seed % 3).tolist()
    student = random_student(widths, centred=0.5 if entry.takes_scaling and seed % 2 else None)
    if not entry.applies(student, gpu=False):
        pytest.skip(f"needs {entry.needs}")
    with entry.make(student, 1) as runner:
        sample = sample_of(random_rows(40, widths[0], rng.random()))
        assert check_parity(runner, student.network, sample, True, name).max_error < 1e-4


def test_latency_covers_the_peers_and_the_teacher(tmp_path, cli, demo_run, table_run):
    for run in (table_run[1], demo_run):
        printed = cli(
            "bench", run, "--batch", 1, 10, "--seconds", 0.01, "--json", tmp_path / "b.json"
        )
    report = json.loads((tmp_path / "b.json").read_text())
    assert {"rkd", "rkd-sparse", "onnxruntime", "torch", "teacher"} <= {
        row["runtime"] for row in report["results"]
    }
    assert all(0 < row["p50_us"] <= row["p90_us"] <= row["p99_us"] for row in report["results"])
    dense = {
        row["runtime"]: row["p50_us"]
        for row in report["results"]
        if (row["inputs"], row["batch"]) == ("dense", 1)
    }
    own = dense.pop("rkd")
    assert report["speedups"][0]["speedup"] == min(dense.values()) / own
    assert report["hardware"]["cpu"] in printed and "numba" in report["versions"]


def test_an_open_loop_charges_a_stall_to_every_request_it_delays():
    def send(number):
        time.sleep(0.4 * (number == 0))
        return number != 5

    opened, closed = open_loop(send, 200, 0.2, senders=1), closed_loop(send, 1, 0.45)
    assert opened["p50_us"] > 100_000 > closed["p50_us"]
    assert (opened["errors"], opened["samples"]) == (1, 40)


def test_accuracy_tables_resume(tmp_path, cli, monkeypatch):
    np.savez(tmp_path / "g.npz", **small_graph())
    monkeypatch.setitem(
        accuracy.VARIANTS,
        "quick",
        accuracy.Variant({"effort": 0.05, "teacher": "gcn"}, ("glnn", "context")),
    )
    command = (
        "bench",
        "accuracy",
        "--data",
        tmp_path / "g.npz",
        "--variants",
        "quick",
        "--seeds",
        2,
        "--out",
        tmp_path / "a",
    )
    first = cli(*command)
    assert [line.split("|")[3].strip() for line in first.splitlines()[2:]] == [
        "teacher",
        "glnn",
        "context",
        "context-alone",
    ]
    assert first.count("±") == 8
    monkeypatch.delattr(accuracy, "Experiment")
    assert cli(*command) == first
