"""A cell has one meaning, whatever its spelling, container or chunk."""

import datetime
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkd import RkdError
from rkd.base.arrays import to_dense
from rkd.data.tables import file as table_files
from rkd.data.tables import links
from rkd.data.tables.cells import canonical_ids, keys_of
from rkd.data.tables.encode import encode, encode_rows
from rkd.data.tables.file import TableFile
from rkd.data.tables.lists import as_lists, as_vectors
from rkd.data.tables.numbers import as_numbers
from rkd.data.tables.table import Conventions, Table
from rkd.data.tables.times import as_times
from rkd.student.encoding import DAY, Column, Encoding
from rkd.student.keys import link_key, node_key
from rkd.student.spelling import canonical_id
from table_files import cycled, features, read, write_columns, write_graph

ENCODING = Encoding(
    "id",
    [
        Column("n", "number", 2, [1.0]),
        Column("big", "number", 1, [0.0], origin=1.7e9),
        Column("t", "time", 4, [1.0, 0.0, 0.0], origin=1.7e9, span=999.0, periods=[DAY]),
        Column("code", "category", 3, values=["", "007", "10"]),
        Column("city", "category", 2, values=["Oslo", "São Paulo"]),
        Column("v", "vector", 2, [0.5, 0.5]),
        Column("tags", "tokens", 3, values=["a, b", "it's", "é"]),
        Column("words", "text", 3, values=["red", "red wine", "wine"], weights=[1.0, 3.0, 2.0]),
        Column("card", "link", 0),
    ],
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "n": st.none() | st.floats(-1e6, 1e6, width=32),
            "big": st.integers(1_700_000_000, 1_700_003_600),
            "t": st.none()
            | st.datetimes(datetime.datetime(2023, 1, 1), datetime.datetime(2027, 1, 1)),
            "code": st.sampled_from([None, 7, 10, 11]),
            "city": st.sampled_from(["Oslo", " OSLO", "SÃO PAULO", "Lima", None]),
            "v": st.none() | st.lists(st.floats(-9, 9, width=32), min_size=2, max_size=2),
            "tags": st.lists(st.sampled_from(["a, b", "it's", "é", "new"]), max_size=3),
            "words": st.sampled_from(["Red wine, red!", "white", "", None]),
            "card": st.sampled_from([None, 12, 4_111_111_111_111_111]),
        }
    ),
    min_size=1,
    max_size=5,
)


def one_column(*cells, **conventions):
    return Table("t", {"c": list(cells)}, len(cells), Conventions(**conventions))


def test_a_row_is_encoded_as_worked_out_by_hand():
    row = {
        "n": None, "big": 1_700_000_001, "t": "2023-11-15T07:00:00+01:00", "code": 7.0,
        "city": "oslo", "v": [2, None], "tags": ["é", "é"], "words": "Red wine, red!", "card": 12.0,
    }  # fmt: skip
    text = np.array([1 + math.log(2), 3, 2])
    expected = [1, 1, 1, 28_000 / DAY, 1, 0, 0, 0, 1, 0, 1, 0, 2, 0.5, 0, 0, 1]
    x, keys = ENCODING.encode([row])
    np.testing.assert_allclose(x[0], [*expected, *text / np.linalg.norm(text)], atol=1e-6)
    assert keys.tolist() == [[link_key("card", "12")]]


def _containers(rows, folder):
    frame = pd.DataFrame(rows)
    yield from (rows, frame, frame.to_dict(), frame.to_dict("list"), frame.to_dict("records"))
    yield from (frame.convert_dtypes(), frame.astype(object), pa.Table.from_pylist(rows))
    frame.to_csv(folder / "rows.csv")
    yield pd.read_csv(folder / "rows.csv")
    yield TableFile(folder / "rows.csv").read().columns


@given(rows=ROWS)
def test_any_container_gives_the_reference(tmp_path_factory, rows):
    x, keys = ENCODING.encode(rows)
    for container in _containers(rows, tmp_path_factory.getbasetemp()):
        found, found_keys = encode_rows(container, ENCODING, ENCODING.width)
        np.testing.assert_allclose(found, x, atol=1e-6)
        np.testing.assert_array_equal(found_keys, keys)
    for row in (rows[-1], pd.DataFrame(rows).iloc[-1]):
        np.testing.assert_allclose(encode_rows(row, ENCODING, ENCODING.width)[0], x[-1:], atol=1e-6)


@given(rows=ROWS)
def test_polars_gives_the_reference(rows):
    frame = pytest.importorskip("polars").from_arrow(pa.Table.from_pylist(rows))
    for container in (frame, frame.lazy(), frame.to_dict()):
        found = encode_rows(container, ENCODING, ENCODING.width)[0]
        np.testing.assert_allclose(found, ENCODING.encode(rows)[0], atol=1e-6)


def test_a_forgotten_column_is_not_a_gap():
    encoding = Encoding("id", ENCODING.columns[:2])
    with pytest.raises(RkdError, match="no column 'big'"):
        encode_rows([{"n": 1, "big": 2}, {"n": 1}], encoding, 3)


@given(
    ids=st.lists(st.text("0012.-aé", min_size=1, max_size=21), min_size=1), digits=st.integers(0, 4)
)
def test_ids_in_bulk_follow_the_reference(ids, digits):
    found = canonical_ids(pa.array(ids), digits)
    assert found.to_pylist() == [canonical_id(text, digits) for text in ids]
    assert keys_of(found).tolist() == [node_key(text, digits) for text in ids]


@given(values=st.lists(st.text("012.-NAÉ ", max_size=5), min_size=1))
def test_links_in_bulk_follow_the_reference(values):
    encoding = Encoding("id", ENCODING.links)
    rows = [{"card": value} for value in [*values, "NA", "2024-01-01T00:00:00Z"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(links, "FEWEST_ENCODED", 0)
        np.testing.assert_array_equal(encode_rows(rows, encoding, 0)[1], encoding.encode(rows)[1])


def test_documented_keys_stand_and_other_spellings_find_them():
    assert [node_key(id) for id in ("52", "52.0", 52.0, np.int8(52))] == [52] * 4
    assert node_key("007") == node_key(7, digits=3) >= 2**62
    with pytest.raises(RkdError, match="too large for a float"):
        node_key(float(2**60))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,580.84", "-$3", "($2.50)", "$ 7"], [1580.84, -3, -2.5, 7]),
        (["1 234,5 €", "EUR 2", "3,5€"], [1234.5, 2, 3.5]),
        (["12.5%", "1'000", "12,34,567.5", "\N{MINUS SIGN}1e3"], [0.125, 1000, 1234567.5, -1000]),
        (["1", r"\N", "NULL", "#N/A", "<NA>", "?", "", None], [1, *[np.nan] * 7]),
        (["$(94.92)", "14.20-", "$-1", "2.50+", "(3)"], [-94.92, -14.2, -1, 2.5, -3]),
        (["47.67 CR", "94.92 DR", "1,200.00Dr."], [47.67, -94.92, -1200]),
        (["47.67", "9.50 CR"], [47.67, -9.5]),
        (["0 days 00:02:00", "-1 days +23:59:59.5", "2 days", "PT1M"], [120, -0.5, 172800, 60]),
        ([True, 2, "3.5"], [1, 2, 3.5]),
        ([datetime.timedelta(minutes=2), None], [120, np.nan]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    np.testing.assert_array_equal(as_numbers(one_column(*cells), "c"), expected)


@given(
    cells=st.lists(st.sampled_from(["1,5", "1.5", "1,234", "1.234", "7"]), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;"),
    trained=st.sampled_from([None, ".", ","]),
)
def test_a_spelling_means_the_same_in_every_chunk(tmp_path_factory, cells, delimiter, trained):
    cells = [*cells[:1] * 30, *cells, *cells[-1:] * 30]
    path = tmp_path_factory.getbasetemp() / "chunks.csv"
    write_columns(path, {"id": range(len(cells)), "c": cells}, delimiter=delimiter)
    encoding = Encoding("id", [Column("c", "number", 1, [0.0], decimal=trained)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_files, "BATCH_CELLS", 16)
        try:
            x = np.concatenate(
                [encode(t, encoding, 1).x for t in TableFile(path, ["id"]).batches()]
            )
        except RkdError as error:
            assert "decimal mark" in str(error)
            return
    meanings = dict(zip(cells, x[:, 0], strict=True))
    assert [meanings[cell] for cell in cells] == x[:, 0].tolist()
    assert meanings.get("1,5", 1.5) == meanings.get("1.5", 1.5) == 1.5
    for cell, meaning in meanings.items():
        assert meaning == encoding.encode([{"c": cell}])[0]


def test_the_student_remembers_its_decimal_mark(tmp_path):
    graph = read(write_graph(tmp_path, a=cycled("1,5", "2.000")), decimal=",")
    for row, expected in ({"a": "1.234"}, 1234), ({"a": "1,234"}, 1.234), ({"a": "0.5"}, 0.5):
        assert encode_rows(row, graph.encoding, 1)[0] == np.float32(expected)


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-25 14:30", "2024-03-25T15:30:00+01:00", "2024-03-25T14:30:00.000Z",
        "2024/03/25 14:30:00 UTC", "25/03/2024 14:30", "3/25/24 2:30 PM", "25.03.2024 14:30",
        "25-Mar-2024 14:30", "March 25, 2024 2:30pm", "Mon, 25 Mar 2024 14:30:00 GMT",
        "2024-03-25 07:30:00 PDT", "2024-03-25 15:30 Europe/Oslo", "20240325T143000Z",
        "Mon Mar 25 15:30:00 CET 2024", "2024-03-25T15:30:00+01:00[Europe/Oslo]",
        pd.Timestamp("2024-03-25 15:30", tz="Europe/Oslo"), np.datetime64("2024-03-25T14:30:00"),
    ],
    ids=str,
)  # fmt: skip
def test_times_as_people_write_them(written):
    np.testing.assert_array_equal(as_times(one_column(written, None), "c"), [1711377000, np.nan])


def test_months_and_times_of_day_are_times_but_seasons_are_not(tmp_path):
    cells = {
        "m": cycled("2024-01", "2024-03"),
        "t": cycled("6:00", "6:00 PM"),
        "s": cycled("2011-12", "2012-13"),
    }
    graph = read(write_graph(tmp_path, **cells))
    assert [column.kind for column in graph.encoding.columns[1:]] == ["time", "time", "category"]
    assert (features(graph, "m")[1, 0], features(graph, "t")[1, 0]) == (60, 0.5)


def test_a_category_is_found_however_it_was_typed():
    city = Column("city", "category", 3, values=["New York", "St.", "1.5"])
    typed = (
        "NEW YORK",
        "New\N{NO-BREAK SPACE}York",
        "new york.",
        "st",
        "\uff33\uff54.",
        "01.50",
        "15",
    )
    assert list(map(city.place, typed)) == [0, 0, 0, 1, 1, 2, -1]


def test_day_and_month_are_never_guessed():
    november = as_times(one_column("2024-11-02"), "c")[0]
    assert as_times(one_column("02/11/2024", "25/03/2024"), "c")[0] == november
    assert as_times(one_column("11/02/2024", dates="month-first"), "c")[0] == november
    assert Column("c", "time", 1, dates="dmy").typed("02/11/2024") == november
    for cells, message in (
        (["02/11/2024"], "--dates day-first"),
        (["25/03/2024", "03/25/2024"], "another order"),
        (["25/02/10"], "--dates day-first or --dates year-first"),
        (["2024-03-25 14:30 CST"], "is a date, but 'CST'"),
        (["2024-02-30"], "not a date"),
        ([1711377000], "not a date"),
    ):
        with pytest.raises(RkdError, match=message):
            as_times(one_column(*cells), "c")


@pytest.mark.parametrize(
    "written",
    [
        "[0.5, 0, -2]", "[ 0.5  0.\n -2. ]", "(0.5, 0, -2)", "{0.5,0,-2}", "0.5, 0, -2", "0.5 0 -2",
        "0.5;0;-2", "0.5|0|-2", "c(0.5, 0, -2)", "[[0.5, 0, -2]]", "(3,[0,2],[0.5,-2.0])",
        "[np.float32(0.5), np.float32(0.0), np.float32(-2.0)]", "tensor([0.5000, 0.0000, -2.0000])",
        "array([ 5.e-01,  0.e+00, -2.e+00], dtype=float32)", "['0.5', '0', '-2']",
        {"type": 0, "size": 3, "indices": [0, 2], "values": [0.5, -2.0]},
    ],
    ids=str,
)  # fmt: skip
def test_vectors_as_programs_print_them(tmp_path, written):
    expected = [[0.5, 0, -2], [np.nan] * 3]
    np.testing.assert_array_equal(as_vectors(one_column(written, None), "c", 3), expected)
    if isinstance(written, str):
        graph = read(write_graph(tmp_path, v=cycled(written)))
        assert features(graph, "v")[0].tolist() == expected[0]


def test_names_in_lists_and_a_shortened_vector():
    cells = "['a, b' 'c']", '["a, b", "\\u0063"]', '{"a, b",c}', "a, b|c"
    assert as_lists(one_column(*cells), "c").to_pylist() == [["a, b", "c"]] * 4
    with pytest.raises(RkdError, match="printed with"):
        as_lists(one_column(str(np.arange(2000.0))), "c")


def test_dates_are_numbers_and_cycles_and_large_numbers_keep_their_digits(tmp_path):
    hours = pd.date_range("2024-01-01", periods=40, freq="6h")
    graph = read(
        write_graph(tmp_path, at=hours, day=hours.date, epoch=range(1700000000, 1700000040))
    )
    assert features(graph, "at").shape[1] == 5  # days, and the cycles of a day and a week
    assert features(graph, "day").shape[1] == 3
    np.testing.assert_allclose(features(graph, "at")[1, :3], [0.25, 1, 0], atol=1e-6)
    assert np.diff(features(graph, "epoch")[:, 0]).tolist() == [1] * 39
    later = {"a": 0, "at": "2031-01-06 06:00", "day": "2031-01-06", "epoch": 0}
    x = graph.encoding.encode([later])[0][0, graph.encoding.slices["at"]]
    np.testing.assert_allclose(x, [9.75, *features(graph, "at")[1, 1:]], atol=1e-6)


def test_text_keeps_only_terms_that_rows_share(tmp_path):
    notes = [f"late {['Red', 'white'][n % 2]} wine secret{n}" for n in range(40)]
    codes, titles = [f"x{n}-{n * n}" for n in range(40)], [f"Big n{n}" for n in range(40)]
    folder = write_graph(tmp_path, note=notes, code=codes, title=titles)
    graph = read(folder)
    assert [column.name for column in graph.encoding.columns] == ["a", "note"]
    terms = ["late", "late red", "late white", "red", "red wine", "white", "white wine", "wine"]
    assert graph.encoding.columns[1].values == terms
    np.testing.assert_allclose(np.linalg.norm(features(graph, "note"), axis=1), 1, rtol=1e-6)
    assert read(folder, text=("title",)).encoding.columns[2].values == ["big"]


def test_many_one_hots_are_sparse_and_agree_with_the_reference():
    wide = Column("wide", "category", 200, values=list(map(str, range(200))))
    encoding = Encoding("id", [ENCODING.columns[0], wide])
    rows = [{"n": None, "wide": 199}, {"n": 0, "wide": 500}]
    x = encode_rows(rows, encoding, encoding.width)[0]
    assert x.nnz == 3
    np.testing.assert_array_equal(to_dense(x), encoding.encode(rows)[0])
