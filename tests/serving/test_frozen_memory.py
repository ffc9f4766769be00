"""A student with a memory on a Triton that keeps no state: it answers as it was published."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import rkd
from builders import saved
from memories import fed_student, payments
from rkd import RkdError
from rkd.bench.latency import measure_latency
from rkd.distill import distill
from rkd.export.samples import sample_for
from rkd.runtime.example_rows import knowing
from rkd.serving.example import example_lines
from rkd.serving.install import find_triton
from rkd.serving.repository import publish
from rkd.serving.server import Address, running


@pytest.mark.parametrize("name", ["frozen", "frozen-python"])
def test_it_answers_from_the_memory_as_published(triton, name):
    student, rows = triton.students[name], payments(150, 40)
    assert not np.allclose(student.logits(rows), fed_student(rows=2).logits(rows), atol=0.01)
    with rkd.connect(triton.url, name) as remote:
        np.testing.assert_allclose(remote.logits(rows), student.logits(rows), atol=1e-5)
        np.testing.assert_allclose(remote.logits(rows[0]), student.logits(rows[0]), atol=1e-5)
        with pytest.raises(RkdError, match="raw"):
            remote.logits(np.zeros((1, student.num_features), np.float32))


@pytest.mark.parametrize(
    ("time", "problem"), [(0.0, "too old"), (1e9, "too far ahead"), (None, "no time")]
)
def test_a_refused_row_is_named(triton, time, problem):
    rows = payments(3, 40)
    rows[1]["time"] = time
    with pytest.raises(RkdError, match=f"Row 2 is refused.*{problem}"):
        rkd.connect(triton.url, "frozen").logits(rows)
    with pytest.raises(RkdError, match=problem):
        rkd.connect(triton.url, "frozen-python").logits(rows)


def test_a_damaged_memory_is_refused_at_load(triton, tmp_path):
    file = publish(triton.runs["frozen"], tmp_path / "models", "m") / "memory.bin"
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 128
    file.write_bytes(data)
    with (
        pytest.raises(RkdError, match=r"memory\.bin is missing, truncated or altered"),
        running(tmp_path / "models", Address.unused(), find_triton()),
    ):
        pass


def test_graphs_refuse_a_memory_by_name(cli, tmp_path):
    run = saved(tmp_path / "run", fed_student())
    for backend in "onnxruntime", "tensorrt":
        with pytest.raises(RkdError, match=r"has a memory.*--backend native"):
            publish(run, tmp_path / "models", "m", backend=backend)
    with pytest.raises(SystemExit, match="has a memory"):
        cli("export", run, "--out", tmp_path / "m.onnx")


def test_a_sample_has_no_real_value_and_its_rows_are_remembered(tmp_path):
    times = np.datetime64("2024-01-01") + np.arange(400).astype("m8[h]")
    rng = np.random.default_rng(0)
    cards = np.char.add("secret-", rng.integers(20, size=400).astype(str))
    table = {"id": np.arange(400), "time": times.astype("M8[s]").astype(str), "card": cards}
    table |= {"amount": rng.random(400), "label": rng.integers(2, size=400)}
    parquet.write_table(pa.table(table), tmp_path / "rows.parquet")
    options = {"link": ["card"], "time_column": "time", "label_time": "1h"}
    student = distill(tmp_path / "rows.parquet", run := tmp_path / "run", effort=0.05, **options)
    assert not any(b"secret-" in file.read_bytes() for file in run.rglob("*") if file.is_file())
    sample = sample_for(run, student)
    assert min(row["time"] for row in sample.raw_rows()) > table["time"][-1]
    known = knowing(student, sample)
    assert known.memory.counts["values"] >= student.memory.counts["values"] + 15
    report = measure_latency(run, [1, 10], 1, 0.01, gpu=False, teacher=False)
    timed = {row["runtime"] for row in report["results"]}
    assert {"rkd-user", "rkd-user-observe", "trees-lightgbm+look-ups"} <= timed
    model = publish(run, tmp_path / "models", "m").parent
    assert '"2024-01-17T15:' in example_lines(model, "localhost:8000")[1]
