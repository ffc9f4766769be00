import os
from pathlib import Path

import pytest
from hypothesis import settings

from builders import QUICK, write_folder
from rkd.cli import main
from rkd.distill import distill

os.environ["RKD_KEY"] = "0123456789abcdef" * 2  # so that no test makes a key in the user's home
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _no_debugging(monkeypatch):
    monkeypatch.delenv("RKD_DEBUG", raising=False)


@pytest.fixture
def real_data(monkeypatch):
    folder = os.environ.get("RKD_TEST_DATA")
    if not folder:
        pytest.skip("RKD_TEST_DATA does not name a folder of real graphs")
    monkeypatch.setenv("RKD_DATA", str(Path(folder) / "pyg"))
    return Path(folder)


@pytest.fixture
def cli(capfd):
    """Run a command in this process and return its standard output."""

    def run(*arguments):
        capfd.readouterr()
        main([str(argument) for argument in arguments])
        return capfd.readouterr().out

    return run


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "run"
    distill("demo", out, **QUICK | {"effort": 0.3})
    return out


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    """The folder of tables, and a context student's run on it."""
    folder = write_folder(tmp_path_factory.mktemp("tables") / "graph")
    distill(folder, folder.parent / "run", student="context", **QUICK)
    return folder, folder.parent / "run"
