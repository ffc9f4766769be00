import csv
import io
import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch

import rkd
from builders import QUICK_FLAGS, node_rows, python, small_graph, write_folder, write_rows
from rkd.data.tables import file as table_files
from rkd.student import saved_format


def read_csv(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return header, [row[:2] for row in rows], np.float32([row[2:] for row in rows])


def test_flags_win_over_the_config_file(tmp_path, cli):
    (tmp_path / "c.toml").write_text(
        'seed = 3\nhidden = 64\nlabel_column = "label"\nrefit = false\n'
    )
    printed = cli(
        "distill",
        "--data",
        write_folder(tmp_path / "g"),
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "c.toml",
        *QUICK_FLAGS,
    )
    settings = json.loads((tmp_path / "run/report.json").read_text())["settings"]
    assert (settings["seed"], settings["hidden"], settings["refit"]) == (3, 32, False)
    assert printed.splitlines()[-1].startswith("Next: rkd ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--data", "demo", "--teacher", "gcnn"], "Did you mean gcn"),
        (["--data", "demo", "--method", "x"], "Choose from rkd, glnn"),
        (["--data", "demo", "--init", "nowhere"], "no folder or initialiser 'nowhere'"),
        (["--data", "demo", "--layers", "0"], "layers must be from 1"),
        (["--data", "demo", "--init", "s2gae", "--teacher", "sgc"], "sgc has only one"),
        pytest.param(
            ["--data", "demo", "--device", "cuda"],
            "no CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_mistake_is_one_message(tmp_path, cli, flags, message):
    with pytest.raises(SystemExit, match=message):
        cli("distill", "--out", tmp_path / "run", *flags)
    assert not list(tmp_path.iterdir())


def test_only_a_run_is_overwritten_and_only_when_asked(tmp_path, cli, demo_run):
    with pytest.raises(SystemExit, match="Pass --overwrite"):
        cli("distill", "--data", "demo", "--out", demo_run)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(SystemExit, match="is not a run"):
        cli("distill", "--data", "demo", "--out", tmp_path, "--overwrite")


def test_predict_matches_python_in_every_format(tmp_path, cli, table_run, monkeypatch):
    monkeypatch.setattr(table_files, "_BATCH_CELLS", 64)  # many batches
    folder, run = table_run
    frame, student = pd.read_csv(folder / "nodes.csv", dtype={"id": str}), rkd.load(run)
    neighbors = [[f"{(n + step) % 60:03d}" for step in (3, -3)] for n in range(60)]
    header, names, probabilities = read_csv(cli("predict", run, folder))
    assert header == ["id", "label", "p_007", "p_NA", "p_café"]
    assert names == [
        [*pair] for pair in zip(frame["id"], student.predict(frame, neighbors), strict=True)
    ]
    np.testing.assert_allclose(probabilities, student.predict_proba(frame, neighbors), atol=1e-6)
    frame.iloc[:, ::-1].to_parquet(tmp_path / "new.parquet")
    cli("predict", run, tmp_path / "new.parquet", "--out", tmp_path / "p.parquet")
    np.testing.assert_allclose(
        pd.read_parquet(tmp_path / "p.parquet").iloc[:, 2:], student.predict_proba(frame), atol=1e-6
    )
    assert (
        cli("predict", run, write_rows(tmp_path / "none.csv", node_rows()[:1]))
        == ",".join(header) + "\n"
    )


def test_a_failed_prediction_loses_nothing(tmp_path, cli, table_run):
    source, out = (
        write_rows(tmp_path / "new.csv", [row[:-1] for row in node_rows()]),
        tmp_path / "p.csv",
    )
    out.write_text("earlier")
    with pytest.raises(SystemExit, match=r"new.csv has no column 'city'"):
        cli("predict", table_run[1], source, "--out", out)
    with pytest.raises(SystemExit, match="overwrite the input"):
        cli("predict", table_run[1], source, "--out", source)
    assert out.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_predict_on_arrays_and_plain_columns(tmp_path, cli, demo_run):
    x = np.float32(np.random.default_rng(0).random((5, 500)) < 0.05)
    np.save(tmp_path / "x.npy", x)
    pd.DataFrame(x).to_csv(tmp_path / "x.csv")
    for name in ("x.npy", "x.csv"):
        np.testing.assert_allclose(
            read_csv(cli("predict", demo_run, tmp_path / name))[2],
            rkd.load(demo_run).predict_proba(x),
            atol=1e-6,
        )


def test_predict_finds_features_json_or_a_features_column(tmp_path, cli):
    folder = write_folder(tmp_path / "g", [row[:2] for row in node_rows()])
    (folder / "features.json").write_text(json.dumps({f"{n:03d}": [n % 3, 5] for n in range(60)}))
    cli("distill", "--data", folder, "--out", tmp_path / "run", *QUICK_FLAGS)
    inline = write_rows(tmp_path / "inline.csv", [["id", "features"], ["004", "[1, 5, 99]"]])
    bare = write_rows(tmp_path / "bare.csv", [["id"], ["004"]])
    printed = cli("predict", tmp_path / "run", inline)
    assert read_csv(printed)[1] == [["004", "007"]]
    assert cli("predict", tmp_path / "run", bare, "--features", folder / "features.json") == printed
    with pytest.raises(SystemExit, match="needs each row's active features"):
        cli("predict", tmp_path / "run", bare)
    with pytest.raises(SystemExit, match="no entry for id 'new'"):
        cli("predict", tmp_path / "run", write_rows(folder / "new.csv", [["id"], ["new"]]))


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


def test_a_saved_encoder_starts_the_teacher_and_others_are_refused(tmp_path, cli):
    arrays = small_graph()
    np.savez(tmp_path / "g.npz", **arrays)
    np.savez(tmp_path / "unlabelled.npz", x=arrays["x"], edge_index=arrays["edge_index"])
    cli(
        "pretrain",
        "--data",
        tmp_path / "unlabelled.npz",
        "--method",
        "s2gae",
        "--out",
        tmp_path / "e",
        "--effort",
        0.1,
        "--seed",
        5,
    )
    assert len(np.load(tmp_path / "e/embeddings.npy")) == 240
    start = "distill", "--init", tmp_path / "e", "--out", tmp_path / "run"
    with pytest.raises(SystemExit, match="made for 12 features"):
        cli(*start, "--data", "demo")
    with pytest.raises(SystemExit, match="has gcn layers"):
        cli(*start, "--data", tmp_path / "g.npz", "--teacher", "gat")
    with pytest.raises(SystemExit, match="no node is unseen"):
        cli(*start, "--data", tmp_path / "g.npz", "--setting", "inductive")
    assert "unseen" not in cli(*start, "--data", tmp_path / "g.npz", *QUICK_FLAGS)
    before, after = (
        saved_format.read(tmp_path / "e", "encoder")[1],
        saved_format.read(tmp_path / "run", "teacher")[1],
    )
    change = np.abs(after["0.convs.0.conv.lin.weight"] - before["convs.0.conv.lin.weight"])
    assert 0 < change.max() < 0.01


@pytest.mark.parametrize("protocol", ["probe", "links", "finetune"])
def test_evaluate_on_one_graph(tmp_path, cli, protocol):
    np.savez(tmp_path / "g.npz", **small_graph())
    cli(
        "evaluate",
        "--data",
        tmp_path / "g.npz",
        "--method",
        "s2gae",
        "--protocol",
        protocol,
        "--effort",
        0.2,
        "--json",
        tmp_path / "s.json",
    )
    ((scores,),) = [json.loads((tmp_path / "s.json").read_text())]
    assert scores.keys() == {"untrained", "pretrained"}
    assert min(scores["pretrained"].values()) > 0.65


@pytest.mark.parametrize("protocol", ["svm", "finetune"])
def test_evaluate_on_mutag(real_data, cli, protocol):
    printed = cli(
        "evaluate",
        "--data",
        "mutag",
        "--method",
        "graphcl",
        "--protocol",
        protocol,
        "--effort",
        0.1,
    )
    assert float(printed.splitlines()[-1].split("|")[2]) > 70


def test_ray_matches_one_process(tmp_path, cli, table_run):
    pytest.importorskip("ray")
    folder, run = table_run
    frame = pd.read_csv(folder / "nodes.csv", dtype={"id": str})
    (tmp_path / "in").mkdir()
    for part in range(4):
        frame[part::4].to_parquet(tmp_path / f"in/{part}.parquet", index=False)
    python(
        "-m",
        "rkd",
        "predict",
        run,
        tmp_path / "in",
        "--edges",
        folder / "edges.csv",
        "--ray",
        "local",
        "--out",
        tmp_path / "out",
    )
    _, names, probabilities = read_csv(cli("predict", run, folder))
    spread = pd.read_parquet(tmp_path / "out").sort_values("id")
    assert spread.iloc[:, :2].to_numpy().tolist() == names
    np.testing.assert_allclose(spread.iloc[:, 2:], probabilities, atol=1e-6)
