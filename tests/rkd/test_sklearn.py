"""The estimators, under scikit-learn's own checks and as its users hold them."""

import os
import pickle
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import rkd
from rkd import RkdError
from rkd.sklearn import StudentClassifier, StudentRegressor

TOKEN = {"effort": 0.001, "method": "mlp", "hidden": 8}
"""For checks of plumbing, which a student passes however little it has learned."""
BRIEF = {"effort": 0.05}
ROWS = 240
_WHOLE_ROWS = "Repeated rows fall into other folds and batches than one weighted row does."
EXPECTED_TO_FAIL = {
    "check_sample_weight_equivalence_on_dense_data": _WHOLE_ROWS,
    "check_sample_weight_equivalence_on_sparse_data": _WHOLE_ROWS,
}


@parametrize_with_checks(
    [StudentClassifier(**TOKEN), StudentRegressor(**TOKEN)],
    expected_failed_checks=lambda estimator: EXPECTED_TO_FAIL,
    xfail_strict=True,
)
def test_scikit_learns_own_checks(estimator, check):
    if check.func.__name__.endswith("_train"):  # these ask for a good score
        estimator = type(estimator)(**BRIEF)
    check(estimator)


@pytest.fixture(scope="module")
def payments():
    """A card or a word gives the label away, and `y` has labels that a file's reader would not."""
    rng = np.random.default_rng(0)
    card, word = rng.integers(12, size=ROWS), rng.choice(["late", "paid"], ROWS)
    X = pd.DataFrame(
        {
            "at": pd.date_range("2025-03-29", periods=ROWS, freq="h", tz="Europe/Oslo"),
            "card": pd.Categorical([f"card-{n}" for n in card]),
            "note": [f"{one} again" for one in word],
            "visits": pd.array(rng.choice([1, 2, None], ROWS), "Int64"),
        }
    )
    return X, pd.Series(np.where((card < 4) | (word == "late"), "NA", " ok"))


def test_a_frame_with_text_links_and_times_is_scored_on_later_rows(payments):
    X, y = payments
    model = StudentClassifier(link="card", text="note", time_column="at", label_time="0s", **BRIEF)
    folds = TimeSeriesSplit(2, test_size=40)
    scores = cross_val_score(model, X.set_index("at"), y, cv=folds, error_score="raise")
    assert scores.min() > 0.9


@pytest.mark.parametrize("time_column", ["at", None], ids=["memory", "store"])
def test_a_pickle_has_the_memory_or_store_and_no_secret(payments, time_column, tmp_path):
    X, y = payments
    model = StudentClassifier(link=["card"], time_column=time_column, effort=0.001, positive="NA")
    model.fit(X[:200], y[:200])
    copy, later = pickle.loads(pickled := pickle.dumps(model)), X[200:]
    np.testing.assert_array_equal(copy.predict_proba(later), model.predict_proba(later))
    assert (copy.predict_proba(later.assign(card="new")) != copy.predict_proba(later)).any()
    key = bytes.fromhex(os.environ["RKD_KEY"])
    for secret in key.hex().encode(), key[:8], key[:8][::-1], b"card-1":
        assert secret not in pickled
    model.student_.save(tmp_path / "student")
    student = rkd.load(tmp_path / "student")
    assert student.classes == [" ok", "NA"] and student.head.positive == 1
    assert student.predict(later).tolist() == model.predict(later).tolist()


@pytest.mark.parametrize("timed", [{}, {"time_column": "at"}], ids=["plain", "timed"])
def test_every_row_is_learned_and_nothing_is_written(payments, timed, tmp_path, monkeypatch):
    """Only the last rows, which a split column sets aside, show what the note "new" means."""
    X, y = payments
    last = np.arange(ROWS) >= ROWS - 30
    X = X.assign(split=np.where(last, "test", "train"), note=X.note.mask(last, "new"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = StudentClassifier(ignore="split", **timed, **BRIEF).fit(X, y.mask(last, " ok"))
    assert model.predict_proba(X[last])[:, 0].mean() > 0.75
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame], ids=["array", "frame"])
def test_weights_move_the_answer(hold):
    X, y = hold(np.random.default_rng(0).normal(size=(ROWS, 2))), np.arange(ROWS) % 2
    model = StudentRegressor(**BRIEF).fit(X, y, sample_weight=1 + 8 * y)
    assert model.predict(X).mean() == pytest.approx(0.9, abs=0.1)


def test_a_class_of_no_weight_keeps_its_column():
    X, y = make_blobs(60, random_state=0)
    model = StudentClassifier(**TOKEN).fit(X, 10 * y, sample_weight=y != 1)
    assert model.classes_.tolist() == [0, 10, 20] and model.student_.classes == [0, 20]
    assert model.predict_proba(X).any(axis=0).tolist() == [True, False, True]
    assert set(model.predict(X)) <= {0, 20}


def test_a_search_over_a_pipeline_of_sparse_rows():
    X, y = make_blobs(60, random_state=0)
    pipeline = make_pipeline(StandardScaler(with_mean=False), StudentClassifier(**TOKEN))
    grid = {"studentclassifier__hidden": np.array([4, 12])}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(sp.csr_array(X), y)
    best = search.best_estimator_[-1]
    assert best.student_.network.widths[1] == best.hidden
    assert clone(best).get_params() == best.get_params()


def test_columns_go_by_name_and_an_index_is_no_feature(payments):
    X, y = payments[0][["note", "visits"]].rename_axis("row"), np.arange(ROWS)
    model = StudentRegressor(**TOKEN).fit(X, y)
    assert [column.name for column in model.student_.encoding.columns] == ["note", "visits"]
    assert (model.n_features_in_, list(model.feature_names_in_)) == (2, ["note", "visits"])
    expected = model.predict(X)
    for rows in X[["visits", "note"]], pl.from_pandas(X).lazy(), X.to_dict("records"):
        np.testing.assert_allclose(model.predict(rows), expected, rtol=1e-5)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_allclose(model.predict(X.to_numpy()), expected, rtol=1e-5)
    lazily = clone(model).fit(pl.from_pandas(X).lazy(), pl.Series(y))
    np.testing.assert_array_equal(lazily.predict(X), expected)


def test_a_column_that_is_left_out_is_named(payments):
    X, y = payments
    with pytest.warns(UserWarning, match=r"leaves out the columns \['code'\]"):
        StudentClassifier(**TOKEN).fit(X.assign(code=[f"k{n}" for n in range(ROWS)]), y)


def test_mistakes_are_named(payments):
    X, y = payments
    ones = np.ones(ROWS)
    for keywords, arguments, message in [
        ({}, (X.assign(Label=y), y), "X has a column 'Label'"),
        ({}, (X, y[1:]), "X has 240 rows, and y has 239"),
        ({}, (X, ones), "only one class"),
        ({"positive": "bad"}, (X, y), "no class 'bad'"),
        ({"weight_column": "visits"}, (X, y, ones), "not both"),
        ({"ignore": [0]}, (ones[:, None], y), "no data frame, so it has no column '0'"),
        ({"link": "crad"}, (X, y), "has no column 'crad'"),
    ]:
        with pytest.raises(RkdError, match=message):
            StudentClassifier(**keywords).fit(*arguments)
