import inspect
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rkd
from builders import QUICK_FLAGS, node_rows, python, read_csv, write_folder, write_rows
from rkd.base.arrays import softmax
from rkd.cli import main
from rkd.data.tables import file as table_files
from rkd.predict import on_ray
from rkd.predict.inputs import Reader
from rkd.student.head import Classes, Labels, Regression
from table_files import (
    COUNT,
    columns,
    cycled,
    read,
    saved,
    student_for,
    write_columns,
    write_graph,
)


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


def answers(text, **options):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, **options)


def test_each_head_has_its_columns_and_thresholds(tmp_path, cli):
    folder = write_graph(tmp_path / "g")
    graph = read(folder)

    def predicted(head):
        student = student_for(graph, head=head)
        run = saved(tmp_path / head.task, student)
        return answers(cli("predict", run, folder)), student.network.activations(graph.x)[-1]

    table, logits = predicted(Regression(1e9, 2.0))
    assert list(table) == ["id", "prediction"]
    np.testing.assert_allclose(table.prediction, 1e9 + 2 * logits[:, 0], rtol=0, atol=1e-4)
    table, logits = predicted(Classes(["no", "yes"], positive=0, threshold=0.0))
    assert (logits.argmax(axis=1) == 1).any()
    assert set(table.label) == {"no"}
    table, logits = predicted(Labels(["a", "b", "c"], [0.0, 0.5, 1.0]))
    assert list(table) == ["id", "labels", "p_a", "p_b", "p_c"]
    assert table.labels.tolist() == np.where(logits[:, 1] > 0, "a|b", "a").tolist()


def test_typed_edges_and_links_are_heard_as_in_training(tmp_path, cli):
    rng = np.random.default_rng(0)
    edges = [
        ["payer", "payee", "kind", "amount"],
        *rng.integers([0, 0, 0, 1], [COUNT, COUNT, 3, 9], (200, 4)),
    ]
    folder = write_graph(tmp_path / "g", edges, card=cycled("a", "b", ""))
    ends = {"source_column": "payer", "target_column": "payee"}
    graph = read(
        folder, link=("card",), directed=True, edge_type="kind", edge_weight="amount", **ends
    )
    student = student_for(graph, context=True)
    logits = student.network.activations(graph.x, graph.neighbors(np.arange(COUNT)))[-1]
    table = answers(cli("predict", saved(tmp_path, student), folder, "--explain"))
    np.testing.assert_allclose(table[["p_home", "p_trade"]], softmax(logits), atol=1e-5)
    assert {"contribution_a", "contribution_card", "contribution_2:out"} <= set(table)


def test_ids_meet_however_they_are_written_and_shares_are_said(tmp_path, capfd):
    padded = [f"{n:03}" for n in range(COUNT)]
    graph = read(
        write_graph(tmp_path / "g", id=padded, plan=cycled("1.0", "2.0", "")), categorical=("plan",)
    )
    run = saved(tmp_path, student_for(graph, context=True))

    def predicted(plan, *edges):
        rows = write_columns(
            tmp_path / "new.csv", {"id": ["070", 71], "a": [1, 2], "plan": [plan, 9]}
        )
        path = write_rows(tmp_path / "e.csv", [["source", "target"], *edges])
        main(["predict", str(run), str(rows), "--edges", str(path)])
        return capfd.readouterr()

    exact = predicted("1.0", ["070", "004"], ["070", "999"])
    assert exact.err.splitlines() == [
        "Unseen categories: 50.0% of their cells, most in 'plan' (50.0%).",
        "Neighbours found: 50.0% of the 2 named; 50.0% of rows have one.",
    ]
    assert predicted(1, [4.0, 70], [70, 999]) == exact
    assert predicted(1).out != exact.out
    with pytest.raises(SystemExit, match=r"No id in .* is a node that this student knows"):
        predicted(1, ["070", "n4"])


def test_labels_are_read_for_scoring(tmp_path):
    network = student_for(read(write_graph(tmp_path))).network
    rows = write_columns(tmp_path / "new.csv", {"a": [1] * 4, "label": ["Trade", "", "NA", "new"]})
    assert [chunk.y.tolist() for chunk in Reader(network, rows, labels=True)] == [[1, -1, -1, 2]]
    np.savez(tmp_path / "new.npz", x=np.ones((4, 1)), y=[7, -1, 3, 5])
    network = replace(network, head=Classes([3, 7]))
    assert next(iter(Reader(network, tmp_path / "new.npz", labels=True))).y.tolist() == [
        1,
        -1,
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [([["id", "a"], [1, 2], ["Total", 2]], "row of totals"), ([[0.5], [1.5]], "header is missing")],
)
def test_stray_and_missing_rows_are_refused(tmp_path, cli, rows, message):
    run = saved(tmp_path, student_for(read(write_graph(tmp_path / "g"))))
    with pytest.raises(SystemExit, match=message):
        cli("predict", run, write_rows(tmp_path / "new.csv", rows))


def test_out_has_the_form_of_its_name_and_overwrites_only_answers(tmp_path, cli):
    folder = write_graph(tmp_path / "g")
    run = saved(tmp_path / "run", student_for(read(folder)))
    (folder / "features.json").write_text("{}")
    (run / "report.json").write_text("{}")
    (tmp_path / "link.csv").symlink_to(folder / "nodes.csv")
    expected = answers(cli("predict", run, folder))
    for out in [run / "p.tsv", folder / "p.csv.gz"] * 2:
        cli("predict", run, folder, "--out", out)
        assert pd.read_csv(out, sep="\t" if out.suffix == ".tsv" else ",").equals(expected)
    for out in [*folder.glob("[nef]*"), *run.rglob("*.[js]*"), tmp_path / "link.csv"]:
        with pytest.raises(SystemExit, match="would overwrite"):
            cli("predict", run / "student", folder, "--out", out)
    with pytest.raises(SystemExit, match=r"cannot write p\.xlsx"):
        cli("predict", run, folder, "--out", tmp_path / "p.xlsx")


def test_many_classes_make_small_chunks(tmp_path):
    student = student_for(read(write_graph(tmp_path)), head=Classes(list(range(1000))))
    rows = write_columns(tmp_path / "new.csv", {"a": range(5000)})
    chunks = list(Reader(student.network, rows))
    assert max(len(chunk.ids) for chunk in chunks) * 1000 <= 2**20
    assert [id for chunk in chunks for id in chunk.ids.to_pylist()] == list(range(5000))


def test_ray_matches_one_process(tmp_path, cli):
    pytest.importorskip("ray")
    folder = write_graph(tmp_path / "g")
    run = saved(tmp_path / "run", student_for(read(folder), context=True))
    (tmp_path / "in").mkdir()
    for part in range(4):
        pd.DataFrame(columns())[part::4].to_parquet(tmp_path / f"in/{part}.parquet", index=False)
    flags = "--edges", folder / "edges.csv", "--ray", "local", "--workers", 1
    python("-m", "rkd", "predict", run, tmp_path / "in", *flags, "--out", tmp_path / "out")
    spread = pd.read_parquet(tmp_path / "out").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(spread, answers(cli("predict", run, folder)), check_dtype=False)
    with pytest.raises(rkd.RkdError, match="Only 40 of 41 answers"):
        on_ray.check_complete(tmp_path / "out", 41)


def test_the_private_parts_of_ray_that_keep_it_on_loopback_are_still_there():
    """If this fails, find how the new Ray starts its API server before raising its upper bound."""
    node = pytest.importorskip("ray._private.node")
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" in inspect.getsource(node.ray_constants)
