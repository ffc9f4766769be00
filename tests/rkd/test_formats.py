import json
from pathlib import Path

import numpy as np

import rkd
from rkd.student import saved_format
from rkd.teachers.inference import infer
from rkd.teachers.operators import adjacency_of
from rkd.training import saved_encoders

FORMAT_1 = Path(__file__).parent / "format-1"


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
