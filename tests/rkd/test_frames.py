"""A table in memory gives the graph that its Parquet file gives."""

import datetime
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rkd import RkdError
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph_like
from rkd.distill import distill, fit
from table_files import COUNT, RING, columns, cycled, read, student_for

LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.from_pandas,
    "lazy Polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.table,
    "a stream": lambda frame: pa.RecordBatchReader.from_stream(pl.from_pandas(frame)),
    "DuckDB": lambda frame: duckdb.from_arrow(pa.table(frame)),
}


@pytest.fixture
def frame():
    return pd.DataFrame(
        columns(
            id=[f"{n:03d}" for n in range(COUNT)],
            label=cycled("1", "2", "1", "2", None),
            city=pd.Categorical(cycled("Oslo", "Lima", None)),
            zip=cycled("94110", "10001", "60601"),
            price=cycled("12.50", "3.10"),
            visits=pd.array(cycled(1, None, 7), "Int64"),
            member=pd.array(cycled(True, None, False), "boolean"),
            at=pd.date_range("2024-03-25", periods=COUNT, freq="9h", tz="Europe/Oslo"),
            tags=cycled(["a"], ["a", "b"], []),
            card=cycled(*"abcdefg"),
        )
    )


def kinds(graph):
    return {column.name: column.kind for column in graph.encoding.columns}


def assert_same(graph, other):
    assert (graph.encoding, graph.head, graph.notes) == (other.encoding, other.head, other.notes)
    for name in "y", "train", "val", "test", "hidden", "ids", "times":
        np.testing.assert_array_equal(getattr(graph, name), getattr(other, name))
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(other.x))
    assert (graph.adjacency != other.adjacency).nnz == 0
    assert graph.raw_rows(graph.train) == other.raw_rows(other.train)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_gives_the_graph_of_its_parquet_file(tmp_path, frame, library):
    frame.to_parquet(path := tmp_path / "t.parquet")
    options = {"fold": 0, "link": ("card",), "time_column": "at"}
    graph, held = read(path, **options), LIBRARIES[library]
    assert_same(read(held(frame), **options), graph)
    student = student_for(graph, context=True)
    like = load_graph_like(held(frame), student.network)
    assert_same(like, load_graph_like(path, student.network))
    if library != "a stream":
        np.testing.assert_allclose(student.logits(held(frame)), student.logits(frame), atol=1e-5)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_mapping_of_frames_gives_the_graph_of_its_folder(tmp_path, frame, library):
    edges = pd.DataFrame(RING, columns=["src", "dst"]).assign(amount=np.arange(COUNT) + 1.0)
    frame.to_parquet(tmp_path / "nodes.parquet")
    edges.to_parquet(tmp_path / "edges.parquet")
    held, options = LIBRARIES[library], {"fold": 0, "edge_weight": "amount"}
    graph = read({"nodes": held(frame), "edges": held(edges)}, **options)
    assert_same(graph, read(tmp_path, **options))
    assert graph.edges[0].matrix[0, 2] == 1
    assert_same(graph, read({"nodes": held(frame), "edges": tmp_path / "edges.parquet"}, **options))


def test_types_are_believed(frame):
    graph = read(frame.assign(shop=pd.Categorical(cycled(10, 20, 30))), time_column="at")
    assert graph.head.names == ["1", "2"]
    assert graph.ids[7] == "007"
    assert graph.times[0] == pd.Timestamp("2024-03-24 23:00Z").timestamp()
    found = kinds(graph)
    assert [found[name] for name in ("shop", "zip", "city")] == ["category"] * 3
    assert [found[name] for name in ("price", "visits", "member")] == ["number"] * 3


def test_digits_are_numbers_where_text_says_nothing(tmp_path, frame):
    frame = frame[["label", "a", "zip"]]
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv")
    for data in frame.astype("string"), tmp_path / "t.jsonl", tmp_path / "t.csv":
        assert kinds(read(data))["zip"] == "number"


def test_python_objects_are_read_as_parquet_holds_them(tmp_path):
    frame = pd.DataFrame(
        columns(
            label=cycled(Decimal(1), Decimal(2)),
            fee=cycled(Decimal("1.50"), None, Decimal(3)),
            day=cycled(datetime.date(2024, 1, 5), datetime.date(2024, 2, 9)),
            clock=cycled(datetime.time(9), datetime.time(17, 30)),
            device=cycled(uuid.UUID(int=1), uuid.UUID(int=2)),
            extra=cycled({"k": 1}, {"k": 2}),
            vector=list(np.eye(COUNT, 3)),
            wait=pd.to_timedelta(range(COUNT), "min"),
        )
    )
    frame.to_parquet(tmp_path / "t.parquet")
    assert_same(read(frame), read(tmp_path / "t.parquet"))


def test_columns_that_parquet_cannot_hold_are_read():
    bands = pd.cut(range(COUNT), 3)
    frame = pd.DataFrame(columns(label=cycled(1, "2"), size=cycled(1, "20", None), band=bands))
    graph = read(frame)
    assert graph.head.names == [1, 2]
    assert kinds(graph) == {"a": "number", "size": "number", "band": "category"}
    assert read(frame.assign(label=bands)).head.names == sorted(map(str, bands.categories))


def test_a_categorical_label_is_classes_however_many(tmp_path):
    frame = pd.DataFrame(columns(label=pd.Categorical(cycled(*range(0, 210, 10)))))
    frame.to_parquet(tmp_path / "t.parquet")
    assert read(frame).head.names == list(range(0, 210, 10))
    assert_same(read(frame), read(tmp_path / "t.parquet"))


NUMBERS, VECTORS = cycled(1, None, 7), cycled([1.0, 2.0], None, [3.0, 5.0])
TAGS, BANDS = cycled(["a"], ["a", "b"]), pd.cut(cycled(1, 7, np.nan), [0, 5, 9])


@pytest.mark.parametrize(
    ("library", "cells", "usual"),
    [
        (pd.DataFrame, BANDS, cycled("(0, 5]", "(5, 9]", None)),
        (pd.DataFrame, pd.arrays.IntervalArray(BANDS[:1].repeat(COUNT)), cycled("(0, 5]")),
        (pd.DataFrame, list(map(set, TAGS)), TAGS),
        (pd.DataFrame, pd.arrays.SparseArray(cycled(1, np.nan, 7)), NUMBERS),
        (pl.DataFrame, pl.Series(NUMBERS, dtype=pl.Int128), NUMBERS),
        (pa.table, pc.run_end_encode(pa.array(NUMBERS)), NUMBERS),
        (pa.table, pa.array(VECTORS, pa.list_view(pa.float64())), VECTORS),
        (pa.table, pa.array(TAGS, pa.list_(pa.string_view())), TAGS),
    ],
)
def test_a_rare_type_is_read_as_the_usual_one(library, cells, usual):
    frame, graph = library(columns(v=cells)), read(pa.table(columns(v=usual)))
    assert "v" in kinds(graph)
    assert read(frame).encoding == graph.encoding
    np.testing.assert_array_equal(to_dense(read(frame).x), to_dense(graph.x))
    student = student_for(graph)
    for count in 1, COUNT:
        answers = student.logits(frame[:count])
        np.testing.assert_allclose(answers, student.logits(graph.x[:count]), atol=1e-5)


def test_settings_may_name_columns_and_classes_as_python_does():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(COUNT, 3)))
    frame[3], frame["shop"] = cycled(4, 5), cycled(1, 2, 3)
    named = {"label_column": frame.columns[3], "ignore": frame.columns[:1], "categorical": "shop"}
    student = fit(frame, **named, positive=5, hidden=np.int64(8), effort=np.float32(0.002))
    assert kinds(student) == {"1": "number", "2": "number", "shop": "category"}
    assert student.head.reported_thresholds()["positive"] == 5
    np.testing.assert_array_equal(student.logits(frame.iloc[:, ::-1]), student.logits(frame))


def test_a_named_index_is_a_column_and_an_unnamed_one_is_not(tmp_path, frame):
    indexed = frame.set_index(["id", "at"])
    indexed.to_parquet(tmp_path / "t.parquet")
    graph = read(indexed, time_column="at")
    assert_same(graph, read(tmp_path / "t.parquet", time_column="at"))
    student = student_for(graph)
    np.testing.assert_allclose(student.logits(indexed), student.logits(frame), atol=1e-5)
    assert_same(read(frame.set_index("id", drop=False)), read(frame))
    assert_same(read(frame.set_axis(range(2 * COUNT, 0, -2))), read(frame))


def test_mistakes_name_the_table(frame):
    edges = pd.DataFrame({"source": ["000"], "target": ["x"]})
    for data, message in [
        (frame.drop(columns="label"), "the table has no column 'label'"),
        (frame[:0], "the table has no rows"),
        (frame.assign(ZIP=1), "the table has more than one column named 'ZIP'"),
        ({"nodes": frame, "edges": edges}, "the edges table, column 'target': node 'x'"),
        ({"nodes": frame.drop(columns="id"), "edges": edges}, "the nodes table has no column 'id'"),
        ({"nodes": frame, "edges": edges[:0]}, "has no edges.*pass only the nodes"),
        ({"nodes": frame, "edges": RING}, "the edges table must be a path or a data frame"),
        ({"nodes": frame, "edge": edges}, "not 'nodes', 'edge'"),
        (pa.chunked_array([[1]]), "the table cannot be read"),
        (frame.a, "a data frame or a PyG Data, not Series"),
    ]:
        with pytest.raises(RkdError, match=message):
            read(data)


def test_a_frame_gives_the_student_of_its_parquet_file(tmp_path, frame):
    frame.to_parquet(path := tmp_path / "t.parquet")
    first, second = (distill(data, effort=0.02, progress=False) for data in (frame, path))
    np.testing.assert_array_equal(first.logits(frame), second.logits(frame))
