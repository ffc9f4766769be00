"""The built wheel, used outside the checkout as the docs say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from builders import python, small_graph
from rkd import RkdError
from rkd.distill import distill
from rkd.teachers import catalog

ROOT = Path(__file__).parent.parent
SOURCES = "rkd", "teachers", "export", "serving", "bench"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user who has installed the wheel."""
    scratch = tmp_path_factory.mktemp("wheel")
    for name in SOURCES:
        shutil.copytree(
            ROOT / name, scratch / "source" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, scratch / "source")
    offline = "--no-deps", "--no-index"
    python(
        "-m", "pip", "wheel", *offline, "--no-build-isolation", scratch / "source", "-w", scratch
    )
    site = scratch / "site"
    python("-m", "pip", "install", *offline, "--target", site, *scratch.glob("*.whl"))
    path = os.pathsep.join(
        [str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    return site, os.environ | {"PYTHONPATH": str(site), "PATH": path}


def test_the_wheel_holds_every_module_inside_rkd_but_the_performance_pages(installed, tmp_path):
    site, environment = installed
    for name in SOURCES:
        for source in (ROOT / name).rglob("*.py"):
            copy = site / "rkd" / source.relative_to(ROOT / "rkd" if name == "rkd" else ROOT)
            assert copy.is_file() != source.is_relative_to(ROOT / "bench" / "performance")
    assert [path.name for path in site.glob("*/__init__.py")] == ["__init__.py"]
    found = python(
        "-c", "import rkd.export; print(rkd.export.__file__)", cwd=tmp_path, env=environment
    )
    assert found.stdout.startswith(str(site))


@pytest.mark.parametrize("page", ["README.md", "docs/data.md"])
def test_the_examples_run(installed, tmp_path, page):
    """Every block but those that set up a checkout."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    blocks = [(language, code) for language, code in blocks if "make " not in code]
    assert len(blocks) >= 2
    for language, code in blocks:
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=installed[1], capture_output=True, text=True, timeout=400
        )
        assert done.returncode == 0, done.stderr[-3000:]
    assert list(tmp_path.glob("runs/*/report.html"))


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in anchors, (page, name, anchor)


def test_only_cluster_gcn_needs_pymetis(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    monkeypatch.setattr(catalog, "LARGE_NODES", 50)
    np.savez(tmp_path / "g.npz", **small_graph())
    with pytest.raises(RkdError, match="'metis' extra"):
        distill(tmp_path / "g.npz", teacher="cluster-gcn")
    assert distill(tmp_path / "g.npz", effort=0.05, hidden=16, progress=False).report
