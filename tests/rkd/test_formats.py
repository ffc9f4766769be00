import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rkd
from live_servers import live, metrics, published
from rkd.student import saved_format
from rkd.student.keys import node_keys
from rkd.teachers.inference import infer
from rkd.teachers.operators import adjacency_of
from rkd.training import saved_encoders

FORMAT_1, FORMAT_3 = (Path(__file__).parent / f"format-{version}" for version in (1, 3))


def test_format_1_still_gives_its_recorded_answers():
    recorded = json.loads((FORMAT_1 / "answers.json").read_text())
    rows, close = recorded["rows"], {"rtol": 1e-4, "atol": 1e-4}
    student, context = rkd.load(FORMAT_1 / "plain"), rkd.load(FORMAT_1 / "context")
    np.testing.assert_allclose(student.logits(rows), recorded["plain"], **close)
    np.testing.assert_allclose(
        context.logits(rows, recorded["neighbors"]), recorded["context"], **close
    )
    assert student.classes == ["007", "NA", "café"]
    x, adjacency = np.float32(recorded["x"]), adjacency_of(np.array(recorded["edge_index"]), 3)
    encoder = saved_encoders.rebuilt(*saved_format.read(FORMAT_1, "encoder"))
    np.testing.assert_allclose(infer(encoder, x, adjacency), recorded["encoder"], **close)
    description, tensors = saved_format.read(FORMAT_1, "teacher")
    teacher = saved_encoders.rebuilt(description["members"][0], tensors, "0.")
    np.testing.assert_allclose(infer(teacher, x, adjacency), recorded["teacher"], **close)


@pytest.mark.parametrize("name", ["links", "edges", "text"])
def test_format_2_still_gives_its_recorded_answers(name):
    """Tiny students of synthetic tables, with every operation and head among them."""
    folder = FORMAT_1.with_name("format-2")
    recorded, student = (
        json.loads((folder / "answers.json").read_text())[name],
        rkd.load(folder / name),
    )
    rows, close = recorded["rows"], {"rtol": 1e-4, "atol": 1e-4}
    neighbors = recorded["neighbors"] and [
        {relation: list(map(tuple, pairs)) for relation, pairs in row.items()}
        for row in recorded["neighbors"]
    ]
    np.testing.assert_allclose(student.logits(rows, neighbors), recorded["logits"], **close)
    expected = pytest.approx(recorded["answers"]) if name == "edges" else recorded["answers"]
    assert list(student.predict(rows, neighbors)) == expected
    if "added" in recorded:
        store = student.add_nodes(["x", "y", "z"], rows, neighbors).network.pool.store
        np.testing.assert_allclose(store.lookup(node_keys(["x"]))[1][0], recorded["added"], **close)


@pytest.mark.parametrize("name", ["memory", "tables"])
def test_format_3_still_gives_its_recorded_answers(name):
    """Tiny students that remember synthetic payments; one has other tables too."""
    recorded = json.loads((FORMAT_3 / "answers.json").read_text())
    logits = rkd.load(FORMAT_3 / name).logits(recorded["rows"])
    np.testing.assert_allclose(logits, recorded[name], atol=1e-4)


def test_a_saved_state_still_gives_its_recorded_answers(tmp_path):
    """A killed server's snapshot and the end of its log, which has dropped the earlier events."""
    recorded = json.loads((FORMAT_3 / "answers.json").read_text())
    published(tmp_path, rkd.load(FORMAT_3 / "memory"))
    shutil.copytree(FORMAT_3 / "state", tmp_path / "state")
    with live(tmp_path) as served:
        assert metrics(served.server)["events"] == 210
        logits = served.remote.logits(recorded["rows"])
    np.testing.assert_allclose(logits, recorded["state"], atol=1e-4)
