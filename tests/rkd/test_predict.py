import inspect
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rkd
from builders import QUICK_FLAGS, node_rows, python, read_csv, saved, write_folder, write_rows
from rkd.base.arrays import softmax
from rkd.cli import main
from rkd.data.tables import file as table_files
from rkd.predict import on_ray
from rkd.predict.inputs import Reader
from rkd.report.drift import histograms
from rkd.student.head import Classes, Labels, Regression
from table_files import COUNT, columns, cycled, read, student_for, write_columns, write_graph


def test_predict_matches_python_in_every_format(tmp_path, cli, table_run, monkeypatch):
    monkeypatch.setattr(table_files, "BATCH_CELLS", 64)  # many batches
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


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
@pytest.mark.parametrize("writer", ["pandas", "polars", "tsv", "xlsx"])
def test_a_row_of_gaps_keeps_its_place(tmp_path, capfd, names, writer):
    student = student_for(read(write_graph(tmp_path / "g")))
    frame = pd.DataFrame({name: [None, 1.5, None, None, 3.0] for name in names})
    path = tmp_path / f"new.{writer if writer in ('tsv', 'xlsx') else 'csv'}"
    if writer == "polars":
        pl.from_pandas(frame).write_csv(path)
    elif writer == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, sep="\t" if writer == "tsv" else ",")
    main(["predict", str(saved(tmp_path, student)), str(path)])
    printed = capfd.readouterr()
    table = answers(printed.out)
    assert table.id.tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(table.iloc[:, 2:], student.predict_proba(frame), atol=1e-6)
    assert printed.err.startswith("Empty rows: 3.")


def test_an_empty_row_among_rows_with_ids_is_skipped(tmp_path, cli):
    run = saved(tmp_path, student_for(read(write_graph(tmp_path / "g"))))
    rows = write_rows(tmp_path / "new.csv", [["id", "a"], ["x", ""], ["", ""], ["y", 1]])
    assert answers(cli("predict", run, rows)).id.tolist() == ["x", "y"]


def test_only_ids_that_a_spreadsheet_would_run_are_guarded(tmp_path, cli):
    kept = [
        "-x7Kq", "-_a-9Zq", "+ab/cD9==", "@ann", "@ann.lee", "-12", "-1e-5", "+447700900123",
        "+1 (555) 010 0100", "-", "a=b", "1+1", "'x",
    ]  # fmt: skip
    formulas = [
        "=1+1", " =A1", "\t=A1", "+1+1", "-2*(3+A1)", "@SUM(1)", "-sum (A1)", "+Sheet2!A1",
        "-2+3+cmd|' /C calc'!A0", '+HYPERLINK("x")', "-1\n+f(2)",
    ]  # fmt: skip
    run = saved(tmp_path, student_for(read(write_graph(tmp_path / "g"))))
    pd.DataFrame({"id": kept + formulas, "a": 1}).to_parquet(path := tmp_path / "new.parquet")
    assert answers(cli("predict", run, path)).id.tolist() == kept + [f"'{f}" for f in formulas]


def test_values_far_outside_training_are_said(tmp_path, capfd):
    rng = np.random.default_rng(0)

    def drawn(count):
        return {
            "a": rng.normal(1e6, 1, count),
            "heavy": rng.lognormal(0, 3, count),
            "rare": rng.lognormal(5, 1, count) * (rng.random(count) < 0.08),
        }

    graph = read(write_columns(tmp_path / "t.csv", {"label": [0, 1] * 500, **drawn(1000)}))
    student = student_for(graph)
    logits = student.logits(graph.x)
    student.profile["drift"] = histograms(student.network, graph.x, None, logits, logits)
    run = saved(tmp_path, student)

    def said(rows):
        main(["predict", str(run), str(write_columns(tmp_path / "new.csv", rows))])
        return capfd.readouterr().err

    for count in (0, 1, 20, 3000):
        assert said(drawn(count)) == ""
    rows = drawn(400)
    rows["a"][::2] /= 1000
    assert said(rows) == "Values far outside training: 50% of 'a'. Check their units.\n"
    assert "of 'heavy'" in said(rows | {"heavy": rows["heavy"] * 1000})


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
    for part, name in enumerate(["0.parquet", "1.pq", "2.PARQUET", "3.snappy.parq"]):
        pd.DataFrame(columns())[part::4].to_parquet(tmp_path / "in" / name, index=False)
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
