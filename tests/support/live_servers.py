"""Real Triton servers that keep a memory's state, on loopback."""

import importlib.util
import time
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import rkd
from memories import payments
from rkd.serving.install import find_triton
from rkd.serving.repository import publish
from rkd.serving.server import Address, running
from rkd.serving.state.folder import kept_state
from rkd.serving.state.keeper import Retention


def published(folder, student, name="m", **flags):
    """The version's folder, in the repository `folder / "models"`."""
    if not importlib.util.find_spec("pytriton"):
        pytest.skip("needs the nvidia-pytriton wheel")
    student.save(folder / "run" / "student", overwrite=True)
    return publish(folder / "run", folder / "models", name, **{"max_batch": 64} | flags)


@contextmanager
def live(folder, retention=None, address=None, name="m"):
    """The server is killed at the end, with no chance to tidy up."""
    with (
        kept_state(folder / "state", folder / "models", retention or Retention()) as state,
        running(folder / "models", address or Address.unused(), find_triton(), state) as server,
        rkd.connect(server.address.url(), name) as remote,
    ):
        try:
            yield SimpleNamespace(server=server, remote=remote, log=state.logs[0])
        finally:
            server.process.kill()


def assert_alike(remote, student, start):
    """On later rows, which touch every value."""
    rows = payments(30, start + 2, seed=9)
    np.testing.assert_allclose(remote.logits(rows), student.logits(rows), atol=1e-5)


def metrics(server, name="m"):
    with urllib.request.urlopen(f"http://{server.address.url('metrics')}/metrics") as reply:
        lines = [line.split() for line in reply.read().decode().splitlines()]
    own = (line for line in lines if line[0].startswith("rkd_") and f'"{name}"' in line[0])
    return {key.split("{")[0].removeprefix("rkd_memory_"): float(value) for key, value in own}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
