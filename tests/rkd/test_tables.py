import bz2
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from builders import edge_rows, node_rows, write_folder, write_rows
from rkd import RkdError
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.data.tables.encode import encode_rows
from rkd.data.tables.file import TableFile
from rkd.data.tables.numbers import as_numbers
from rkd.data.tables.table import Conventions
from table_files import COUNT, RING, columns, cycled, features, read, write_graph


def same_graph(first, second):
    np.testing.assert_array_equal(to_dense(first.x), to_dense(second.x))
    assert (first.adjacency != second.adjacency).nnz == 0
    for part in ("y", "ids", "head", "train", "val", "test"):
        np.testing.assert_array_equal(getattr(first, part), getattr(second, part))


@pytest.fixture
def clean(tmp_path):
    return load_graph(write_folder(tmp_path / "clean"))


def with_column(name, cells):
    return [[*row, cell] for row, cell in zip(node_rows(), [name, *cells], strict=True)]


def test_each_kind_of_column_is_read_as_written(clean):
    assert clean.head.names == ["007", "NA", "café"]
    assert clean.ids[7] == "007"
    kinds = [(column.name, column.kind, column.width) for column in clean.encoding.columns]
    assert kinds == [
        ("score", "number", 2),
        ("visits", "number", 1),
        ("active", "number", 1),
        ("city", "category", 3),
    ]
    row = node_rows()[2]
    np.testing.assert_allclose(to_dense(clean.x)[1], [float(row[2]), 0, float(row[3]), 0, 1, 0, 0])
    np.testing.assert_allclose(to_dense(clean.x)[5, :2], [clean.encoding.columns[0].fill[0], 1])
    assert (len(clean.train), len(clean.val), len(clean.test)) == (36, 12, 12)


def _header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "\ufeffExport, March 2026\n\n" + text,
    "a padded title": lambda text: (
        "Export" + "," * text.partition("\n")[0].count(",") + "\n" + text
    ),
    "empty rows": lambda text: text.replace("\n010", "\n\n,,,,,\n,\n  \n010") + "\n\n",
    "headers in capitals": _header(lambda line: " " + line.upper().replace(",", " , ")),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "no last newline": str.rstrip,
    "row numbers": lambda text: "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, clean, form):
    folder = write_folder(tmp_path / "saved")
    for path in folder.iterdir():
        path.write_bytes(SAVED[form](path.read_text()).encode())
    same_graph(load_graph(folder), clean)


def test_another_case_or_unicode_form_is_the_same_value(tmp_path, clean):
    rows = node_rows()
    rows[3][1], rows[3][5], rows[2][5] = "cafe\u0301", "Sa\u0303o Paulo", "LIMA"
    same_graph(load_graph(write_folder(tmp_path / "g", rows)), clean)


def test_parquet_matches_csv(tmp_path, clean):
    folder = write_folder(tmp_path / "g")
    for name in ("nodes", "edges"):
        text = dict.fromkeys(["id", "label", "source", "target"], str)
        frame = pd.read_csv(
            folder / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""]
        )
        frame.to_parquet(folder / f"{name}.parquet")
        (folder / f"{name}.csv").unlink()
    same_graph(load_graph(folder), clean)


def test_edges_join_by_id_however_they_are_listed(tmp_path, clean):
    header, *edges = edge_rows()
    messy = [*edges[::-1], *(edge[::-1] for edge in edges[:9]), *edges[:5], ["004", "004"]]
    for rows in (
        [header, *messy],
        [["from", "to"], *messy],
        edges,
        [["w", "Target", "Source"], *(["1", *e] for e in edges)],
    ):
        same_graph(load_graph(write_folder(tmp_path / "g", edges=rows)), clean)


def test_lists_tokens_and_columns_that_are_left_out(tmp_path):
    count, folder = 60, write_folder(tmp_path / "g")
    (folder / "nodes.csv").unlink()
    columns = {
        "id": [f"{n:03d}" for n in range(count)],
        "label": [None if n > 50 else "ab"[n % 2] for n in range(count)],
        "embedding": [None if n == 3 else [n, 0.5] for n in range(count)],
        "as_text": [f"[{n}.5 -1.]" for n in range(count)],
        "tags": [["x", "y z"][: n % 3] for n in range(count)],
        "zip": [["01234", "99999"][n % 2] for n in range(count)],
        "name": [f"node {n}" for n in range(count)],
    }
    parquet.write_table(pa.table(columns), folder / "nodes.parquet")
    (folder / "features.json").write_text(
        json.dumps({f"{n:03d}": [n % 4, 2, 2.0] for n in range(count)[::-1]})
    )
    graph = load_graph(folder)
    np.testing.assert_array_equal(to_dense(graph.x)[5], [5, 0.5, 5.5, -1, 1, 1, 0, 1, 0, 1, 1, 0])
    assert graph.notes == ("Column 'name' is left out: its values are all or mostly different.",)
    assert (graph.y[51:] == -1).all()


def test_frames_match_by_name_and_cope_with_new_values(clean):
    frame = pd.DataFrame(
        {
            " CITY": ["Oslo", "Atlantis"],
            "active": [True, False],
            "other": 1,
            "visits": [3, 4],
            "score": [0.5, None],
        }
    )
    fill = clean.encoding.columns[0].fill[0]
    np.testing.assert_allclose(
        encode_rows(frame, clean.encoding, 7)[0],
        [[0.5, 0, 3, 1, 0, 1, 0], [fill, 1, 4, 0, 0, 0, 0]],
    )
    with pytest.raises(ValueError, match="no column 'visits'"):
        encode_rows(frame.drop(columns="visits"), clean.encoding, 7)


def test_a_given_split_is_kept_and_rare_classes_train(tmp_path):
    rows = with_column("Split", ["train"] * 30 + ["Valid"] * 10 + ["test"] * 15 + [""] * 5)
    graph = load_graph(write_folder(tmp_path / "g", rows))
    assert [nodes.tolist() for nodes in (graph.train, graph.val, graph.test)] == [
        [*range(30)],
        [*range(30, 40)],
        [*range(40, 55)],
    ]
    assert graph.x.shape[1] == 7
    rows = node_rows()
    rows[9][1] = "rare"
    assert 8 in load_graph(write_folder(tmp_path / "g", rows)).train


def test_hidden_nodes_do_not_shape_the_encoding(tmp_path):
    graph = load_graph(write_folder(tmp_path / "g"), fold=0)
    rows = node_rows()
    for node in graph.hidden:
        rows[node + 1][2], rows[node + 1][5] = "1000", "Hidden"
    assert load_graph(write_folder(tmp_path / "g", rows), fold=0).encoding == graph.encoding


def changed(row, column, value):
    rows = node_rows()
    rows[row][column] = value
    return rows


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (changed(3, 0, "001"), "nodes.csv, column 'id': id '001' is repeated"),
        (changed(3, 0, ""), "column 'id': the id in row 3 .* is empty"),
        (changed(3, 0, "x"), "edges.csv, column 'source': node '002' is not in"),
        (changed(3, 2, "oops"), "nodes.csv, column 'score': 'oops' is not a number"),
        (changed(3, 2, "-inf"), "nodes.csv, column 'score': holds -inf"),
        (changed(3, 2, "1e60"), "column 'score': holds 1e\\+60"),
        (changed(0, 1, "kind"), "no column 'label'.*--label-column"),
        (changed(0, 2, " Visits"), "more than one column named"),
        (
            [node_rows()[0], *([r[0], "a", *r[2:]] for r in node_rows()[1:])],
            "column 'label': has fewer than two classes",
        ),
        (with_column("split", ["train,test"] * 60), "column 'split': 'train,test' is not"),
        (
            [*with_column("split", ["train"] * 60), [*node_rows()[1], "test"]],
            "'000' is repeated, so the splits overlap",
        ),
        (
            [
                [*row, *(["1", "1"] if n else ["train_mask", "test_mask"])]
                for n, row in enumerate(node_rows())
            ],
            "masks overlap, at id '000'",
        ),
        ([*node_rows(), ["Total", "60"]], "Expected 6 columns, got 2: Total,60"),
        (
            with_column("v", ["[1.5, 2]"] * 59 + ["[1.5]"]),
            "column 'v': has a list of 1 numbers where 2",
        ),
        ([[row[0], row[5].replace("city", "label")] for row in node_rows()], "no feature columns"),
        (node_rows()[:1], "has no rows"),
        ([*node_rows(), ["Total", "", "60", "9", "", ""]], "looks like a row of totals"),
    ],
)
def test_mistakes_are_named(tmp_path, nodes, message):
    with pytest.raises(ValueError, match=message):
        load_graph(write_folder(tmp_path / "g", nodes))


@pytest.mark.parametrize(
    ("file", "data", "message"),
    [
        ("nodes.csv", "id,label\n1,caf\xe9\n".encode("latin-1"), "not UTF-8"),
        ("nodes.csv", b"", "is empty"),
        ("nodes.csv", b"5\t0\t0\t1\thome\n6\t1\t0\t1\ttrade\n", "header is missing"),
        ("nodes.csv", b'id,label,item\n1,a,"15\\" screen"\n', "backslash before a quote"),
        ("nodes.tsv", b"id\tlabel\n", "needs one of nodes.csv"),
        ("features.json", b'{"000": [1], "000": [2]}', "lists id '000' more than once"),
        ("features.json", b'{"000": [-1]}', "whole numbers from 0"),
        ("features.json", b'{"x": [1]}', "No id in"),
    ],
)
def test_unreadable_files_are_named(tmp_path, file, data, message):
    (write_folder(tmp_path) / file).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        load_graph(tmp_path)


def test_limits_are_refused(tmp_path):
    rows = [["id", "label", "kind", "many"], *([n, n % 2, f"k{n // 2}", n] for n in range(20_004))]
    folder = write_folder(tmp_path, rows, [["source", "target"], [0, 1]])
    with pytest.raises(ValueError, match="'kind', has 10,002 categories; the limit is 10,000"):
        load_graph(folder)
    with pytest.raises(ValueError, match="20,004 classes; the limit is 1,000"):
        load_graph(folder, DataOptions(label_column="many", task="classification"))
    assert load_graph(folder, DataOptions(ignore=("Kind",))).x.shape == (20_004, 1)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("id;v\na;1.234,5\nb;2.000\n", None, [1234.5, 2000]),
        ('id,v\na,"1,234.5"\nb,"2,000"\n', None, [1234.5, 2000]),
        ("id;v;w\na;1,234;0.5\n", None, [1234]),
        ("id;v\na;1,234\n", None, [1.234]),
        ("id,v\na,1.234\nb,N/A\nc,Yes\n", None, [1.234, np.nan, 1]),
        ("id;v\na;1.234\n", ",", [1234]),
        ("id;v\na;1.234\n", None, "--decimal"),
        ('id,v\na,"1,234"\n', None, "--decimal"),
        ("id;v\na;1,5\nb;2.5\n", None, "mixes decimal marks"),
    ],
)
def test_decimal_marks(tmp_path, text, decimal, expected):
    (tmp_path / "t.csv").write_text(text)
    table = TableFile(tmp_path / "t.csv", ["id"], Conventions(decimal)).read()
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            as_numbers(table, "v")
    else:
        np.testing.assert_allclose(as_numbers(table, "v"), expected, rtol=1e-6)


@given(
    cells=st.lists(
        st.tuples(st.text('ab0 ,;"\n\té|', max_size=8), st.floats(-1e6, 1e6, width=32)),
        min_size=1,
        max_size=12,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_text_and_number_comes_back(tmp_path_factory, cells, delimiter):
    rows = [["id", "v"], *([text, f"{value:.9e}"] for text, value in cells)]
    path = write_rows(tmp_path_factory.getbasetemp() / "any.csv", rows, delimiter=delimiter)
    table = TableFile(path, ["id"]).read()
    assert table["id"].to_pylist() == [text for text, _ in cells]
    np.testing.assert_array_equal(
        np.float32(as_numbers(table, "v")), np.float32([value for _, value in cells])
    )


def _lines(pattern, header=""):
    return header + "".join(pattern.format(a, b, n) + "\n" for n, (a, b) in enumerate(RING))


EDGE_FILES = {
    "float ids": _lines("{0},{1}.0", "source,target\n"),
    "padded ids": _lines("{0:03},{1:03}", "source,target\n"),
    "Neo4j": _lines("{0},7,{1},KNOWS", ":START_ID(User),times:int,:END_ID(User),:TYPE\n"),
    "Neptune": _lines("{2},{0},{1},knows", "~id,~from,~to,~label\n"),
    "Gephi": _lines("{0},{1},Directed,{2}", "Source,Target,Type,Id\n"),
    "Spark": _lines("{2},{1},{0}", "edge_id,dst,src\n"),
    "DGL": _lines("{0},{1},1", "src_id,dst_id,label\n"),
    "SNAP": _lines("{0}\t{1}", "# Graph: a, b\n# Nodes: 40 Edges: 40\n# FromNodeId\tToNodeId\n"),
    "spaces": _lines("{0}  {1}", "% sym unweighted\n"),
    "NetworkX": _lines("{0} {1} {{'w': 1, 'k': 2}}"),
    "weights and no header": "\n".join(_lines("{0},{1},1").splitlines()[::-1]),
}


@pytest.mark.parametrize("form", EDGE_FILES)
def test_edge_files_as_tools_write_them(tmp_path, form):
    expected = read(write_graph(tmp_path), directed=True)
    (tmp_path / "edges.csv").unlink()
    (tmp_path / "edges.txt").write_text(EDGE_FILES[form])
    assert (read(tmp_path, directed=True).edges[0].matrix != expected.edges[0].matrix).nnz == 0


@pytest.mark.parametrize(
    ("text", "message", "settled"),
    [
        (
            _lines("{2},{0},{1}", "k,payer,payee\n"),
            "--source-column",
            {"source_column": "payer", "target_column": "payee"},
        ),
        (
            _lines("{2},{0},{1}"),
            "could be row numbers",
            {"source_column": "2", "target_column": "3"},
        ),
        (
            _lines("{0},{1}", "source,target\n3,901\n900,4\n"),
            "2 of 42 edges",
            {"drop_unknown_edges": True},
        ),
    ],
    ids=["unknown names", "no header", "unknown ends"],
)
def test_doubtful_edges_are_refused_until_a_flag_settles_them(tmp_path, text, message, settled):
    expected = read(write_graph(tmp_path))
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)
    same_graph(read(tmp_path, **settled), expected)


def test_no_edges_is_refused_unless_rows_alone_or_links_are_asked_for(tmp_path):
    folder = write_graph(tmp_path, [["source", "target"]], shop=cycled("x", "y"))
    with pytest.raises(ValueError, match="has no edges, so a teacher has nothing to add"):
        read(folder)
    assert "no edges or links" in read(folder / "nodes.csv").notes[0]
    assert [relation.name for relation in read(folder, link=("shop",)).relations] == ["shop"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files(tmp_path, suffix):
    expected = read(write_graph(tmp_path))
    text, path = (tmp_path / "nodes.csv").read_bytes(), tmp_path / f"nodes.csv.{suffix}"
    (tmp_path / "nodes.csv").unlink()
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("nodes.csv", text)
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(text))
    same_graph(read(tmp_path), expected)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot be read"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_folders_of_parts(tmp_path, form):
    expected = read(write_graph(tmp_path, split=["train"] * 30 + ["val"] * 10))
    (tmp_path / "nodes.csv").unlink()
    frame = pd.DataFrame(columns())
    for part in range(4):
        folder = tmp_path / "nodes" / ("split=train" if part < 3 else "split=valid")
        folder.mkdir(parents=True, exist_ok=True)
        getattr(frame[10 * part : 10 * part + 10], f"to_{form}")(folder / f"part-{part}.{form}")
    (tmp_path / "nodes/_SUCCESS").write_text("done")
    same_graph(read(tmp_path), expected)


def test_long_cells_and_wide_embeddings(tmp_path):
    vector = str([0.123456789012345678] * 7680)
    graph = read(write_graph(tmp_path, v=[vector] * 2 + [""] * (COUNT - 2)))
    assert features(graph, "v").shape == (COUNT, 7680)


def test_commas_between_whole_numbers_follow_the_flag(tmp_path):
    folder = write_graph(tmp_path, v=cycled("28,18", "3,12"))
    assert features(read(folder, decimal="."), "v")[0].tolist() == [28, 18]
    with pytest.raises(ValueError, match="could be one number or two"):
        read(folder)


def test_what_was_read_is_said(tmp_path):
    masks = {"train_mask": cycled(1, 1, 0, 0), "valid_mask": cycled(0, 0, 1, 0)}
    graph = read(
        write_graph(tmp_path, c=cycled(r"\N", r"\N", "$5"), tags=cycled("x|y", "y"), **masks)
    )
    assert graph.summary == (
        "40 nodes: 20 to train, 10 to validate and 0 to test.",
        "2 classes, counted without the test nodes: home (20), trade (10).",
        "40 edges from 'source' to 'target'.",
        "Read as number: a, c.",
        "Read as tokens: tags (2 values).",
    )


FRAGMENTS = [
    "", "1", "-2.5", "1,5", "1e999", "NA", "a", "A", "a|b", "[1, 2]", "[]", "[a", "(2,[5],[1])",
    "(2,[0],[x])", "['\\ud83d']", "2024-01-01", "31/02/2024", "9999-12-31", "0000-01-01",
    "25:61", "$", "5%", "one two three", "\u0663", "\x00", "0" * 30, "1" * 30,
]  # fmt: skip


@settings(max_examples=250)
@given(
    cells=st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3),
    role=st.sampled_from([None, "link", "text", "categorical", "time_column", "label_column"]),
    task=st.sampled_from([None, "multilabel", "regression"]),
)
def test_any_column_is_read_or_refused_in_words(tmp_path_factory, cells, role, task):
    folder = write_graph(tmp_path_factory.getbasetemp() / "any", c=cycled(*cells))
    options = {role: "c" if role.endswith("column") else ("c",)} if role else {}
    try:
        graph = read(folder, 0, task=task if role == "label_column" else None, **options)
    except RkdError:
        return
    x = graph.encoding.encode(graph.raw_rows(np.arange(COUNT)))[0]
    np.testing.assert_allclose(x, to_dense(graph.x), atol=1e-6)
