import datetime
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from networks import HEADS, IDS, NUMBER_IDS, any_pool, table_network
from rkd.base.errors import RkdError
from rkd.export.onnx_export import checked_onnx
from rkd.export.onnx_graph import build_graph
from rkd.export.onnx_runtime import OnnxRunner
from rkd.export.samples import synthetic_sample
from rkd.export.write import export
from rkd.runtime.schema import schema_of
from rkd.runtime.student import Student
from rkd.student.encoding import DAY, WEEK, YEAR, Column, Encoding
from rkd.student.head import Labels
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network
from rkd.student.operations import Features, Linear
from rkd.student.spelling import GAPS

AMOUNT = Column("amount", "number", 2, [3.0], origin=1.7e9)
WHEN = Column("when", "time", 8, [0.5] * 7, origin=1.7e9, span=400.0, periods=[DAY, WEEK, YEAR])
CITY = Column("city", "category", 3, values=["", "Oslo", "São Paulo"])
VECTOR = Column("vector", "vector", 2, [1.0, 2.0])
WORDS = [
    *("a", "A", "ab", "Ab", "aB", "a.b", "a|b", "(", "\\", "é", "É", "e\u0301", "ß", "k", "\u212a"),
    *("0", "-0", "7", "007", "7.0", "7.", "7.50", "7.5", "-7", "70", "1e3", "true", "TRUE", "a\nb"),
    *("NAN", "na", "Null", "none", "2024-01-01", "2024-01-01 00:00:00", "2024-01-01T00:00:00Z"),
    *("2024-01-01 10:00:00", "2024-01-01T10:00:00.000+00:00", *sorted(GAPS)),
]


def runner_of(network):
    schema = schema_of(network, "columns")
    model = build_graph(network, schema)
    onnx.checker.check_model(model, full_check=True)
    return OnnxRunner(model.SerializeToString(), schema)


def features_of(column, cells):
    """Through a network whose logits are its features."""
    identity = Linear(np.eye(column.width, dtype="f4"), np.zeros(column.width, "f4"))
    head = Labels(list(range(column.width)))
    runner = runner_of(Network((Features(column.width), identity), head, Encoding("id", [column])))
    tensor = np.array(cells, runner.schema.inputs[0].dtype).reshape(len(cells), -1)
    return runner.run({column.name: tensor})["logits"]


def assert_encodes(column, cells):
    expected = Encoding("id", [column]).encode([{column.name: cell} for cell in cells])[0]
    np.testing.assert_allclose(features_of(column, cells), expected, rtol=1e-6, atol=1e-6)


def network_reading(columns, head="classes", pool=None, **options):
    encoding = Encoding("id", columns, **options)
    binned = range(encoding.width)
    return table_network(encoding.width, HEADS[head], (16,), binned, pool, encoding, centred=None)


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12, unique=True))
def test_every_spelling_of_a_category_is_read_as_python_reads_it(values):
    spellings = [f(word) for word in WORDS for f in (str, str.upper, str.lower, "0{}0".format)]
    cells = [pad.format(text) for text in spellings for pad in ("{}", " {}\t\u00a0")]
    assert_encodes(Column("c", "category", len(values), values=values), cells)


def test_only_ascii_letters_are_folded():
    for value, lookalike in [("k", "\u212a"), ("s", "\u017f")]:
        assert_encodes(Column("c", "category", 1, values=[value]), [value.upper(), lookalike])


def test_thousands_of_categories(capfd):
    values = [f"Merchant {n * 7919}" for n in range(3000)]
    assert_encodes(
        Column("c", "category", 3000, values=values), [values[-1].upper(), "x", values[5]]
    )
    assert not capfd.readouterr().err


@st.composite
def iso_times(draw):
    moment = draw(st.datetimes(datetime.datetime(1, 1, 2), datetime.datetime(9999, 12, 30)))
    precision = draw(st.sampled_from(["day", "minutes", "seconds", "microseconds"]))
    if precision == "day":
        return moment.date().isoformat()
    zone = draw(st.sampled_from(["", "Z", "+05:30", "-0800", "-03", "+00:00"]))
    return moment.isoformat(draw(st.sampled_from("T ")), precision) + zone


@given(st.lists(iso_times() | st.sampled_from(["", "NaT", "2024-02-29"]), min_size=1, max_size=8))
def test_dates_match_the_reference(cells):
    assert_encodes(WHEN, [*cells, "2024-03-25T14:30:00+01:00"])


def test_a_cell_that_is_no_date_spoils_only_its_row():
    bad = ["25/03/2024", "2023-02-29", "2024-13-01", "2024-03-25T24:00", "soon"]
    features = features_of(WHEN, ["2024-03-25", *bad])
    assert np.isfinite(features[0]).all() and np.isnan(features[1:]).all()


def test_counts_from_1970_and_placeholders_match_the_reference():
    column = replace(WHEN, unit="ms", placeholders=[[0.0, 0.0], [2.2e11, 1e15]])
    assert_encodes(
        column, ["1711377000123", "1711377000123.0", "0", "9999-12-31", "2024-03-25", ""]
    )
    assert np.isnan(features_of(column, ["1711377000", "1711377000123456"])).all()


def test_rounded_and_held_numbers_match_the_reference():
    assert_encodes(replace(AMOUNT, step=100.0, placeholders=[[-1, -1]]), [1.7e9 + 250, -1, np.nan])
    assert_encodes(replace(AMOUNT, span=9.0), [0.0, 1.7e9 + 2, 2e9, np.nan])


def test_numbers_keep_their_digits_and_gaps_are_filled():
    assert_encodes(AMOUNT, [1.7e9 + 0.25, np.nan, 0.0])
    assert_encodes(VECTOR, [[0.5, np.nan], [np.nan, np.nan], [3.0, 4.0]])


@pytest.mark.parametrize("head", HEADS)
def test_a_table_student_exports_with_the_promised_names(tmp_path, head):
    relations = Relation("in", weight_unit=2.0), Relation("out")
    pool = any_pool(np.random.default_rng(1), relations, NUMBER_IDS)
    network = network_reading([AMOUNT, WHEN, CITY, VECTOR], head, pool)
    Student(network).save(tmp_path / "student")
    assert (
        export(tmp_path / "student", tmp_path / "m.onnx", "onnx", "fp32", "columns").agreement == 1
    )
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [one.name for one in graph.input] == [
        *("amount", "when", "city", "vector"),
        *("neighbor_ids", "neighbor_relations", "neighbor_weights"),
    ]
    assert graph.output[0].name == ("prediction" if head == "regression" else "probabilities")


@pytest.mark.parametrize("digits", [0, 1])
def test_neighbor_ids_are_read_as_python_reads_them(digits):
    pool = any_pool(np.random.default_rng(1), (Relation(),), NUMBER_IDS)
    network = network_reading([VECTOR], pool=pool, id_digits=digits)
    ids = ["3", "3.0", "003", "0", "", "x", "-3", "3.5", "9" * 19, str(2**61 + 5), " 3"]
    x, rows = np.ones((len(ids), 2)), np.arange(len(ids))
    tensors = {"vector": x, "neighbor_ids": np.array(ids, object)[:, None]}
    logits = runner_of(network).run(tensors)["logits"]
    expected = network.activations(x, Neighbors.listed(len(ids), rows, node_keys(ids, digits)))[-1]
    np.testing.assert_allclose(logits[:-1], expected[:-1], atol=1e-5)
    assert np.isnan(logits[-1]).all()


def test_columns_that_onnx_cannot_reproduce_are_refused_by_name():
    rng, note = np.random.default_rng(1), Column("note", "text", 1, values=["a"], weights=[1.0])
    linked = any_pool(rng, (Relation("card", link=True),))
    for network, message in [
        (network_reading([note, Column("card", "link", 0)], pool=linked), "'note'.*'card'.*clear"),
        (network_reading([CITY], pool=any_pool(rng, ids=IDS)), "'id' is refused"),
        (network_reading([replace(CITY, name="logits")]), "'logits' is refused"),
    ]:
        student = Student(network)
        with pytest.raises(RkdError, match=message):
            checked_onnx(student, synthetic_sample(student), "columns", "fp32")
