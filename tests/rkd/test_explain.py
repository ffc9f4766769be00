import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neural_network import MLPRegressor

from made_runs import shop_run
from memories import fed_student, payments
from networks import network_on
from rkd.base.arrays import to_dense
from rkd.base.errors import RkdError
from rkd.runtime.student import Student
from rkd.student.encoding import Column, Encoding
from rkd.student.explain import baseline_of, sources_of
from rkd.student.head import Classes, Labels, Regression
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Bins, Features, Linear, Pool
from rkd.student.scaling import Scaling
from table_students import table_rows, table_student

HEADS = [Classes(["a", "b"], 0), Classes(list("abc")), Labels(list("abc")), Regression(50.0, 7.0)]


def score_of(head, logits):
    """Of the target "a"."""
    if isinstance(head, Regression):
        return head.transform(logits)[:, 0]
    if isinstance(head, Labels):
        return logits[:, 0]
    return logits[:, 0] - (logits[:, 1] if head.width == 2 else logits.mean(axis=1))


def deeplift(network, baseline, x, neighbors):
    """The contributions to the score of "a" in float64, and the baseline's score."""
    names, sources = sources_of(network, baseline)
    start, owners = map(np.concatenate, zip(*sources, strict=True))
    inputs = np.hstack([to_dense(one.block(x, neighbors)) for one in network.inputs])
    rows, base = np.float64(inputs), np.float64(start[None])
    slopes = np.eye(len(start))[None]
    for layer in network.layers:
        rows, base = rows @ layer.weight + layer.bias, base @ layer.weight + layer.bias
        slopes = slopes @ layer.weight
        if layer is not network.layers[-1]:
            before, rows, base = rows - base, np.maximum(rows, 0), np.maximum(base, 0)
            slopes = slopes * ((rows - base) / np.where(before, before, 1))[:, None]
    head, flat = network.head, slopes.reshape(-1, network.head.width)
    slopes = (score_of(head, flat) - score_of(head, 0 * flat)).reshape(slopes.shape[:2])
    return (inputs - start) * slopes @ np.eye(len(names))[owners], score_of(head, base)


@given(
    st.integers(0, 1000),
    st.sampled_from(HEADS),
    st.sampled_from([(), (16,), (70, 8)]),
    st.sampled_from([1, 7, 110]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_contributions_add_up_to_the_score_less_the_baselines(
    seed, head, hidden, rows, sparse, mean, heard
):
    rng = np.random.default_rng(seed)
    x = np.float32(3 * rng.normal(size=(rows, 40)) * (rng.random((rows, 40)) < 0.1))
    x = sp.csr_array(x) if sparse else x
    gain, center = rng.random((2, 40)) * (rng.random((2, 40)) < rng.choice([0.1, 0.8]))
    inputs = (
        Features(40, Scaling(*np.float32([gain, center, 0.5 + rng.random(40)]))),
        Bins(np.int32([3, 0]), np.int32([0, 2, 6]), np.float32([-1, 1, -2, 0, 0.5, 3])),
        Pool(
            NodeStore.of(np.arange(9), rng.random((9, 4))),
            (Relation("in", weight_unit=2.0), Relation("out")),
            maxed=1,
            labels=1,
            counts=True,
        ),
    )
    network = network_on(inputs, head, hidden, seed=seed, halved=seed % 2)
    keys = rng.integers(-1, 12, (rows, 3))
    neighbors = Neighbors.of_padded(keys, rng.integers(2, size=keys.shape), rng.random(keys.shape))
    baseline = baseline_of(network, x, neighbors) if mean else None
    explainer = Student(network, {"baseline": baseline}).explainer
    neighbors = neighbors if heard else None
    parts = explainer.contributions(x, neighbors, 0)
    expected, start = deeplift(network, baseline, x, neighbors)
    np.testing.assert_allclose(parts, expected, atol=2e-4)
    scores = score_of(head, network.activations(x, neighbors)[-1])
    assert parts.sum(axis=1) + start == pytest.approx(scores, abs=2e-4)
    assert explainer.names[-3:] == ["feature 39", "in", "out"]


def test_the_top_reasons_are_those_that_add_most_to_the_likeliest_class():
    student, rows = table_student("classes"), table_rows(30)
    answers, chances, reasons = student.predict_and_explain(rows, top=3)
    assert answers.tolist() == student.predict(rows).tolist() and len(set(answers)) > 1
    np.testing.assert_allclose(chances, student.predict_proba(rows), atol=1e-6)
    for row, answer, top in zip(rows, answers, reasons, strict=True):
        (parts,) = student.explain(row, target=answer)
        assert list(top) == sorted(parts, key=parts.get, reverse=True)[:3]
        assert top == pytest.approx({name: parts[name] for name in top}, abs=1e-4)
    assert student.explain(rows[0], top=99) == student.explain(rows[0])
    assert student.explain([], top=2) == []
    for top in 0, -1, 1.5, "2":
        with pytest.raises(RkdError, match="top must be"):
            student.explain(rows, top=top)
    with pytest.raises(RkdError, match="has no memory"):
        student.predict_and_explain(rows, observe=True)


def test_dicts_and_frames_get_the_same_reasons_and_are_observed_once():
    rows, students = payments(30, 40), [fed_student(), fed_student()]
    quick, slow = (
        student.predict_and_explain(given, observe=True).reasons
        for student, given in zip(students, (rows, pd.DataFrame(rows)), strict=True)
    )
    assert quick == [pytest.approx(parts, abs=1e-5) for parts in slow]
    assert [student.memory.counts["events"] for student in students] == [70, 70]
    with pytest.raises(RkdError, match="too old"):
        students[0].explain(payments(1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_planted_signals_get_the_credit_in_a_trained_network():
    rng = np.random.default_rng(0)
    numbers, city = rng.normal(size=(2000, 3)), rng.integers(3, size=2000)
    x, keys = np.float32(np.c_[numbers, np.eye(3)[city]]), rng.integers(50, size=(2000, 2))
    pool = Pool(NodeStore.of(np.arange(50), rng.normal(size=(50, 1))), (Relation("in"), Relation()))
    neighbors = Neighbors.of_padded(keys, np.arange(2))
    heard = pool.block(x, neighbors)
    planted = {
        "rising": 2 * numbers[:, 0],
        "bent": 2 * np.abs(numbers[:, 1]),
        "city": 3.0 * (city == 1),
        "in": -1.5 * heard[:, 0],
    }
    model = MLPRegressor(hidden_layer_sizes=64, learning_rate_init=0.01, alpha=0.05, random_state=0)
    model.fit(np.c_[x, heard], sum(planted.values()))
    layers = map(Linear, map(np.float32, model.coefs_), map(np.float32, model.intercepts_))
    columns = [Column(name, "number", 1, [0.0]) for name in ("rising", "bent", "noise")]
    columns.append(Column("city", "category", 3, values=list("abc")))
    network = Network((Features(6), pool, *layers), Regression(), Encoding("id", columns))
    student = Student(network, {"baseline": baseline_of(network, x, neighbors)})
    _, rows = student.explainer.explained(x, neighbors, -1, None)
    for name, effect in planted.items():
        assert np.std([row[name] for row in rows] - effect) < 0.2 * effect.std(), name
    for name in ("noise", "edges"):
        assert np.abs([row[name] for row in rows]).mean() < 0.1


def test_the_report_ranks_columns_and_the_student_explains_raw_rows(tmp_path):
    student = shop_run(tmp_path / "run", age_weight=0.01)
    assert [one["name"] for one in student.report["importance"][:2]] == ["spend", "age"]
    row = {"spend": 1.5, "age": 49, "city": "Oslo", "card": "card-7"}
    (parts,) = student.explain(row)
    assert parts == pytest.approx({"spend": 3, "age": 0, "city": 0, "card": 0}, abs=0.15)
    with pytest.raises(RkdError, match="no class or label 'good'"):
        student.explain(row, target="good")


def test_a_column_named_as_a_relation_stays_apart_from_it():
    pool, encoding = (
        Pool(NodeStore.of(np.arange(1), np.ones((1, 1)))),
        [Column("edges", "number", 1, [0.0])],
    )
    layer = Linear(np.float32([[2], [5]]), np.zeros(1, np.float32))
    network = Network((Features(1), pool, layer), Regression(), Encoding("id", encoding))
    rows = Student(network).explain(np.ones((1, 1)), [[0]])
    assert rows == [{"edges": 2, "edges (neighbours)": 5}]
