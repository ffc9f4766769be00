"""One table, in every format and arrangement of files."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from builders import saved, write_rows
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph_like
from rkd.data.tables.file import TableFile
from table_files import COUNT, RING, columns, cycled, read, student_for, write_graph

FRAME = pd.DataFrame(
    columns(
        id=[10**11 + n for n in range(COUNT)],
        label=cycled(1, 0, 0),
        tiny=[n * 1e-12 for n in range(COUNT)],
        code=cycled("007", "010", None),
        open=cycled(True, False),
        at=pd.date_range("2024-03-01 10:30", periods=COUNT, freq="7h"),
    )
)


def write_book(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def as_rows(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def as_lines(path):
    FRAME.to_json(path, orient="records", lines=True, date_format="iso", double_precision=15)


WRITERS = {
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "indexed.xlsx": FRAME.to_excel,
    "titled.xlsx": lambda path: write_book(
        path, about=[["Notes"]], rows=[[], ["March export"], [], *as_rows(FRAME)], blank=[]
    ),
    "t.jsonl": as_lines,
    "t.ndjson.gz": as_lines,
    "t.feather": FRAME.to_feather,
    "polars.arrow": pl.from_pandas(FRAME).cast({"code": pl.Categorical}).write_ipc,
}


def same_rows(graph, clean):
    # Only text shows a decimal mark.
    found, expected = (
        [replace(c, decimal=None) for c in g.encoding.columns] for g in (graph, clean)
    )
    assert (graph.head, found) == (clean.head, expected)
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(clean.x))
    assert (graph.y.tolist(), graph.ids.tolist()) == (clean.y.tolist(), clean.ids.tolist())


@pytest.fixture
def clean(tmp_path):
    FRAME.to_csv(tmp_path / "clean.csv", index=False)
    return read(tmp_path / "clean.csv")


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_read_as_its_csv_is(tmp_path, cli, clean, name):
    WRITERS[name](path := tmp_path / name)
    student = student_for(clean)
    same_rows(read(path), clean)
    same_rows(load_graph_like(path, student.network), clean)
    run = saved(tmp_path / "run", student)
    printed, expected = (cli("predict", run, one) for one in (path, tmp_path / "clean.csv"))
    assert printed.replace('"', "") == expected.replace('"', "")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read(path)


def test_workbooks_keep_clocks_and_refuse_a_choice_of_sheets(tmp_path):
    path = write_book(tmp_path / "t.xlsx", a=[["id", "at"], [1, datetime.time(9, 30)], [], [2]])
    table = TableFile(path).read()
    assert table["at"].to_pylist() == [datetime.time(9, 30), None]
    with pytest.raises(ValueError, match="has no rows"):
        read(write_book(path, a=[["id", "label"]]))
    with pytest.raises(ValueError, match="is empty"):
        read(write_book(path, a=[]))
    with pytest.raises(ValueError, match="the sheets 'march', 'april'"):
        read(write_book(path, march=as_rows(FRAME), april=as_rows(FRAME)))


def test_json_lines_keep_text_and_take_a_missing_key_for_a_gap(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"id": "2024-01-01"}\n{"id": "2024-01-02", "a": 1}')
    table = TableFile(path).read()
    assert table["id"].to_pylist() == ["2024-01-01", "2024-01-02"]
    assert table["a"].to_pylist() == [None, 1]


def test_utf_16_is_refused(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", encoding="utf-16")
    with pytest.raises(ValueError, match="is not UTF-8 text"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "pattern", ["pay-{:012}.csv", "data_0_0_{}.csv.gz", "000{}_part_00", "2024/0{}/rows.csv"]
)
def test_shards_are_one_table(tmp_path, clean, pattern):
    for number in range(2):
        (path := tmp_path / "export" / pattern.format(number)).parent.mkdir(
            exist_ok=True, parents=True
        )
        FRAME[20 * number : 20 * number + 20].to_csv(path, index=False)
    (tmp_path / "export/README.md").write_text("Exported nightly.")
    same_rows(graph := read(tmp_path / "export"), clean)
    assert any("2 files" in note for note in graph.notes)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("users.csv", "users.csv differs from"),
        ("t.csv.gz", "more than one form"),
        ("edges.csv", "has no nodes table"),
    ],
)
def test_a_folder_of_different_tables_is_refused(tmp_path, other, message):
    FRAME.to_csv(tmp_path / "t.csv")
    FRAME[["id", "code"]].to_csv(tmp_path / other)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-a.metadata.json"),
    ],
)
def test_tables_with_a_log_are_refused_by_name(tmp_path, kind, log):
    folder = tmp_path / "lake/payments"
    for path in (part := folder / "data/day=1/part-0.parquet", folder / log):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    FRAME.to_parquet(part)
    for named in (folder.parent, folder, part.parent):
        with pytest.raises(ValueError, match=f"payments is a table in {kind} format"):
            read(named)
    assert read(part).num_nodes == COUNT


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_repeated_column_stops_only_what_would_read_it(tmp_path, cli, clean, name):
    frame, path = FRAME.assign(x="EUR", y="USD"), tmp_path / name
    names = [*FRAME, "Currency", "Currency"]
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(frame).rename_columns(names), path)
    else:
        frame.columns = names
        (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False)
    with pytest.raises(ValueError, match=r"more than one column named 'Currency'.*--ignore"):
        read(path)
    with pytest.raises(ValueError, match="more than one column"):
        read(path, ignore=("currency",), link=("currency",))
    same_rows(read(path, ignore=("currency",)), clean)
    student = student_for(clean)
    same_rows(load_graph_like(path, student.network), clean)
    assert len(cli("predict", saved(tmp_path / "run", student), path).splitlines()) == 1 + COUNT


def test_repeated_ids_can_be_ignored_unless_edges_need_them(tmp_path, cli):
    folder = write_graph(tmp_path / "g", id=cycled(5, 5, ""))
    with pytest.raises(ValueError, match="pass --ignore id"):
        read(path := folder / "nodes.csv")
    student = student_for(read(path, ignore=("ID",)))
    assert load_graph_like(path, student.network).num_nodes == COUNT
    assert cli("predict", saved(tmp_path, student), path).splitlines()[2].startswith('"5",')
    with pytest.raises(ValueError, match=r"is empty\.$"):
        read(folder, ignore=("id",))


def test_spare_edge_columns_may_repeat(tmp_path):
    edges = [["source", "target", "note", "note"], *([*edge, 1, 2] for edge in RING)]
    assert read(write_graph(tmp_path, edges)).adjacency.nnz == 2 * COUNT
    write_rows(tmp_path / "edges.csv", [["id", "id", "a", "b"], *edges[1:]])
    with pytest.raises(ValueError, match="more than one column named 'id'"):
        read(tmp_path)
