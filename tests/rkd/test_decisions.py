"""Money, groups and `rkd threshold`, on synthetic tables."""

import json
import re
import runpy
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import rkd
from builders import random_rows, write_rows
from made_runs import assessed, calibrated, made, shop_rows
from memories import fed_student, payments
from networks import random_student
from rkd.base.arrays import sigmoid
from rkd.base.errors import RkdError
from rkd.data.load import load_graph
from rkd.distill import distill
from rkd.report.page import render_page, write_report
from rkd.report.terminal import run_lines
from rkd.serving import config as configs
from rkd.serving.repository import publish
from rkd.student.network import Network
from rkd.student.operations import Features, Linear
from rkd.training.settings import Settings
from rkd.training.trained import Answers

ROOT = Path(__file__).parents[2]
MONEY = {"loss_column": "loss", "review_cost": 10.0}
ODD = "<b>web</b>\x1b[2J"


def orders(count=8000, seed=0, days=40):
    """`risk` is the true log-odds, and only frauds have a `loss`."""
    rng = np.random.default_rng(seed)
    risk, amount = rng.normal(-3, 2, count).round(4), rng.lognormal(4, 0.5, count).round(2)
    fraud = rng.random(count) < sigmoid(risk)
    seconds = np.sort(rng.integers(days * 86_400, size=count))
    return pd.DataFrame(
        {
            "label": np.where(fraud, "fraud", "ok"),
            "risk": risk,
            "amount": amount,
            "loss": np.where(fraud, amount, np.nan),
            "weight": rng.integers(0, 4, count),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s"),
            "channel": rng.choice(["till", ODD, "", "rare"], count, p=[0.5, 0.3, 0.195, 0.005]),
        }
    )


def run_on(frame, blur=0.0, trees_blur=1.0, **told):
    """An untrained student that knows the true odds but for its `blur`, and likewise trees."""
    told = {"time_column": "time"} | told
    noise = np.random.default_rng(1).normal(size=len(frame))
    graph = load_graph(frame.assign(risk=frame.risk + blur * noise), Settings(**told), 0, 0)
    weight = np.zeros((graph.x.shape[1], 2), np.float32)
    weight[graph.encoding.slices["risk"].start, 0] = 1
    layers = Features(len(weight)), Linear(weight, np.zeros(2, np.float32))
    network = Network(layers, graph.head, graph.encoding)
    own = np.float32(network.activations(graph.x)[-1])
    trees = np.float32(np.c_[frame.risk + trees_blur * noise, 0 * noise])
    trained = replace(
        made(graph.head, own, graph.y)[1],
        network=network,
        val=graph.val,
        val_logits=own[graph.val],
        teacher=Answers(own, own[graph.val]),
        baselines={"trees": Answers(trees, trees[graph.val])},
    )
    return assessed(graph, trained, **told), graph, trees


def saved_by(rows, flagged):
    return float((rows.weight * flagged * (rows.loss.fillna(0) - 10)).sum())


def test_the_money_saved_is_that_of_each_models_own_threshold():
    frame = orders()
    student, graph, trees = run_on(frame, trees_blur=3, weight_column="weight", **MONEY)
    report, test, val = student.report, frame.iloc[graph.test], frame.iloc[graph.val]
    own, theirs = (report[model]["unseen"] for model in ("student", "trees"))
    assert report["operating_point"]["aim"] == "cost"
    assert own["saved"] == pytest.approx(saved_by(test, student.predict(test) == "fraud"))
    assert own["saved"] == pytest.approx(own["prevented"] - 10 * own["reviews"])
    assert student.head.threshold == pytest.approx(10 / frame.amount.mean(), abs=0.08)
    chances, threshold = sigmoid(trees[:, 0]), report["trees"]["threshold"]
    assert theirs["saved"] == pytest.approx(saved_by(test, chances[graph.test] >= threshold))
    held_out = chances[graph.val]
    assert saved_by(val, held_out >= threshold) >= max(
        saved_by(val, held_out >= other) for other in np.linspace(0, 1, 50)
    )
    lead = report["comparisons"]["trees"]["saved"]
    assert lead["difference"] == pytest.approx(own["saved"] - theirs["saved"])
    assert lead["result"] == "better"
    assert f"it saves {own['saved']:,.0f} (" in " ".join(run_lines(report))
    assert f"{theirs['saved']:,.0f}<small>" in render_page(report)


def test_the_verdict_says_where_money_is_lost():
    frame = orders()
    verdict = run_on(frame, blur=3, trees_blur=0, **MONEY)[0].report["verdict"]
    assert "Boosted trees save" in " ".join([verdict["headline"], *verdict["concerns"]])
    headline = run_on(frame, aim="share=0.5", **MONEY | {"review_cost": 40})[0].report["verdict"][
        "headline"
    ]
    assert headline.startswith("Do not ship: its reviews cost more than they prevent")


def test_a_loss_is_a_feature_only_if_it_is_said_and_seen_to_be_known_in_time():
    frame, amounts = orders(2000), {"loss_column": "amount", "review_cost": 5, "ignore": ("loss",)}
    assert "loss" not in run_on(frame, **MONEY)[0].encoding.slices
    student = run_on(frame, **amounts)[0]
    assert "amount" not in student.encoding.slices
    assert "pass --loss-is-feature" in " ".join(student.report["data"]["notes"])
    assert "amount" in run_on(frame, loss_is_feature=True, **amounts)[0].encoding.slices
    for losses in frame.loss, frame.loss.fillna(0):
        with pytest.raises(RkdError, match="known only afterwards"):
            distill(frame.assign(loss=losses), loss_is_feature=True, **MONEY)


def test_the_test_rows_labels_and_losses_choose_no_threshold():
    frame = orders(3000)
    first, graph, _ = run_on(frame, **MONEY)
    shuffled = np.random.default_rng(0).permutation(graph.test)
    for name in "label", "loss":
        frame.loc[graph.test, name] = frame[name].to_numpy()[shuffled]
    second = run_on(frame, **MONEY)[0]
    assert second.head == first.head
    assert second.report["trees"]["threshold"] == first.report["trees"]["threshold"]
    assert second.report["student"]["unseen"]["saved"] < first.report["student"]["unseen"]["saved"]


@pytest.mark.parametrize(
    ("change", "told", "words"),
    [
        ({"loss": np.nan}, MONEY, "is positive and has no loss"),
        ({"loss": -1.0}, MONEY, "has the loss -1"),
        ({}, MONEY | {"loss_column": "lost"}, "no column 'lost'"),
        ({}, MONEY | {"link": ["loss"]}, "both --loss-column and --link"),
        ({}, {"report_by": "chanel"}, "no column 'chanel'"),
        ({}, {"aim": "alerts=5"}, "needs a --time-column of dates"),
        ({"time": range(500)}, {"aim": "alerts=5", "time_column": "time"}, "of dates"),
    ],
)
def test_what_cannot_be_counted_is_refused_before_training(change, told, words, monkeypatch):
    monkeypatch.delattr(sys.modules["rkd.distill.run"], "fit_graph")
    with pytest.raises(RkdError, match=words):
        distill(orders(500).assign(**change), **told)


@pytest.mark.parametrize("told", [{}, {"weight_column": "weight"}, {"ignore": ("time",)}])
def test_alerts_a_day_count_every_row_of_a_day(told):
    frame = orders(20_000)
    frame.loc[::2, "label"] = None
    student = run_on(frame, aim="alerts=40", **told)[0]
    weights = frame.weight if "weight_column" in told else 1
    alerts = (weights * (student.predict(frame) == "fraud")).sum() / 40
    assert alerts == pytest.approx(40, rel=0.15)
    low, high = student.report["student"]["unseen"]["intervals"]["alerts_a_day"]
    assert low < alerts < high and "alerts a day" in " ".join(run_lines(student.report))


def test_each_value_of_a_column_has_its_scores():
    frame = orders()
    student, graph, _ = run_on(frame, report_by="channel", ignore=("channel",), **MONEY)
    report, test = student.report, frame.iloc[graph.test].assign(weight=1)
    groups = report["groups"]["values"]
    assert [group["value"] for group in groups] == ["till", ODD, "", None]
    for group in groups[:3]:
        rows, own = test[test.channel == group["value"]], group["student"]
        flagged, truth = student.predict(rows) == "fraud", rows.label == "fraud"
        assert own["nodes"] == len(rows) and own["saved"] == pytest.approx(saved_by(rows, flagged))
        assert own["roc_auc"] == pytest.approx(roc_auc_score(truth, rows.risk), abs=1e-4)
        assert own["recall"] == pytest.approx(recall_score(truth, flagged))
    for model in "student", "trees":
        total = sum(group[model]["saved"] for group in groups)
        assert total == pytest.approx(report[model]["unseen"]["saved"])
    page, printed = render_page(report), "\n".join(run_lines(report))
    assert "<b>web" not in page and "&lt;b&gt;web" in page and "rare" not in printed
    assert "\x1b" not in printed and "all other values" in printed


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions") / "run"
    student = run_on(orders(), weight_column="weight", ignore=("channel",), **MONEY)[0]
    student.save(folder / "student")
    write_report(folder, student.report)
    return folder


@pytest.fixture
def move(cli, tmp_path):
    def moved(run, rows, aim, *flags):
        if isinstance(rows, pd.DataFrame):
            rows.to_csv(tmp_path / "new.csv", index=False)
            rows = tmp_path / "new.csv"
        out = tmp_path / "moved"
        printed = cli(
            "threshold", run, "--data", rows, "--aim", aim, "--out", out, "--overwrite", *flags
        )
        return rkd.load(out), printed

    return moved


def test_score_counts_weights_and_money_as_training_did(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("rkd.predict.inputs._CHUNK_CELLS", 1500)  # several chunks

    def score(rows, *flags):
        rows.to_csv(tmp_path / "new.csv", index=False)
        printed = cli("score", run, tmp_path / "new.csv", "--json", tmp_path / "s.json", *flags)
        return json.loads((tmp_path / "s.json").read_text()), printed

    rows = orders(2000, seed=1)
    flagged, truth = rkd.load(run).predict(rows) == "fraud", rows.label == "fraud"
    result, printed = score(rows, "--report-by", "channel", "--against", run)
    own = result["student"]
    assert own["recall"] == pytest.approx(recall_score(truth, flagged, sample_weight=rows.weight))
    assert own["saved"] == pytest.approx(saved_by(rows, flagged)) and "money saved" in printed
    till = result["groups"]["values"][0]["student"]
    assert till["saved"] == pytest.approx(saved_by(rows, flagged & (rows.channel == "till")))
    assert result["comparison"]["saved"]["interval"] == [0, 0] and "'till'" in printed
    assert "money saved differs" in printed.splitlines()[-1]
    unweighted = score(rows, "--weight-column", "", "--loss-column", "")[0]["student"]
    assert unweighted["recall"] == pytest.approx(recall_score(truth, flagged))
    assert score(rows.drop(columns=["weight", "loss"]))[0]["student"] == unweighted
    for flag in "--weight-column", "--loss-column", "--report-by":
        with pytest.raises(SystemExit, match="no column 'nothing'"):
            score(rows, flag, "nothing")
    with pytest.raises(SystemExit, match=r"row 1 below the header has a label and no weight"):
        score(rows.assign(weight=np.nan))


def test_a_threshold_moves_without_labels_and_only_it_changes(run, move, cli, tmp_path):
    rows, before = orders(2000, seed=1).drop(columns=["label", "loss", "weight"]), rkd.load(run)
    for aim, share in ("alerts=15", 15 / 50), ("share=0.25", 0.25):
        moved, printed = move(run, rows, aim)
        assert np.mean(moved.predict(rows) == "fraud") == pytest.approx(share, rel=0.01)
        assert "share flagged" in printed and "precision" not in printed
    np.testing.assert_array_equal(moved.predict_proba(rows), before.predict_proba(rows))
    assert moved.profile == before.profile and not list((tmp_path / "moved").glob("report*"))
    cli("export", tmp_path / "moved", "--out", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    x = np.asarray(moved.parsed(rows.to_dict("records")[:200])[0])
    places = session.run(["label"], {"features": x})[0][:, 0]
    assert (moved.named(places) == moved.predict(x)).all() and (
        before.predict(x) != moved.predict(x)
    ).any()
    for folder in run, tmp_path / "moved":
        model = publish(folder, tmp_path / "models", "m", backend="python").parent
    assert configs.contract_in(configs.read(model)).newest().head == moved.head
    assert rkd.load(model / "2").head == moved.head


def test_moving_in_place_leaves_no_old_report(run, move, tmp_path):
    rows = orders(3000, seed=1)
    move(run, rows, "f1")
    write_report(tmp_path / "moved", json.loads((run / "report.json").read_text()))
    moved, _ = move(tmp_path / "moved", rows, "fpr=0.05")
    assert sorted(path.name for path in (tmp_path / "moved").iterdir()) == [
        "student",
        "threshold.json",
    ]
    honest = rows[rows.label == "ok"]
    rate = np.average(moved.predict(honest) == "fraud", weights=honest.weight)
    after = json.loads((tmp_path / "moved/threshold.json").read_text())["after"]
    assert 0.048 < rate <= 0.05 and after["false_positive_rate"] == pytest.approx(rate)
    dearer = move(run, rows, "cost", "--review-cost", 30)[0]
    assert dearer.head.threshold > 2 * rkd.load(run).head.threshold


@pytest.mark.parametrize(
    ("rows", "aim", "words"),
    [
        (orders(500).drop(columns="label"), "precision=0.9", "has no labels"),
        (orders(20), "share=0.1", "needs 30 rows"),
        (orders(500).assign(label="ok"), "f1", "needs 10 positives"),
        (orders(500).drop(columns="loss"), "cost", "needs both"),
        (orders(500, days=1)[:99], "alerts=5", "span only"),
        (orders(500), "most", "cannot be 'most'"),
    ],
)
def test_a_threshold_that_cannot_be_chosen_is_refused(run, move, tmp_path, rows, aim, words):
    with pytest.raises(SystemExit, match=words):
        move(run, rows, aim)
    assert not (tmp_path / "moved").exists()


@pytest.mark.parametrize("kind", ["many", "regression", "multilabel"])
def test_only_a_head_with_thresholds_moves_them(move, tmp_path, kind):
    head, logits, y = calibrated(kind, 400)
    assessed(*made(head, logits, y)).save(tmp_path / "run")
    np.save(tmp_path / "x.npy", logits)
    if kind == "multilabel":
        moved, _ = move(tmp_path / "run", tmp_path / "x.npy", "share=0.1")
        assert sum(map(len, moved.predict(logits))) == 0.1 * logits.size
    else:
        with pytest.raises(SystemExit, match=f"no threshold to move.*this is {head.description}"):
            move(tmp_path / "run", tmp_path / "x.npy", "share=0.1")


def test_a_memory_is_fed_for_the_choice_and_saved_as_it_was(move, tmp_path):
    fed_student().save(tmp_path / "run")
    rows, probe = payments(400, 42), payments(20, 600)
    shuffled = pd.DataFrame(rows).sample(frac=1, random_state=0)
    for flags in (), ("--frozen",):
        moved, _ = move(tmp_path / "run", shuffled, "share=0.2", *flags)
        np.testing.assert_array_equal(moved.logits(probe), fed_student().logits(probe))
        assert (moved.predict(rows, observe=not flags) == "yes").sum() == 80


def test_rows_that_a_store_holds_choose_no_threshold(move, tmp_path):
    old, new = (
        pd.DataFrame(rows, columns=header)
        for header, *rows in (shop_rows(400, cards=40), shop_rows(300, 1, cards=40))
    )
    settings = {"link": ["card"], "effort": 0.02, "hidden": 8, "progress": False}
    student = distill(old, out=tmp_path / "run", **settings)
    with pytest.raises(SystemExit, match="400 rows are in the student's store"):
        move(tmp_path / "run", old, "share=0.1")
    with pytest.raises(SystemExit, match="pass --new-rows"):
        move(tmp_path / "run", new.drop(columns="id"), "share=0.1")
    alone, _ = move(tmp_path / "run", new.drop(columns="id"), "share=0.1", "--new-rows")
    assert (alone.predict(new) == "fraud").sum() == 30
    both, printed = move(
        tmp_path / "run", pd.concat([old, new.assign(id=new.id + 400)]), "share=0.1"
    )
    assert both.head == alone.head != student.head and "They were left out" in printed
    assert (tmp_path / "moved/trees/trees.json").exists()


def test_a_student_with_edges_needs_them_and_new_nodes(move, tmp_path):
    random_student([5, 8, 2], ids=range(100)).save(run := tmp_path / "run")
    np.save(rows := tmp_path / "x.npy", x := random_rows(300, 5, 1.0))
    pairs = [(node, node % 100) for node in range(100, 300)]
    edges = write_rows(tmp_path / "edges.csv", [("source", "target"), *pairs])
    with pytest.raises(SystemExit, match="Give --edges"):
        move(run, rows, "share=0.1")
    with pytest.raises(SystemExit, match="name it with --positive"):
        move(run, rows, "share=0.1", "--edges", edges)
    moved, printed = move(run, rows, "share=0.1", "--edges", edges, "--positive", 1)
    assert moved.predict(x[100:], [[other] for _, other in pairs]).sum() == 20
    assert "100 rows are in the student's store" in printed


def test_the_page_runs_as_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/decisions.md").read_text(), re.DOTALL)
    printed = ""
    for program, *words in map(shlex.split, "".join(blocks).replace("\\\n", "").splitlines()):
        if program == "rkd":
            printed += cli(*words)
        else:
            monkeypatch.setattr(sys, "argv", words[1:])
            runpy.run_path(ROOT / f"{words[1].replace('.', '/')}.py", run_name="__main__")
    assert "with a threshold chosen alike" in printed and printed.count("By 'channel'") == 2
    moved = json.loads(Path("runs/ten/threshold.json").read_text())
    assert moved["after"]["alerts_a_day"] == pytest.approx(10, abs=0.2)
    assert rkd.load("runs/ten").head.threshold == moved["threshold"]
