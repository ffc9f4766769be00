"""Labels keep their type, and are matched however they are spelled."""

import io
import json

import numpy as np
import onnx
import pandas as pd
import pytest

import rkd
from builders import QUICK_FLAGS, saved
from rkd.data.load import load_graph_like
from rkd.student.head import Classes, Labels
from table_files import COUNT, columns, cycled, read, student_for, write_columns


def table(tmp_path, *labels, name="t.csv"):
    return write_columns(tmp_path / name, columns(label=cycled(*labels)))


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["10", "2", "0"], [0, 2, 10]),
        (["1.0", "0.0", ""], [0, 1]),
        (["1.00", "0", "1"], [0, 1]),
        (["1,0", "0,0"], [0, 1]),
        (["1,000", "2,000"], ["1,000", "2,000"]),
        (["+1", "-1"], [-1, 1]),
        (["TRUE", "FALSE"], [False, True]),
        (["0.0", "2.0", "1.0"], [0.0, 1.0, 2.0]),
        (["1,0", "2,0"], [1.0, 2.0]),
        (["1234567890.0", "2.00"], [2.0, 1234567890.0]),
        (["0.5", "1"], [0.5, 1]),
        (["007", "12"], ["007", "12"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "x"], ["1", "x"]),
        (["yes", "no"], ["no", "yes"]),
        (["1", "9" * 19], ["1", "9" * 19]),
    ],
)
def test_labels_in_a_text_file_take_the_type_that_loses_nothing(tmp_path, cells, names):
    path = table(tmp_path, *cells)
    graph = read(path)
    assert typed(graph.head.names) == typed(names)
    assert graph.y.tolist() == [graph.head.place(cell) for cell in cycled(*cells)]
    assert (graph.y >= 0).tolist() == [cell != "" for cell in cycled(*cells)]
    assert (load_graph_like(path, student_for(graph).network).y == graph.y).all()


@pytest.mark.parametrize("labels", [(10, 2), (True, False), ("1", "0"), ("007", "a"), (0.5, 2.5)])
def test_a_saved_student_answers_in_its_labels_type(tmp_path, cli, labels):
    frame = pd.DataFrame(columns(label=cycled(*labels)))
    frame.to_parquet(path := tmp_path / "t.parquet")
    run = saved(tmp_path, student_for(read(path)))
    student = rkd.load(run)
    answers = student.predict(frame)
    assert typed(student.classes) == typed(sorted(labels))
    assert answers.dtype == frame.label.to_numpy().dtype
    assert answers.tolist() == [student.classes[n] for n in student.logits(frame).argmax(axis=1)]
    cli("predict", run, path, "--out", tmp_path / "p.parquet")
    assert typed(pd.read_parquet(tmp_path / "p.parquet").label) == typed(answers.tolist())
    printed = pd.read_csv(io.StringIO(cli("predict", run, path)), dtype=str)
    assert list(printed)[2:] == [f"p_{name}" for name in student.classes]
    assert list(map(student.head.place, printed.label)) == list(map(student.head.place, answers))
    assert student.explain(frame, target=labels[0]) == student.explain(frame, target=str(labels[0]))


@pytest.mark.parametrize(
    ("name", "labels", "suffixes"),
    [
        ("t.csv", (0.0, 1.0, 2.0), ["0.0", "1.0", "2.0"]),
        ("t.csv", (0.0, 1.0), ["0", "1"]),
        ("t.parquet", (0.0, 1.0, 2.0), ["0", "1", "2"]),
        ("t.parquet", (1.0, 1.5), ["1", "1.5"]),
    ],
)
def test_the_answers_columns_of_decimal_labels(tmp_path, cli, name, labels, suffixes):
    frame, path = pd.DataFrame(columns(label=cycled(*labels))), tmp_path / name
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    run = saved(tmp_path, student_for(read(path)))
    assert rkd.load(run).classes == list(labels)
    printed = pd.read_csv(io.StringIO(cli("predict", run, path)))
    assert list(printed)[2:] == [f"p_{suffix}" for suffix in suffixes]
    assert printed.label.tolist() == rkd.load(run).predict(frame).tolist()


def test_truth_values_in_arrays_stay_so_and_match_older_numbers(tmp_path):
    y, ring = np.array(cycled(True, False)), [range(COUNT), np.roll(range(COUNT), 1)]
    np.savez(path := tmp_path / "g.npz", x=np.eye(COUNT), y=y, edge_index=ring)
    graph = read(path)
    assert typed(graph.head.names) == typed([False, True])
    assert (load_graph_like(path, student_for(graph, head=Classes([0, 1])).network).y == y).all()


def test_every_command_matches_truth_values(tmp_path, cli):
    path = write_columns(
        tmp_path / "t.csv", columns(label=cycled("TRUE", "FALSE"), card=cycled(*"abc"))
    )
    run, flags = tmp_path / "run", ["--link", "card", "--positive", "false", *QUICK_FLAGS]
    cli("distill", "--data", path, "--out", run, *flags)
    assert rkd.load(run).head.positive == 0
    pd.read_csv(path).to_parquet(new := tmp_path / "new.parquet")
    cli("refresh", run, "--data", new, "--out", tmp_path / "again")
    assert json.loads((tmp_path / "again/refresh.json").read_text())["labels"] == COUNT
    older = saved(tmp_path / "old", student_for(read(path), head=Classes(["FALSE", "TRUE"])))
    cli("score", run, new, "--against", older, "--json", tmp_path / "score.json")
    scored = json.loads((tmp_path / "score.json").read_text())
    assert (scored["labelled"], scored["against"]["positives"]) == (COUNT, COUNT // 2)
    plain = saved(tmp_path / "plain", student_for(read(new)))
    cli("export", plain, "--out", tmp_path / "m.onnx")
    properties = {one.key: one.value for one in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert properties["classes"] == "[false, true]"


@pytest.mark.parametrize("between", ["|", ",", ", ", ";", " ; ", "\N{IDEOGRAPHIC COMMA}"])
def test_several_labels_however_they_are_joined(tmp_path, between):
    sets = [["late", "lost"], ["dup"], ["lost", "dup", "late"], ["late"]]
    path = table(tmp_path, *map(between.join, sets))
    graph = read(path, task="multilabel")
    assert graph.head.names == ["dup", "late", "lost"]
    assert graph.y[:4].tolist() == [[0, 1, 1], [1, 0, 0], [1, 1, 1], [0, 1, 0]]
    assert (load_graph_like(path, student_for(graph).network).y == graph.y).all()
    assert (graph.head.y_of(list(map(between.join, sets))) == graph.y[:4]).all()


def test_listed_labels_keep_their_commas_and_numbers(tmp_path):
    for cells in (["Food, drink|Travel", "Travel"], ['["Food, drink"]', '["Travel"]']):
        graph = read(path := table(tmp_path, *cells))
        assert graph.head == Labels(["Food, drink", "Travel"])
        assert (load_graph_like(path, student_for(graph).network).y == graph.y).all()
    assert typed(read(table(tmp_path, "10|2", "2")).head.names) == typed([2, 10])
    assert read(table(tmp_path, "Paris, France", "Lyon, France")).head.width == 2


@pytest.mark.parametrize(
    ("cells", "task", "message"),
    [
        (["late,lost", "late", "lost"], None, "--task classification or --task multilabel"),
        (["late lost", "late", "lost"], "multilabel", "'late lost' could be one label or several"),
        (["late/lost", "late", "lost"], "multilabel", "one label or several"),
        (["late|lost", "late,lost"], "multilabel", "one label or several"),
        (["Food, drink;Travel", "Travel"], "multilabel", "one label or several"),
        (["Food, drink", "Travel"], "multilabel", "one label or several"),
    ],
)
def test_doubtful_joins_are_refused(tmp_path, cells, task, message):
    with pytest.raises(ValueError, match=message):
        read(table(tmp_path, *cells), task=task)
