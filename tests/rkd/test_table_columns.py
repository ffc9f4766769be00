"""What a training table's columns are taken for: times, links, amounts, ids and text."""

import json
import unicodedata
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from rkd import RkdError
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph_like
from rkd.data.tables.encode import encode
from rkd.data.tables.file import TableFile
from rkd.data.tables.table import Conventions
from rkd.student.encoding import Column, Encoding
from rkd.student.keys import NO_NODE
from table_files import COUNT, columns, cycled, features, read, student_for, write_columns

WHEN = pd.date_range("2025-02-10", periods=COUNT, freq="31h")
SECONDS = WHEN.as_unit("s").astype("int64").to_numpy()


@pytest.fixture
def table(tmp_path):
    def written(**cells):
        return write_columns(tmp_path / "t.csv", columns(**cells))

    return written


def column_of(graph, name):
    return next(column for column in graph.encoding.columns if column.name == name)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (SECONDS, {}),
        (SECONDS * 1.0, {}),
        (SECONDS * 10**3, {}),
        (SECONDS * 10**9, {}),
        (WHEN.strftime("%Y%m%d%H%M%S"), {}),
        (WHEN.strftime("%d%m%Y%H%M"), {}),
        (WHEN.strftime("%m%d%Y%H").astype(int), {}),
        (WHEN.strftime("%y/%m/%d %H:%M"), {"dates": "year-first"}),
        (WHEN.strftime("%d.%m.%y %H:%M"), {"dates": "day-first"}),
        (WHEN.tz_localize("UTC").tz_convert("America/Los_Angeles").strftime("%F %T %Z"), {}),
    ],
    ids=lambda given: str(next(iter(given), "")),
)
def test_a_time_column_gives_the_result_of_iso_dates(table, cells, options):
    expected = read(table(at=WHEN), time_column="at")
    graph = read(table(at=cells), time_column="at", **options)
    np.testing.assert_array_equal(graph.times, SECONDS)
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(expected.x))
    assert graph.summary == expected.summary
    student = student_for(graph)
    rows = [{"a": 0, "at": cell} for cell in (list(cells)[7], WHEN[7], str(WHEN[7]))]
    np.testing.assert_allclose(student.logits(rows), student.logits(rows[-1:] * 3), atol=1e-6)
    np.testing.assert_array_equal(load_graph_like(table(at=WHEN), student.network).times, SECONDS)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (WHEN.strftime("%y/%m/%d"), "--dates day-first or --dates year-first"),
        (WHEN.strftime("%y%m%d"), "--dates day-first or --dates year-first"),
        (WHEN.strftime("%H:%M:%S"), "times of day.*DATE,at"),
        (WHEN.strftime("1899-12-31 %H:%M"), "times of day"),
        (WHEN.strftime("%H%M"), "--time-unit count"),
        (WHEN.day, "--time-unit count"),
        (cycled("47.67", "19.24", "80.10"), "--time-unit count"),
        ([*WHEN[1:], "9999-12-31"], "row 40 below the header has no time"),
        ([*SECONDS[1:], 0], "row 40 below the header has no time"),
        (WHEN.strftime("%F %T IST"), "is a date, but 'IST'"),
    ],
    ids=lambda given: given[:12] if isinstance(given, str) else "",
)
def test_a_time_column_of_doubtful_order_is_refused(table, cells, message):
    with pytest.raises(RkdError, match=message):
        read(table(at=cells), time_column="at")


def test_another_unit_of_time_is_refused(table):
    student = student_for(read(table(at=SECONDS), time_column="at"))
    with pytest.raises(RkdError, match="not a time in the unit that training had"):
        student.logits({"a": 0, "at": SECONDS[0] * 1000})


def test_a_date_and_a_clock_are_one_time(table):
    path = table(day=WHEN.strftime("%m/%d/%Y"), clock=WHEN.strftime("%I:%M %p"))
    graph = read(path, time_column="Day,Clock")
    np.testing.assert_array_equal(graph.times, SECONDS)
    np.testing.assert_array_equal(load_graph_like(path, student_for(graph).network).times, SECONDS)
    with pytest.raises(RkdError, match="a column of days, and then"):
        read(path, time_column="clock,day")


def test_a_count_is_not_called_time_and_is_not_extrapolated(table):
    graph = read(table(step=cycled(5, 9, 7)), time_column="step", time_unit="count")
    assert graph.summary[0].endswith("in order of the numbers in 'step'.")
    rows = [{"a": 0, "step": step} for step in (7, 9, 10**6)]
    assert graph.encoding.encode(rows)[0][:, 1].tolist() == [2, 4, 4]


@pytest.mark.parametrize("never", ["9999-12-31", "0001-01-01", "1900-01-01", "2099-12-31"])
def test_a_placeholder_date_is_a_gap_and_is_said_to_be(table, never):
    expected = read(table(opened=cycled(*WHEN.date[:3], "")))
    graph = read(table(opened=cycled(*WHEN.date[:3], never)))
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(expected.x))
    assert f"In column 'opened', {never} is read as a gap." in graph.notes
    student = student_for(graph)
    np.testing.assert_array_equal(*student.logits([{"a": 0, "opened": c} for c in (never, None)]))


def test_a_new_years_day_among_other_days_is_a_date(table):
    graph = read(table(born=cycled("1970-01-01", "1975-06-02", "1990-03-04")))
    assert features(graph, "born")[0, 0] == 0 < features(graph, "born")[1, 0]


def test_a_placeholder_in_a_link_is_named_and_can_be_made_a_gap(table):
    path = table(card=[n % 2 * n for n in range(COUNT)], n=cycled(1, 3, -999))
    assert "50% of the rows have '0'" in read(path, link=("card",)).notes[-1]
    assert "--gap card=0" in read(path, link=("card",)).notes[-1]
    graph = read(path, link=("card",), gap=("Card=0", "n=-999"))
    assert not graph.notes and (graph.links[0].values[::2] == -1).all()
    x, keys = graph.encoding.encode([{"a": 0, "n": -999.0, "card": "0.0"}])
    assert (x[0, 1:].tolist(), keys.tolist()) == ([1, 1], [[NO_NODE]])
    with pytest.raises(RkdError, match="COLUMN=VALUE"):
        read(path, gap=("0",))
    common = read(table(card=[n % 2 * n or 4111222 for n in range(COUNT)]), link=("card",))
    assert "row 1 has" in common.notes[-1] and "4111222" not in common.notes[-1]


@pytest.mark.parametrize(
    ("cells", "case", "count"),
    [
        (["a0X5eKqabc", "a0X5eKqabC", "a0X5eKqaBc"], None, 3),
        (["cus_Ab3x", "cus_aB3x"], None, 2),
        (["a7", "A7"], None, 2),
        (["a7", "A7"], "merge", 1),
        (["McDonald's", "MCDONALD'S", "mcdonald's"], None, 1),
        (["Acme", "ACME"], "keep", 2),
        (["Café m1", "CAFÉ M1", "Cafe\u0301 m1", "Café\xa0m1", "Cafe m1"], None, 2),
        (["Пятёрочка", "ПЯТЁРОЧКА", unicodedata.normalize("NFD", "пятёрочка")], None, 1),
        (["Straße", "STRASSE", "ΟΔΟΣ", "οδος"], None, 2),
    ],
)
def test_linked_names_are_matched_and_ids_stay_apart(table, cells, case, count):
    graph = read(table(shop=cycled(*cells)), link=("shop",), link_case=case)
    assert len(graph.links[0].keys) == count


@pytest.mark.parametrize("card", ["9.10003E+15", "9,10003E+15", "4e+18", "9100027461403614.0"])
def test_a_linked_value_that_lost_digits_is_refused(table, card):
    with pytest.raises(RkdError, match="written as a float"):
        read(table(card=cycled("4111111111111111.0", card)), link=("card",))


@pytest.mark.parametrize(
    ("trained", "same", "other"),
    [("2.5", 2.5, "¥2.5"), ("$2.50", "USD 2.5", "€2.50"), ("250%", 2.5, "$2.50")],
)
def test_an_amount_in_another_unit_is_refused(table, trained, same, other):
    encoding = read(table(a=cycled(trained))).encoding
    assert encoding.encode([{"a": same}])[0] == 2.5
    with pytest.raises(RkdError, match="but training had"):
        encoding.encode([{"a": other}])


@pytest.mark.parametrize(
    ("written", "message"),
    [("{}.25 RUB", "looks like an amount"), ("{}.25 H", "looks like an amount"), ("£{}", "units")],
)
def test_amounts_that_cannot_be_read_are_never_left_out(table, written, message):
    with pytest.raises(RkdError, match=message):
        read(table(paid=["$1", *map(written.format, range(1, COUNT))]))


@pytest.mark.parametrize(
    ("text", "trained"),
    [('c\n"12,5"\n"1,234"\n', "."), ("id;c\na;1.234\n", "."), ("c\n0.5\n1.234\n", ",")],
)
def test_a_file_with_another_decimal_mark_is_asked_about(tmp_path, text, trained):
    encoding = Encoding("id", [Column("c", "number", 1, [0.0], decimal=trained)])
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(RkdError, match="--decimal"):
        encode(TableFile(path, ["c"]).read(), encoding, 1)
    told = TableFile(path, ["c"], Conventions(",")).read()
    assert encode(told, encoding, 1).x[-1] == np.float32(1.234 if "," in text else 1234)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_duration_is_seconds_in_every_container(tmp_path, suffix):
    frame = pd.DataFrame(columns(a=pd.to_timedelta(np.arange(COUNT) * 90 - 90, "min")))
    getattr(frame, f"to_{suffix}")(tmp_path / f"t.{suffix}")
    graph = read(tmp_path / f"t.{suffix}")
    assert features(graph, "a")[:3, 0].tolist() == [-5400, 0, 5400]
    student = student_for(graph)
    expected = student.logits({"a": 5400})
    for cell in (np.timedelta64(90, "m"), frame.a[2], "0 days 01:30:00", "1:30:00"):
        np.testing.assert_allclose(student.logits({"a": cell}), expected, atol=1e-6)
    for count in (1, 2, 70):
        np.testing.assert_allclose(student.logits(frame.iloc[[2] * count])[:1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "spread"), [(4 * 10**15, 10**10), (10**8, 8 * 10**8), (4_000_123_400_005_000, 10**5)]
)
def test_no_long_number_of_a_row_is_kept(table, first, spread):
    cards = first + 10 * np.random.default_rng(0).integers(spread // 10, size=COUNT - 1) + 3
    graph = read(table(card=[*cards, ""]))
    column = column_of(graph, "card")
    assert not any(str(card) in json.dumps(graph.encoding.to_json()) for card in cards)
    # Knots, bounds and histograms are all made from the features.
    kept = features(graph, "card")[:, 0].astype(float) + column.origin
    assert not np.isin([column.origin, *kept], cards).any()
    np.testing.assert_allclose(kept[:-1], cards, rtol=0, atol=spread / 500)
    assert "as it may hold ids" in graph.summary[-1]


def test_words_are_the_same_in_any_case_and_thai_is_read_by_characters(table):
    russian = [f"товар {['получен', 'Ёлка'][n % 2]} номер{n}" for n in range(COUNT)]
    thai = [f"คืนเงิน{'ดีมาก' * n}" for n in range(COUNT)]
    graph = read(table(ru=russian, th=thai))
    assert "ค ื" in column_of(graph, "th").values
    student, row = student_for(graph), {"a": 0, "ru": russian[1], "th": thai[1]}
    shouted = row | {"ru": unicodedata.normalize("NFD", russian[1].upper())}
    same, other = student.logits([row, shouted]), student.logits(row | {"ru": "товар"})
    assert (same[0] == same[1]).all() and (same[0] != other).any()


def test_typed_columns_of_parquet(tmp_path):
    ids = [uuid.UUID(int=2**127 + n) for n in range(COUNT)]
    whole = pa.Table.from_pandas(pd.DataFrame(columns(id=None, mcc=pd.Categorical(cycled(54, 79)))))
    for name, cells in {
        "id": pa.array([one.bytes for one in ids], pa.uuid()),
        "card": pa.array([one.bytes for one in cycled(*ids[:3])], pa.uuid()),
        "blob": pa.array(cycled(b"\xff\xfe")),
        "recent": pa.array(cycled([1.5], [2.5, 3.5])),
        "items": pa.array(cycled([4, None], [3], None)),
    }.items():
        whole = whole.append_column(name, cells)
    parquet.write_table(whole, tmp_path / "t.parquet")
    graph = read(tmp_path / "t.parquet", link=("card",))
    kinds = {column.name: column.kind for column in graph.encoding.columns}
    assert kinds == {"a": "number", "mcc": "category", "items": "tokens", "card": "link"}
    assert [note.split("'")[1] for note in graph.notes] == ["blob", "recent"]
    assert graph.ids[0] == str(ids[0])
    keys = graph.encoding.encode([{"a": 0, "mcc": 54, "items": [], "card": ids[1]}])[1]
    assert keys.item() == graph.links[0].keys[graph.links[0].values[1]]


@pytest.mark.parametrize("view", [pa.list_view, pa.large_list_view])
@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_a_list_view_in_a_file_is_a_list(tmp_path, view, write):
    lists = {"v": cycled([0.5, 1.5], None, [2.5, 1.0]), "t": cycled(["a"], [], None, ["b", "a"])}
    views = {
        "v": pa.array(lists["v"], view(pa.float64())),
        "t": pa.array(lists["t"], view(pa.string())),
    }
    path = tmp_path / ("t.parquet" if write is parquet.write_table else "t.feather")
    write(pa.table(columns(**views)), path)
    graph, expected = read(path), read(pa.table(columns(**lists)))
    assert [column.kind for column in graph.encoding.columns] == ["number", "vector", "tokens"]
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(expected.x))


def test_a_dict_of_columns_is_read_as_its_frame_is():
    given = columns(
        nodes=np.arange(COUNT) % 3, x=pd.Series(cycled("a", None, "b")), y=cycled(1, 2.5)
    )
    graph, expected = read(given), read(pd.DataFrame(given))
    assert graph.encoding == expected.encoding
    np.testing.assert_array_equal(to_dense(graph.x), to_dense(expected.x))
    assert read({"nodes": given, "edges": {"source": [0], "target": [1]}}).adjacency.nnz == 2
    with pytest.raises(RkdError, match="all of one length"):
        read(given | {"short": [1]})
    with pytest.raises(RkdError, match="no 'edge_index'"):
        read({"x": np.eye(4), "y": np.arange(4) % 2})
