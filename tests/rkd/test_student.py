import numpy as np
import pytest
import scipy.sparse as sp

import rkd
from builders import python, random_rows, random_student
from rkd.student.scaling import fit_scaling


def test_saving_keeps_every_answer(tmp_path):
    student, x = random_student([9, 17, 4], centred=0.5, ids=["a", "b"]), random_rows(5, 9)
    student.save(tmp_path / "s")
    neighbors = [["a"]] * 5
    np.testing.assert_array_equal(
        rkd.load(tmp_path / "s").logits(x, neighbors), student.logits(x, neighbors)
    )
    with pytest.raises(ValueError, match="already holds"):
        student.save(tmp_path / "s")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "student.safetensors",
            lambda data: data[:-4],
            "student.safetensors.*truncated or altered",
        ),
        ("student.safetensors", lambda data: data[:-1] + b"\x01", "truncated or altered"),
        ("student.json", lambda data: data.replace(b"Linear", b"Lineal"), "truncated or altered"),
        ("student.json", lambda data: data[:50], "student.json is damaged"),
        (
            "student.json",
            lambda data: data.replace(b'version": 2', b'version": 3'),
            "version 3.*upgrade",
        ),
    ],
)
def test_a_damaged_student_is_refused_by_name(tmp_path, file, change, message):
    random_student([3, 2]).save(tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        rkd.load(tmp_path)


def test_predicting_needs_no_torch_and_ignores_a_users_own_modules(tmp_path, table_run):
    for name in ("export", "serving", "bench", "teachers"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported the wrong one')")
    script = """
import sys, rkd, rkd.cli
rkd.cli.main(["predict", sys.argv[2], sys.argv[1], "--out", "p.csv"])
rkd.cli.main(["export", sys.argv[2], "--out", "s.onnx"])
rkd.cli.main(["repo", sys.argv[2], "--out", "models"])
assert "torch" not in sys.modules
"""
    python("-c", script, *table_run, cwd=tmp_path)
    assert "--teacher" in python("-m", "rkd.distill", "--help", cwd=tmp_path).stdout


def test_scaling_tames_tails_and_keeps_sparse_columns_sparse():
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.05
    columns = (
        rng.lognormal(0, 4, 2000),
        1e9 + 1e6 * rng.normal(size=2000),
        40.0 * rare,
        rare,
        np.full(2000, 3),
    )
    x = np.float32(columns).T
    scaling = fit_scaling(x)
    scaled = scaling.apply(x)
    np.testing.assert_allclose(scaled[:, :2].std(axis=0), 1, atol=0.01)
    assert np.abs(scaled).max() < 6
    np.testing.assert_allclose(scaled[:, 2:], np.c_[rare, rare, np.zeros(2000)], atol=1e-6)
    np.testing.assert_allclose(scaling.apply(sp.csr_array(x)).toarray(), scaled, atol=1e-5)
    assert fit_scaling(sp.csr_array(x[:, 3:4])) is None
