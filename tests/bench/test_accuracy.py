import numpy as np

from builders import small_graph
from rkd.bench import accuracy
from rkd.bench.accuracy_variants import VARIANTS, Variant


def test_accuracy_tables_credit_a_part_and_resume(tmp_path, cli, monkeypatch):
    np.savez(tmp_path / "g.npz", **small_graph())
    students = "context", "unrefined", "refined"
    monkeypatch.setitem(VARIANTS, "quick", Variant({"effort": 0.05, "teacher": "gcn"}, students))
    flags = "--data", tmp_path / "g.npz", "--variants", "quick", "--out", tmp_path / "a"
    first = cli("bench", "accuracy", *flags, "--seeds", 2)
    models, parts = (
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
        for table in first.split("\n\n")
    )
    assert [row[2] for row in models] == ["teacher", *students]
    assert all("±" in cell for row in models for cell in row[3:5])
    assert [row[1:3] for row in parts] == [["refinement", "2"]]
    monkeypatch.delattr(accuracy, "teach")
    assert cli("bench", "accuracy", *flags, "--seeds", 2) == first


def test_a_paired_interval_by_hand():
    # The standard error is 1 point over the root of 3, and Student's t for 2 degrees is 4.30.
    assert accuracy.paired_interval([0.01, 0.02, 0.03]) == "+2.0 ± 2.5"
