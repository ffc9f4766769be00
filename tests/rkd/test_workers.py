"""Checkpoints, and several runs or workers at once."""

import json
import signal
import socket

import numpy as np
import pytest
import torch
import training_probe
from streams_in_time import stream
from training_probe import SCHEDULE, TABLES, Line, trained

import rkd
from builders import python, small_graph
from rkd.distill import distill
from rkd.teachers import loop
from rkd.training.settings import Common
from rkd.training.workers import open_session

STEPS = SCHEDULE.epochs * Line.steps_per_epoch


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """The `--out` of a training that was stopped in its third epoch."""
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        trained(Line(most_steps=9), tmp_path / "run")
    return tmp_path / "run"


def test_a_stopped_training_does_only_the_steps_that_are_left(stopped):
    resumed, whole = trained(Line(), stopped), trained(Line())
    assert resumed.batches == whole.batches[8:]
    assert torch.equal(resumed.weight, whole.weight)
    assert not list(stopped.parent.iterdir())


def test_a_damaged_checkpoint_costs_only_time(stopped):
    (checkpoint,) = stopped.parent.glob(".run.checkpoints/*/*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-3])
    assert torch.equal(trained(Line(), stopped).weight, trained(Line()).weight)


def test_a_checkpoint_that_cannot_be_written_costs_no_training(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    (tmp_path / ".run.checkpoints").mkdir()
    (tmp_path / ".run.checkpoints/key").write_text("in the way")
    assert len(trained(Line(), tmp_path / "run").batches) == STEPS
    assert capfd.readouterr().err.count("training goes on without checkpoints") == 1


def test_a_second_run_to_the_same_folder_is_refused(stopped):
    with open_session(Common(), stopped, "another key", progress=False):
        with pytest.raises(rkd.RkdError, match="Another run is training"):
            trained(Line(), stopped)
        assert list(stopped.parent.glob(".run.checkpoints/key/1.safetensors"))


_KILLED = """
import os, signal
from rkd.distill import distill
from rkd.teachers import loop

loop.CHECKPOINT_SECONDS, run, left = -1, loop._EpochRunner.run, iter(range({epochs}))
loop._EpochRunner.run = lambda *arguments: (
    os.kill(os.getpid(), signal.SIGKILL) if next(left, None) is None else run(*arguments)
)
distill("g.npz", "run", **{options})
"""


def test_a_killed_run_resumes_and_gives_the_same_student(tmp_path, monkeypatch):
    np.savez(tmp_path / "g.npz", **small_graph())
    options = {"effort": 0.05, "teacher": "gcn", "hidden": 16, "device": "cpu", "progress": False}
    epochs, run = [], loop._EpochRunner.run
    monkeypatch.setattr(loop._EpochRunner, "run", lambda *a: epochs.append(a[1]) or run(*a))
    expected, total = distill(tmp_path / "g.npz", **options), len(epochs)
    script = _KILLED.format(epochs=total - 2, options=options)
    assert python("-c", script, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    resumed = distill(tmp_path / "g.npz", tmp_path / "run", **options)
    assert len(epochs) == total + 2
    x = small_graph()["x"]
    np.testing.assert_array_equal(resumed.logits(x), expected.logits(x))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.npz", "run"]


def test_two_workers_make_every_update_from_half_a_batch_each(tmp_path, monkeypatch):
    """Where there is one GPU, they share it."""
    graph = small_graph(900)
    np.savez(tmp_path / "g.npz", **graph)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", *address
    python(*launcher, training_probe.__file__, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert np.shape(first["batches"]) == (STEPS, 4, 2)
    assert first["batches"] != second["batches"]
    assert (first["taken"], second["taken"]) == ([0, 4], [2, 6])
    assert first["whole"] == second["whole"] == list(range(7))
    by_hand = Line()
    optimizer = torch.optim.Adam(by_hand.parameters(), SCHEDULE.learning_rate)
    for one, other in zip(first["batches"], second["batches"], strict=True):
        optimizer.zero_grad()
        by_hand.loss(one + other).backward()
        optimizer.step()
    assert first["weight"] == second["weight"] == pytest.approx(by_hand.weight.tolist(), abs=1e-5)
    assert (rkd.load(tmp_path / "run").predict(graph["x"]) == graph["y"]).mean() > 0.6
    for name in TABLES:
        saved = rkd.load(tmp_path / name).logits(stream()[-50:])
        for rank in 0, 1:
            np.testing.assert_allclose(np.load(tmp_path / f"{name}-{rank}.npy"), saved, atol=1e-5)


def test_sigterm_in_a_library_call_leaves_no_hidden_folder(tmp_path):
    script = """
import pathlib, signal
from rkd.training.settings import Common
from rkd.training.workers import open_session
with open_session(Common(), pathlib.Path("run"), "key", progress=False):
    signal.raise_signal(signal.SIGTERM)
"""
    assert python("-c", script, cwd=tmp_path, check=False).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
