"""Runs docs/python.md as a notebook would: each block in turn, in one namespace."""

import re
import sys
from pathlib import Path

import numpy as np

import rkd

PAGE = Path(__file__).parents[1] / "docs/python.md"


def test_the_page_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow adds the model's code to it
    cells = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(code, cells)
    assert "nan" not in capsys.readouterr().out
    expected = cells["model"].predict_proba(cells["tomorrow"])
    for student in cells["student"], rkd.load("runs/weighted"):
        np.testing.assert_array_equal(student.predict_proba(cells["tomorrow"]), expected)
