import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import rkd
from builders import python, random_rows
from networks import HEADS, random_pool, random_student, table_network
from rkd.runtime.student import Student
from rkd.student import saved_format
from rkd.student.encoding import Column, Encoding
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
            lambda data: data.replace(b'version": 3', b'version": 4'),
            "version 4.*upgrade",
        ),
    ],
)
def test_a_damaged_student_is_refused_by_name(tmp_path, file, change, message):
    random_student([3, 2]).save(tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        rkd.load(tmp_path)


def changed(name, change):
    return lambda description, tensors: tensors.update({name: change(tensors.get(name))})


STORE = "operations.2.store.tables.0"


@pytest.mark.parametrize(
    "change",
    [
        lambda description, _: description["operations"][3].update(type="Attention"),
        lambda description, _: description["operations"][2].update(maxed=99),
        lambda description, _: description["operations"][2].update(shrinkage="1"),
        lambda description, _: description["head"].update(positive=2),
        lambda description, _: description["encoding"]["columns"][0].update(fill=[]),
        lambda description, _: description["encoding"]["columns"][0].update(kind="image"),
        lambda description, _: description["encoding"]["columns"][1].update(values=list("abcd")),
        lambda description, _: description.pop("profile"),
        changed("gate", lambda _: np.ones(3, "f4")),
        changed("operations.0.scaling.gain", lambda gain: gain[:-1]),
        changed("operations.1.features", lambda features: features + 4),
        changed("operations.1.starts", lambda starts: starts + 1),
        changed("operations.1.knots", lambda knots: knots[::-1]),
        changed("operations.3.weight", lambda weight: weight[:-1]),
        changed("operations.3.bias", lambda bias: bias[:, None]),
        changed(f"{STORE}.starts", lambda starts: starts * 2),
        changed(f"{STORE}.starts", lambda starts: np.int32([0, 10**9, *starts[2:]])),
        changed(f"{STORE}.starts", lambda starts: starts[:1]),
        changed(f"{STORE}.keys", lambda keys: keys.astype("i4")),
        changed(f"{STORE}.vectors", lambda vectors: vectors[:-1]),
        changed(f"{STORE}.vectors", lambda vectors: vectors.astype("f2")),
    ],
)
def test_what_the_kernels_could_not_run_is_refused_even_with_a_right_checksum(tmp_path, change):
    columns = [Column("n", "number", 1, [0.0]), Column("c", "category", 3, values=list("abc"))]
    pool, encoding = random_pool(np.arange(9)), Encoding("id", columns)
    Student(table_network(4, HEADS["threshold"], (8,), [0], pool, encoding)).save(tmp_path)
    description, tensors = saved_format.read(tmp_path, "student")
    change(description, tensors)
    saved_format.write(tmp_path, "student", description, tensors)
    with pytest.raises(rkd.RkdError, match="does not understand"):
        rkd.load(tmp_path)


def test_a_large_store_stays_on_disk_when_loaded_and_added_to(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_format, "MAPPED_BYTES", 1 << 20)
    student, x = random_student([5, 8, 16], ids=np.arange(200_000)), random_rows(2, 5, 1)
    student.save(tmp_path)
    student.add_nodes(["warm"], x[:1])
    tracemalloc.start()
    grown = rkd.load(tmp_path)
    loading, _ = tracemalloc.get_traced_memory()[1], tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    grown = grown.add_nodes(torch.tensor([7, 10**6]), x)
    adding = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    assert loading < 2e6  # the vectors alone are 12.8 MB
    assert adding < 1e5
    expected = grown.logits(x, [[10**6], [7, 8]])
    assert (expected != student.logits(x, [[10**6], [7, 8]])).all()
    grown.save(tmp_path, overwrite=True)
    for one in (grown, rkd.load(tmp_path)):
        np.testing.assert_array_equal(one.logits(x, [[10**6], [7, 8]]), expected)


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        (["a"], None, "1 ids for 2 rows"),
        (["a", None], None, "needs an id"),
        ([1, "1.0"], None, "not all different"),
        (["a", "b"], [0], "1 labels for 2 rows"),
        (["a", "b"], [0, 3], "label 3 is not one"),
    ],
)
def test_nodes_that_do_not_fit_are_not_added(ids, labels, message):
    with pytest.raises(rkd.RkdError, match=message):
        random_student([5, 3], ids=[1]).add_nodes(ids, random_rows(2, 5), labels=labels)


def test_given_labels_are_read_for_each_head():
    assert HEADS["threshold"].y_of(np.array(["yes", " NO", None])).tolist() == [1, 0, -1]
    several = HEADS["multilabel"].y_of(["a|c", ["b"], [], None])
    np.testing.assert_array_equal(several, [[1, 0, 1], [0, 1, 0], *[[np.nan] * 3] * 2])
    np.testing.assert_array_equal(HEADS["regression"].y_of([2, "3.5", None]), [2, 3.5, np.nan])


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
