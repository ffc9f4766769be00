"""`--weight-column`, on synthetic rows whose labels are coin tosses unless they are weighed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rkd.base.errors import RkdError
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.distill import fit
from rkd.distill.comparison import compared
from rkd.distill.pipeline import fit_graph
from rkd.runtime.student import Student
from rkd.teachers.loop import Session
from rkd.training.settings import Settings

WEIGHED = DataOptions(weight_column="worth")
QUICK = {"weight_column": "worth", "effort": 0.2, "device": "cpu"}


def tossed(rows=600, seed=0):
    """Where `a` is positive a yes counts nine times, and elsewhere a no does."""
    rng = np.random.default_rng(seed)
    a, label = rng.normal(size=rows), rng.random(rows) < 0.5
    worth = np.where(label == (a > 0), 900.0, 100.0)
    return pd.DataFrame({"a": a, "b": rng.normal(size=rows), "worth": worth, "label": 1 * label})


def as_arrays(frame):
    nodes = np.arange(len(frame))
    ring = np.argsort(frame.a.to_numpy())
    return {
        "x": frame[["a", "b"]].to_numpy(),
        "y": frame.label.to_numpy(),
        "worth": frame.worth.to_numpy(),
        "edge_index": ring[np.stack([nodes[:-1], nodes[1:]])],
    }


@pytest.mark.parametrize("form", [lambda frame: frame, as_arrays])
def test_weights_keep_their_units_and_are_no_feature(form):
    frame = tossed(100)
    frame.loc[:9, "worth"] = 0
    graph = load_graph(form(frame), WEIGHED, fold=0)
    assert graph.x.shape[1] == 2 and graph.weights.tolist() == frame.worth.tolist()
    assert sorted(np.r_[graph.train, graph.val, graph.test]) == list(range(10, 100))
    assert "10 rows weigh nothing" in " ".join(graph.summary)
    part, kept = graph.without(graph.hidden)
    assert part.weights.tolist() == frame.worth[kept].tolist()


@pytest.mark.parametrize(
    ("cell", "found"),
    [("-2", "the weight -2"), ("", "no weight"), ("NaN", "no weight"), ("inf", "the weight inf")],
)
def test_a_bad_weight_is_refused_by_its_row_unless_that_has_no_label(tmp_path, cell, found):
    frame = tossed(40).astype({"worth": str, "label": str})
    frame.loc[6, "worth"] = cell
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(RkdError, match=f"'worth': row 7 below the header has a label and {found}"):
        load_graph(tmp_path / "rows.csv", WEIGHED)
    frame.loc[6, "label"] = ""
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert np.isfinite(load_graph(tmp_path / "rows.csv", WEIGHED).weights).all()


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (tossed(40).assign(worth=0), WEIGHED, "nothing would count"),
        (tossed(40).assign(worth=np.inf), WEIGHED, "row 1 below the header .* weight inf"),
        (as_arrays(tossed(40).assign(worth=-1)), WEIGHED, "node 0 has a label and the weight -1"),
        (tossed(40), DataOptions(weight_column="value"), "has no column 'value'"),
        (tossed(40), DataOptions(weight_column="label"), "both --label-column and --weight-column"),
        (tossed(40), DataOptions(weight_column="b", link=("b",)), "--weight-column and --link"),
        ("demo", WEIGHED, "--weight-column does not apply"),
    ],
)
def test_weights_that_cannot_be_meant_are_refused(data, options, problem):
    with pytest.raises(RkdError, match=problem):
        load_graph(data, options)


def leaning(logits, a):
    """The mean chance of the answer that weighs more: 0.9 at best, and 0.5 without the weights."""
    clear = np.abs(a) > 0.5
    margins = (logits[:, 1] - logits[:, 0]) * np.sign(a)
    return np.mean(1 / (1 + np.exp(-margins[clear])))


@pytest.mark.parametrize(
    ("form", "told", "teachers"),
    [
        (lambda frame: frame, {}, {"table network", "boosted trees"}),
        (as_arrays, {"teacher": "sgc"}, {"sgc"}),
        (as_arrays, {"teacher": "sampled-sage"}, {"sage on neighbors"}),
    ],
)
def test_every_teacher_the_student_and_the_baselines_follow_the_weights(form, told, teachers):
    frame, settings = tossed(), Settings(**QUICK | told)
    graph, a, session = load_graph(form(frame), settings, fold=0), frame.a.to_numpy(), Session()
    fitted = fit_graph(graph, settings, session)
    trained, first = compared(fitted, graph, settings, session), fitted.taught.teachers.first
    assert {member.teacher.name for member in first.members} == teachers
    batch = first.examples.batch(first.examples.val)
    for member in first.members:  # before any calibration
        assert leaning(member.models[0].logits(batch), a[batch.nodes]) > 0.6
    answers = [one.nodes for one in (trained.teacher, *trained.baselines.values())]
    for logits in (*answers, Student(trained.network).logits_with(graph.x, None)):
        assert 0.75 < leaning(logits[graph.test], a[graph.test]) < 0.97


@pytest.mark.parametrize("told", [{}, {"link": ["card"]}, {"link": ["card"], "time_column": "at"}])
def test_a_regression_gives_the_weighted_mean_and_needs_no_weights_to_predict(told):
    frame = tossed().assign(card=np.arange(600) % 30, at=np.arange(600))
    frame = frame.assign(worth=1 + 3 * frame.label, label=10.0 * frame.label)
    student = fit(frame, task="regression", **QUICK | told)
    later = frame.drop(columns=["worth", "label"]).assign(at=600)
    assert np.mean(student.predict(later)) == pytest.approx(8, abs=0.8)  # unweighted, 5


def test_neither_the_weights_unit_nor_a_test_rows_weight_changes_the_student():
    settings = Settings(**QUICK | {"effort": 0.03})
    graph = load_graph(tossed(200), settings)
    changed = graph.weights * 1024
    changed[graph.test] = changed[graph.test[::-1]] * 7
    one, other = (
        Student(fit_graph(one, settings, Session()).student.network).logits_with(graph.x, None)
        for one in (graph, replace(graph, weights=changed))
    )
    np.testing.assert_array_equal(one, other)
