import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import QUICK_FLAGS, node_rows, read_csv, write_folder, write_rows
from made_runs import assessed, calibrated, made, shop_rows, shop_run
from rkd.report.charts import Axis
from rkd.report.page import render_page, write_report
from rkd.report.terminal import run_lines


@pytest.mark.parametrize(
    ("kind", "measures", "section"),
    [
        ("two", {"accuracy", "roc_auc", "average_precision", "f1"}, "Precision against recall"),
        ("many", {"accuracy", "macro_f1", "calibration_error"}, "Confusion matrix"),
        ("multilabel", {"average_precision", "f1", "macro_f1"}, "Precision against recall"),
        ("regression", {"r2", "rmse", "mae"}, "Residuals, by prediction"),
    ],
)
def test_every_figure_has_an_interval_and_every_rival_a_comparison(kind, measures, section):
    head, logits, y = calibrated(kind, 600)
    rivals = {"mlp": logits / 2, "trees": logits * 2}
    report = assessed(*made(head, logits, y, rivals, hidden=0.3)).report
    for model in ("student", "teacher", *rivals):
        for nodes, count in (("unseen", 180), ("seen", 120), ("val", 150)):
            scores = report[model][nodes]
            assert scores["nodes"] == count and measures <= scores["intervals"].keys()
            assert all(a <= scores[name] <= b for name, (a, b) in scores["intervals"].items())
    assert all(measures <= report["comparisons"][model].keys() for model in ("teacher", *rivals))
    assert section in render_page(report)
    assert run_lines(report)[-1] == report["verdict"]["headline"]


@pytest.mark.parametrize("kind", ["two", "many", "multilabel", "regression"])
@pytest.mark.parametrize("nodes", [4, 200])
@pytest.mark.parametrize("constant", ["logits", "labels", "test labels"])
def test_a_degenerate_run_still_gets_a_report(tmp_path, kind, nodes, constant):
    head, logits, y = calibrated(kind, nodes)
    if constant == "logits":
        logits[:] = 0
    else:
        y[nodes // 2 * (constant == "test labels") :] = 0
    report = assessed(*made(head, logits, y)).report
    write_report(tmp_path, report)  # JSON refuses NaN
    assert report["verdict"]["tone"] != "good"


def test_a_report_on_1000_classes_stays_under_5_mb(tmp_path):
    head, logits, y = calibrated("many", 4000, width=1000, strength=6)
    rivals = dict.fromkeys(("mlp", "trees", "trees_with_context"), logits)
    write_report(tmp_path, assessed(*made(head, logits, y, rivals, hidden=0.3)).report)
    assert (tmp_path / "report.json").stat().st_size < 5e6
    scores = json.loads((tmp_path / "report.json").read_text())["student"]["unseen"]
    first = scores["confusion_classes"][0]
    right = (y[-1200:] == first) & (logits[-1200:].argmax(axis=1) == first)
    assert scores["confusion"][0][0] == right.sum()


def test_a_tables_report_says_what_was_read_and_names_a_leaking_category(tmp_path):
    header, *rows = shop_rows(1000)
    status = [[*row, {"fraud": "charged back", "ok": "settled"}[row[1]]] for row in rows]
    report = shop_run(tmp_path / "run", [[*header, "status"], *status]).report
    assert [leak["column"] for leak in report["leaks"]] == ["status"]
    assert (report["latency"]["call"], report["latency"]["row"]) == ("predict_proba", "columns")
    read = re.search("What was read</h2>(.*?)</ul>", render_page(report), re.DOTALL)[1]
    assert all(name in read for name in ("spend", "city", "card", "fraud"))


def test_the_policy_is_judged_against_the_teachers_mistakes():
    head, logits, y = calibrated("many", 600)
    graph, trained = made(head, logits, y, hidden=0.2)
    right = logits.argmax(axis=1) == y
    policy = assessed(graph, replace(trained, kept=right)).report["policy"]
    assert (policy["right_kept"], policy["wrong_dropped"]) == (1, 1)
    assert policy["kept"] == pytest.approx(right[:480].mean())


@pytest.mark.parametrize("hidden", [0.5, 0.2])
def test_the_page_claims_nothing_that_is_true_by_construction(hidden):
    head, logits, y = calibrated("many", 600)
    graph, trained = made(head, logits, y, hidden=hidden)
    kept = logits.argmax(axis=1) == y if hidden == 0.5 else np.arange(600) >= 10
    report = assessed(graph, replace(trained, kept=kept)).report
    assert report["policy"]["right_kept"] is None and "were kept" not in render_page(report)


def test_the_page_names_only_what_the_run_had(tmp_path):
    page = render_page(shop_run(tmp_path / "run").report)
    assert "GNN" not in page and "Seen nodes" not in page
    graph, trained = made(*calibrated("many", 600))
    assert assessed(graph, trained, link=("card",)).report["settings"]["student"] == "context"
    plain = replace(trained, method="mlp", baselines={"mlp": trained.teacher})
    report = assessed(graph, plain, method="mlp").report
    assert "mlp" not in report["comparisons"] and "teacher GCN" not in render_page(report)


@given(st.floats(-1e9, 1e9), st.sampled_from([0, 1e-3, 0.7, 1, 35, 4e6]))
def test_an_axis_covers_its_values_with_a_few_distinct_ticks(low, reach):
    values = np.float32([low, low + reach]).astype(float)
    axis = Axis.around("x", values, percent=False)
    texts = [text for _, text in axis.ticks]
    assert 2 <= len(texts) == len(set(texts)) <= 8
    assert ((axis.places(values) >= 0) & (axis.places(values) <= 100)).all()


def test_users_text_stays_text_in_the_page_and_in_csv(tmp_path, cli):
    labels = ["<script>document.title='ran'</script>", '=1+1,"x"', "-2"]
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
    assert {label for _, label in names} == {labels[0], "'" + labels[1], "-2"}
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
