import os
import shutil
import subprocess

import pytest

from builders import QUICK_FLAGS, node_rows, read_csv, write_folder, write_rows


def test_users_text_stays_text_in_the_page_and_in_csv(tmp_path, cli):
    labels = ["<script>document.title='ran'</script>", '=1+1,"x"', "-1"]
    rows = node_rows()
    for n, row in enumerate(rows[1:]):
        row[1] = labels[n % 3]
    cli(
        "distill",
        "--data",
        write_folder(tmp_path / "g", rows),
        "--out",
        tmp_path / "run",
        *QUICK_FLAGS,
    )
    rows[1][0] = "@SUM(A1)"
    names = read_csv(cli("predict", tmp_path / "run", write_rows(tmp_path / "new.csv", rows)))[1]
    assert names[0][0] == "'@SUM(A1)"
    assert {label for _, label in names} == {labels[0], "'" + labels[1], "-1"}
    page = tmp_path / "run/report.html"
    assert "<script" not in page.read_text()
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed, so the page was not opened in a browser")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'browser'}"]
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>rkd: g</title>" in shown
    assert "&lt;script&gt;document.title" in shown
    assert shown.count("<svg") >= 4
