"""The compiled encoder and readers against the reference, and every container against a dict."""

import datetime
import hashlib
import sys
import uuid
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st

from networks import HEADS, RELATIONS, random_pool, table_network
from rkd import RkdError
from rkd.predict.inputs import Reader
from rkd.runtime.columns import FEWEST_ENCODED, plain_encoded
from rkd.runtime.layout import LOGITS
from rkd.runtime.student import Student
from rkd.student.encoding import DAY, WEEK, Column, Encoding
from rkd.student.head import Labels
from rkd.student.keys import link_key, node_keys
from rkd.student.migration import migrated
from rkd.student.neighbors import Relation
from rkd.student.network import Network
from rkd.student.operations import Features, Linear
from rkd.student.saved_network import rebuilt
from rkd.student.spelling import GAPS, VERBATIM, folded, unified

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
CITIES = ["Oslo", "são paulo", "10", "-0", "7.5", "", "true", "2024-01-02", "2024-01-02 03:04:05"]
TERMS = [*map(unified, ["ab", "ab é1", "é1", "中", "中 文", "文 ab", "7", "한국", "я", "ก ก"])]
COLUMNS = {
    "number": Column("spend", "number", 2, [0.5], origin=3.0),
    "time": Column("at", "time", 6, [1, 0, 0, 0, 0], origin=1.7e9, span=900, periods=[DAY, WEEK]),
    "commas": Column("spend", "number", 2, [0.5], decimal=",", placeholders=[[7, 7]]),
    "rounded": Column("spend", "number", 1, [0.5], origin=-20.0, span=900.0, step=10.0),
    "epochs": Column("at", "time", 2, [1], origin=1e8, span=1e5, unit="s", placeholders=[[0, 0]]),
    "vector": Column("place", "vector", 3, [1.0, 2.0, 3.0]),
    "category": Column("city", "category", len(CITIES), values=CITIES),
    "tokens": Column("tags", "tokens", len(CITIES), values=CITIES),
    "numbered": Column("words", "tokens", 12),
    "text": Column("note", "text", len(TERMS), values=TERMS, weights=[*range(1, len(TERMS) + 1)]),
}
CARD = Column("card", "link", 0, folding="ascii")


def pieces(*parts, most=6):
    return st.lists(st.sampled_from(parts), max_size=most).map("".join)


SPACES = pieces(" ", "\t", "\xa0", most=2)
SPELLINGS = st.one_of(
    st.sampled_from([*CITIES, *GAPS, "OSLO", "SÃO PAULO", "010.0", "07.50", "-00.", "\0NA"]),
    pieces("0", "1", "7", "5", ".", "-", "+", "e", "E", "00", "9" * 9, ","),
    st.tuples(
        st.sampled_from(["2024-01-02", "2024-02-29", "2023-02-29", "1900-02-29", "0000-01-01"]),
        st.sampled_from(["", "T03:04:05", " 00:00:00", "T03:04", " 24:00", "t03:04:05", "T3:04"]),
        pieces(".", "0", ".1234567", "Z", "+00:00", "-05", "30", ":", most=3),
    ).map("".join),
    pieces(*TERMS, "AB", " ", ",", "É", "😀", "\u2003", "Я", "ß", "\u0301", "\u0323", "ก", most=9),
    st.text(max_size=5),
)
TEXTS = st.tuples(SPACES, SPELLINGS, SPACES).map("".join)
SCALARS = st.one_of(
    TEXTS,
    st.integers(-20, 20),
    st.integers(),
    st.floats(),
    st.integers(-20, 20).map(float),
    st.sampled_from([None, True, False, np.float32(7.5), np.int8(10), Decimal("7.50"), 2.0**53]),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, datetime.timezone(datetime.timedelta(hours=2))])),
)


def echoing(column):
    """A student whose logits are its features."""
    layer = Linear(np.eye(column.width, dtype="f4"), np.zeros(column.width, "f4"))
    head = Labels(list(range(column.width)))
    return Student(Network((Features(column.width), layer), head, Encoding("id", [column])))


ECHOES = {kind: echoing(column) for kind, column in COLUMNS.items()}


@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=250)
@given(cell=SCALARS | st.lists(SCALARS, max_size=4) | st.lists(st.floats(-9, 9), min_size=3))
def test_the_kernel_reads_a_cell_as_the_reference_does_or_leaves_it(kind, cell):
    student, rows = ECHOES[kind], [{COLUMNS[kind].name: cell}]
    answer = student.runtime.call(rows, None, LOGITS)
    if not isinstance(answer, int):
        np.testing.assert_allclose(answer, student.encoding.encode(rows)[0], 2e-7, 1e-7)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", [2.5, 7, True, None, "NA", " -1.5e3 ", ".5", "1." + "3" * 30, np.float32(2)]),
        ("time", ["2024-02-29", "2024-03-25 14:30", "2024-03-25T14:30:01.25-05:30", None, ""]),
        (
            "time",
            [datetime.datetime(2024, 3, 1, 5), datetime.date(2024, 3, 1), "2024-03-25T01:00Z"],
        ),
        ("vector", [[1, 2.5, None], (1, 2, 3), np.ones(3), np.ones(3, "f4"), [], None]),
        ("category", ["oslo ", 10, 10.0, "010", "unseen", None, True, "2024-01-02T00:00:00Z"]),
        ("tokens", [["Oslo", "OSLO", 10], [], None]),
        ("numbered", [[3, "03", 11.0, 12, -1], np.arange(4)]),
        ("text", ["AB, é1 ab中文 ab 7", "한국", "", "None", 7, "ab " * 500]),
    ],
)
def test_plain_cells_never_leave_the_kernel(kind, cells):
    student, rows = ECHOES[kind], [{COLUMNS[kind].name: cell} for cell in cells * 60]
    answer = student.runtime.call(rows, None, LOGITS)
    np.testing.assert_allclose(answer, student.encoding.encode(rows)[0], 2e-7, 1e-7)


@settings(max_examples=300)
@given(
    text=TEXTS | pieces("9", "1", ".", "0", "E", "+", ",", "9" * 16, "\uff21", "É", "a", "A"),
    folding=st.sampled_from(["ascii", "cased", "full"]),
)
@example(text="9.10003E+15", folding="full")
@example(text="9100027461403614.0", folding="full")
@example(text="e\u0301\u0323", folding="cased")
def test_the_kernel_keys_a_link_as_the_reference_does_or_leaves_it(text, folding):
    link = Column("card", "link", 0, values=["0", "a"], folding=folding)
    found = plain_encoded(pa.array([text]), link)
    if found is None:
        with pytest.raises(RkdError, match="written as a float"):
            link.key(link.typed(text))
    else:
        assert found[1].item() == link.key(link.typed(text))


UNTIDY = st.sampled_from(
    [
        180.125, "180.125", "12,50", "1,234", "1.234,5", "$3", 7, True, "02/11/2024", "03/25/2024",
        "25/03/2024", 1711377000, "1711377000000", np.timedelta64(2, "m"), pd.Timedelta("1.5s"),
        np.timedelta64(5, "ns"), np.datetime64("2024-03-25"), pd.NA, pd.NaT, b"Oslo", [1, 2, 3],
        "[1, 2, 3]", "Oslo|10", ["Oslo", 10], uuid.UUID(int=5), datetime.time(3), Decimal("7.5"),
    ]
)  # fmt: skip


def _alone(student, cell):
    try:
        return student.logits([{student.encoding.columns[0].name: cell}])[0]
    except RkdError:
        return None


@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=60)
@given(cells=st.lists(UNTIDY | SCALARS, min_size=2, max_size=5))
@example(cells=[180.125, "12,50"])
@example(cells=["180.125", "12,50"])
@example(cells=[np.timedelta64(2, "m"), np.timedelta64(3, "s")])
def test_a_rows_answer_never_depends_on_its_batch(kind, cells):
    student, name = ECHOES[kind], COLUMNS[kind].name
    answered = [(cell, alone) for cell in cells if (alone := _alone(student, cell)) is not None]
    if len(answered) < len(cells):
        with pytest.raises(RkdError):
            student.logits([{name: cell} for cell in cells])
    for copies in (1, 70) if answered else ():  # a frame of few rows is read as dicts
        kept, expected = zip(*answered * copies, strict=True)
        frame = pd.DataFrame({name: pd.Series(kept, dtype=object)})
        for batch in ([{name: cell} for cell in kept], {name: kept, "id": range(len(kept))}, frame):
            np.testing.assert_allclose(student.logits(batch), expected, 2e-7, 1e-7)


@pytest.mark.parametrize("kind", ["tokens", "numbered"])
@settings(max_examples=150)
@given(
    cell=pieces("Oslo", "10", "7.5", "3", "|", " ", ",", ";", "[", "]", "(", ")", "nan", "?", "...")
)
def test_a_long_column_of_joined_tokens_is_read_as_one_row_is(kind, cell):
    student, frame = ECHOES[kind], pa.table({COLUMNS[kind].name: [cell] * FEWEST_ENCODED})
    if (alone := _alone(student, cell)) is None:
        with pytest.raises(RkdError):
            student.logits(frame)
    else:
        np.testing.assert_array_equal(student.logits(frame)[-1], alone)


def test_a_date_in_another_order_changes_no_other_row():
    student = echoing(Column("at", "time", 1, [0.0], span=1e5, dates="dmy"))
    assert student.logits([{"at": "02/01/1970"}, {"at": "25/01/1970"}]).tolist() == [[1], [24]]
    with pytest.raises(RkdError, match="'01/25/1970' is a date in another order"):
        student.logits([{"at": "02/01/1970"}, {"at": "01/25/1970"}])


def test_a_float32_category_is_found_in_a_frame_of_any_size():
    student = echoing(Column("c", "category", 1, values=["0.1"]))
    for count in (1, 2, 70):
        assert student.logits(pd.DataFrame({"c": np.float32([0.1] * count)})).all()


def knowing(keys, relations, digits=0, columns=(COLUMNS["number"],), head="threshold"):
    links = [CARD] * any(relation.link for relation in relations)
    encoding = Encoding("id", [*columns, *links], digits)
    pool = random_pool(np.unique(keys), relations=relations)
    binned = encoding.features_of("number")
    return Student(table_network(encoding.width, HEADS[head], (24,), binned, pool, encoding))


IDS = st.one_of(
    TEXTS.filter(str.strip),
    st.integers(-3, 120),
    st.integers(2**63 - 2, 2**63 + 1).map(str),
    st.integers(100, 300).map("é".__mul__),
    st.integers(120, 260).map("x".__mul__),
)


@settings(max_examples=120)
@given(ids=st.lists(IDS, min_size=1, max_size=70), digits=st.sampled_from([VERBATIM, 0, 1, 3, 25]))
@example(ids=["x" * 128, "x" * 129, "x" * 256, "a", "52.00", "-3.0", "007", 0], digits=0)
@example(ids=["52.0", "52", "007"], digits=VERBATIM)
def test_ids_and_links_get_the_reference_keys(ids, digits):
    links = [link_key("card", folded(str(one).strip(" \t\xa0"))) for one in ids]
    relations = Relation(), Relation("card", link=True)
    student = knowing(np.r_[node_keys(ids, digits), links], relations, digits)
    rows = [{"spend": 1, "card": one} for one in ids]
    neighbors = [ids, *([one] for one in ids[1:])]
    expected = student.network.activations(*student.parsed(rows, neighbors))[-1]
    np.testing.assert_allclose(student.runtime.call(rows, neighbors, LOGITS), expected, **CLOSE)


def test_typed_neighbours_in_every_form():
    student, row = knowing(node_keys(["a", 1, 2]), RELATIONS), {"spend": 2}
    given = {"in": [("a", 2), (1, 0.5), ("a", 1.0), "unknown"], "out": [2, 2, None]}
    expected = student.network.activations(*student.parsed(row, [given]))[-1]
    np.testing.assert_allclose(student.runtime.call(row, [given], LOGITS), expected, **CLOSE)
    summed = {"out": np.array([2, -1]), "in": (("1", np.float32(0.5)), ("a", 3)), "pays": []}
    for form in (given, summed, [OrderedDict(given)], iter([given])):
        np.testing.assert_allclose(student.logits(row, form), expected, **CLOSE)
    named = np.array(["a", "1", "", "2.0"])
    listed = student.runtime.call(row, {"out": named.tolist()}, LOGITS)
    np.testing.assert_array_equal(student.runtime.call(row, {"out": named}, LOGITS), listed)
    for array in (np.r_[named, ["š"]], named.astype(">U9"), named.astype("U99"), named.astype("O")):
        np.testing.assert_allclose(student.logits(row, {"out": array}), listed, **CLOSE)
    for other in ({"in": given["in"]}, {"out": given["in"], "in": given["out"]}):
        assert not np.allclose(student.logits(row, other), expected, **CLOSE)


@pytest.mark.parametrize(
    ("neighbors", "message"),
    [
        ([[1]], "as a dict"),
        ([{"inn": [1]}], "not of 'inn'"),
        ([{"in": [(1, -2.0)]}], "weight"),
        ([{"in": [(1, float("nan"))]}], "weight"),
        ([{"in": [(1, 10**400)]}], "weight"),
        ([{"in": [(1, "heavy")]}], "weight"),
        ([{"in": [[1, 2.0]]}], r"\(id, weight\) tuple"),
        ([{"in": "a"}], "one list of ids"),
        ([("a", 2.0)], "two ids or an id and its weight"),
        ([{"in": ("a", 2.0)}], "two ids or an id and its weight"),
        ([[], []], "2 lists of neighbours for 1 rows"),
    ],
)
def test_doubtful_neighbours_are_refused(neighbors, message):
    with pytest.raises(RkdError, match=message):
        knowing([1], RELATIONS).logits({"spend": 2}, neighbors)


@pytest.fixture(scope="module")
def payments():
    columns = [COLUMNS[kind] for kind in ("number", "time", "vector", "category", "text")]
    cards = [link_key("card", str(2**60 + n)) for n in range(5)]
    student = knowing(cards, (Relation("card", link=True),), columns=columns)
    rows = [
        {
            "id": n,
            "spend": None if n % 7 == 3 else n / 8,
            "at": datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=7 * n),
            "place": [n / 100, 1.0, -2.0],
            "city": [*CITIES, None, "Lima"][n % 11],
            "note": " ".join(TERMS[n % 5 : n % 9]),
            "card": 2**60 + n % 6,
        }
        for n in range(500)
    ]
    return student, rows, student.network.activations(*student.parsed(rows))[-1]


@pytest.mark.parametrize("count", [1, 9, 500])
@pytest.mark.parametrize(
    "contained",
    [
        list,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
        lambda rows: pa.Table.from_pylist(rows[:1] + rows).slice(1),
        lambda rows: pd.DataFrame(rows).astype({"city": "category", "spend": "Float32"}),
        lambda rows: pd.DataFrame(rows).assign(at=lambda f: f["at"].dt.tz_localize("UTC")),
        lambda rows: pd.DataFrame(rows).assign(before=lambda f: f["at"] - pd.Timedelta(1)).copy(),
        lambda rows: pd.DataFrame(rows).to_dict(),
        lambda rows: pd.DataFrame(rows).to_dict("list"),
        lambda rows: pd.DataFrame(rows).rename(columns=str.upper),
        lambda rows: list(pd.DataFrame(rows).itertuples()),
        lambda rows: tuple(map(OrderedDict, rows)),
    ],
)
def test_every_container_gives_the_same_answer(payments, contained, count):
    student, rows, expected = payments
    np.testing.assert_allclose(student.logits(contained(rows[:count])), expected[:count], **CLOSE)


@given(st.integers(0, 1000))
def test_a_list_of_wide_dicts_is_read_as_each_one_is_however_they_differ(seed):
    rng, names = np.random.default_rng(seed), [f"number {n}" for n in range(12)]
    encoding = Encoding("id", [Column(name, "number", 1, [0.5]) for name in names])
    student = Student(table_network(12, HEADS["classes"], (8,), [0], None, encoding))
    changes = (
        lambda row: row,
        lambda row: dict(reversed(row.items())),
        lambda row: {name[:-1] + name[-1]: cell for name, cell in row.items()},  # other objects
        lambda row: row | {names[rng.integers(12)]: [None, 3, "2.5"][rng.integers(3)]},
        lambda row: row | {"further": 1.0},
        lambda row: {name: cell for name, cell in row.items() if name != "spare"},
    )
    keys = [*names[:5], "spare", *names[5:]]
    rows = [dict(zip(keys, rng.normal(size=13).tolist(), strict=True)) for _ in range(12)]
    rows = [changes[rng.integers(len(changes))](row) for row in rows]
    expected = student.network.activations(*student.parsed(rows))[-1]
    np.testing.assert_allclose(student.runtime.call(rows, None, LOGITS), expected, **CLOSE)
    del rows[-1][names[-1]]
    with pytest.raises(RkdError, match="number 11"):
        student.logits(rows)


def test_one_row_keeps_its_axis_however_it_is_spelled(payments):
    student, rows, expected = payments
    spelled = rows[8] | {"spend": "$1.00", "at": "3 Jan 2024 08:00", "place": "[0.08, 1, -2]"}
    for row in (rows[8], pd.DataFrame(rows).iloc[8], spelled):
        np.testing.assert_allclose(student.logits(row), expected[8:9], **CLOSE)
    assert student.predict(rows[8]).shape == (1,)
    assert student.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spend": "much"}, "spend"),
        ({"spend": float("inf")}, "spend"),
        ({"spend": 10**400}, "spend"),
        ({"at": "2024-02-30"}, "at"),
        ({"place": [1, 2]}, "place"),
        ({"card": 2.0**60}, "every digit"),
    ],
)
def test_a_bad_cell_is_refused_by_its_column(payments, change, message):
    student, rows, _ = payments
    with pytest.raises(RkdError, match=message):
        student.logits(rows[1] | change)
    with pytest.raises(RkdError, match="no column 'city'"):
        student.logits({name: cell for name, cell in rows[0].items() if name != "city"})


def test_a_dict_of_one_list_column_is_not_taken_for_a_row():
    logits = ECHOES["numbered"].logits({"id": [1, 2], "words": ["1 2", "3"]})
    np.testing.assert_array_equal(logits.nonzero(), [[0, 0, 1], [1, 2, 3]])
    assert ECHOES["numbered"].logits({"words": [[1, 2], [3]]}).shape == (2, 12)
    assert ECHOES["numbered"].logits({"words": [1, 2, 3]}).shape == (1, 12)


def test_calls_leave_every_reference_count_as_it_was(payments):
    """The kernel uses CPython's and NumPy's C interfaces, so this guards against new releases."""
    student, rows, _ = payments
    row = rows[0] | {"city": "".join(["Os", "lo"]), "place": np.ones(3)}
    watched = [row, row["city"], row["place"], row["at"], np.dtype("f4")]
    student.logits(row)
    before = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
    for _ in range(1000):
        student.logits([row] * 5)
        assert isinstance(student.runtime.call([row, row | {"spend": "x"}], None, LOGITS), int)
    assert list(map(sys.getrefcount, watched)) == before[0]
    assert sys.getallocatedblocks() - before[1] < 300
    answer = student.logits(row)
    assert sys.getrefcount(answer) == 2
    assert answer.flags.owndata


def test_a_large_file_is_encoded_as_a_small_one(payments, tmp_path):
    student, rows, expected = payments
    tallies = []
    for copies in (1, 5):
        pd.DataFrame(rows * copies).to_parquet(tmp_path / "rows.parquet")
        (chunk,) = reader = Reader(student.network, tmp_path / "rows.parquet")
        logits = student.logits_with(chunk.x, chunk.neighbors)
        np.testing.assert_allclose(logits, np.tile(expected, (copies, 1)), **CLOSE)
        tallies.append(reader.shares() | {"rows": None})
    assert sp.issparse(chunk.x)  # as only the compiled encoder makes these
    assert tallies[0] == tallies[1] and tallies[0]["unseen_categories"] > 0


def test_a_format_1_store_finds_ids_as_they_were_written(tmp_path):
    old = {"activation": "relu", "layers": [1, 1], "classes": [0], "profile": {}}
    column = {"name": "n", "kind": "number", "width": 1, "fill": [0.0]}
    old["encoding"] = {"id_column": "id", "columns": [column]}
    digest = hashlib.blake2b(b"52.0", digest_size=8).digest()
    tensors = {
        "context.keys": np.array([2**62 + int.from_bytes(digest, "little") % 2**62, 52]),
        "context.vectors": np.float32([[3], [4]]),
        "weight.0": np.float32([[0], [1]]),
        "bias.0": np.float32([0]),
    }
    student = Student(rebuilt(*migrated("student", 1, old, tensors)))
    for neighbors in ([["52.0"], [52]], [("52.0",), (52.0,)]):
        assert student.logits([{"n": 0}] * 2, neighbors).tolist() == [[3], [4]]
    (tmp_path / "nodes.csv").write_text("id,n\na,0\nb,0\n")
    (tmp_path / "edges.csv").write_text("source,target\na,52.0\nb,52\n")
    (chunk,) = Reader(student.network, tmp_path)
    assert student.logits_with(chunk.x, chunk.neighbors).tolist() == [[3], [4]]
