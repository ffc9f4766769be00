import time

import numpy as np

from builders import small_graph
from rkd.bench import accuracy
from rkd.bench.load import closed_loop, open_loop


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
