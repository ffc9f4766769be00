import json

import numpy as np
import pandas as pd
import pytest

import rkd
from builders import QUICK_FLAGS, node_rows, python, read_csv, write_folder, write_rows
from rkd.data.tables import file as table_files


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
    cli("distill", "--data", folder, "--out", tmp_path / "run", "--unlabelled", "", *QUICK_FLAGS)
    inline = write_rows(tmp_path / "inline.csv", [["id", "features"], ["004", "[1, 5, 99]"]])
    bare = write_rows(tmp_path / "bare.csv", [["id"], ["004"]])
    printed = cli("predict", tmp_path / "run", inline)
    assert read_csv(printed)[1] == [["004", "007"]]
    assert cli("predict", tmp_path / "run", bare, "--features", folder / "features.json") == printed
    with pytest.raises(SystemExit, match="needs each row's active features"):
        cli("predict", tmp_path / "run", bare)
    with pytest.raises(SystemExit, match="no entry for id 'new'"):
        cli("predict", tmp_path / "run", write_rows(folder / "new.csv", [["id"], ["new"]]))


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
