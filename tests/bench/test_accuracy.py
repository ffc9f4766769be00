import numpy as np

from builders import small_graph
from rkd.bench import accuracy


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
