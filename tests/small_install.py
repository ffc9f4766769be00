"""`make test-small` runs this in a new environment: with no extra, and then with `tables`."""

import csv
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rkd

STORED = Path(__file__).parent / "rkd/format-2"
STUDENT = STORED / "links"
RECORDED = json.loads((STORED / "answers.json").read_text())["links"]


def command(*arguments):
    program = Path(sys.executable).with_name("rkd")
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=300)


def check_names(extra, *arguments):
    done = command(*arguments)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    assert f"pip install '.[{extra}]'" in done.stderr, done.stderr


def check_refused(extra, call):
    try:
        call()
    except rkd.RkdError as error:
        assert f"pip install '.[{extra}]'" in str(error), error
    else:
        raise AssertionError(f"It ran without the extra {extra}.")


def labelled_table(path, rows, classes):
    with path.open("w", newline="") as file:
        cells = ([*row.values(), classes[n % 2]] for n, row in enumerate(rows))
        csv.writer(file).writerows([[*rows[0], "label"], *cells])
    return path


def main(has_tables, folder):
    assert Path(rkd.__file__).is_relative_to(sys.prefix)
    assert not any(map(importlib.util.find_spec, ["torch", "lightgbm", "sklearn"]))
    assert bool(importlib.util.find_spec("pyarrow")) == has_tables
    student, rows = rkd.load(STUDENT), RECORDED["rows"]
    np.testing.assert_allclose(student.logits(rows), RECORDED["logits"], atol=1e-4)
    assert "card" in student.explain(rows)[0] and "card" in student._repr_html_()

    table = labelled_table(folder / "rows.csv", rows, student.classes)
    # A threshold needs 30 rows that are later than those in the student's store.
    later = {"time": "2027-01-01T00:00:00"}
    new_rows = [rows[n % len(rows)] | later | {"id": 10_000 + n, "a": n / 20} for n in range(40)]
    new = labelled_table(folder / "new.csv", new_rows, student.classes)
    moving = "threshold", STUDENT, "--data", new, "--aim", "share=0.5", "--out", folder / "moved"
    if has_tables:
        assert (done := command(*moving)).returncode == 0, done.stderr
        answers = csv.DictReader(command("predict", STUDENT, table).stdout.splitlines())
        assert [answer["label"] for answer in answers] == RECORDED["answers"]
        for more in ["score"], ["refresh", "--allow-loss", "--out", folder / "fresh", "--data"]:
            done = command(more[0], STUDENT, *more[1:], table)
            assert done.returncode == 0, done.stderr
    else:
        check_names("tables", "predict", STUDENT, table)
        check_names("tables", "forecast", STUDENT)
        check_names("tables", *moving)
    check_names("train", "distill", "--data", table, "--out", folder / "run")
    check_names("follow", "follow", "redis://127.0.0.1:1/rows", "--name", "links")
    check_names("triton", "repo", STUDENT, "--out", folder / "models")
    check_refused("train", lambda: rkd.distill.fit(table))
    check_refused("train", lambda: rkd.load(STUDENT, device="cuda"))
    check_refused("train", lambda: rkd.sklearn)
    check_refused("mlflow", lambda: rkd.mlflow)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main("tables" in sys.argv[1:], Path(scratch))
