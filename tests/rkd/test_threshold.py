from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from made_runs import assessed, calibrated, made
from rkd.base.errors import RkdError
from rkd.report.threshold import Aim, check_aim
from rkd.training.settings import Settings

PROBABILITIES = st.sampled_from([0.0, 1e-40, 0.3, 0.5, 1 - 2**-24, 1.0]) | st.floats(0, 1, width=32)


@given(st.lists(st.tuples(PROBABILITIES, st.booleans()), max_size=12))
def test_no_threshold_has_a_better_f1_than_the_chosen_one(cases):
    stated, truth = map(np.array, zip((0.5, True), *cases, strict=True))
    stated = np.float32(stated)

    def f1(threshold):
        flagged = stated >= np.float32(threshold)
        return 2 * (flagged & truth).sum() / (flagged.sum() + truth.sum())

    assert f1(Aim().threshold(stated, truth)) == pytest.approx(max(map(f1, stated)))


@pytest.mark.parametrize("kind", ["two", "multilabel"])
@pytest.mark.parametrize(
    ("aim", "measure", "level"),
    [
        ("precision=0.8", "precision", 0.8),
        ("recall=0.9", "recall", 0.9),
        ("share=0.05", "flagged", 0.05),
    ],
)
def test_an_aim_holds_on_new_nodes(kind, aim, measure, level):
    report = assessed(*made(*calibrated(kind, 30_000)), aim=aim).report
    assert report["student"]["unseen"][measure] == pytest.approx(level, rel=0.08)
    assert report["operating_point"]["aim"] == aim


def test_the_student_answers_as_the_report_says():
    graph, trained = made(*calibrated("two"))
    student = assessed(graph, trained)
    flagged = student.predict(graph.x[graph.test]) == "fraud"
    point, scores = student.report["operating_point"], student.report["student"]["unseen"]
    assert (point["positive"], point["aim"]) == ("fraud", "f1") and point["threshold"] < 0.45
    assert scores["f1"] == pytest.approx(f1_score(graph.y[graph.test], flagged))
    (saved,) = (row for row in point["table"] if row["threshold"] == point["threshold"])
    assert saved["f1"] == scores["f1"]


def test_even_classes_keep_the_likeliest_and_positive_names_the_class():
    run = made(*calibrated("two", offset=-0.2))
    assert assessed(*run).head.threshold == 0.5
    head = assessed(*run, positive="ok", aim="recall=0.95").head
    assert head.positive == 0 and head.threshold < 0.3


def test_a_label_with_few_positives_takes_the_shared_threshold():
    head, logits, y = calibrated("multilabel")
    y[:, 2], y[3:, 3] = 0, 0
    first, second, *rare = assessed(*made(head, logits, y)).head.thresholds
    assert rare[0] == rare[1] and len({first, second, rare[0]}) == 3


@pytest.mark.parametrize("kind", ["two", "multilabel", "regression"])
def test_test_labels_and_hidden_rows_do_not_reach_the_student(kind):
    graph, trained = made(*calibrated(kind), hidden=0.25)
    x, y = graph.x.copy(), graph.y.copy()
    x[graph.hidden] += 3
    y[graph.test] = np.random.default_rng(0).permutation(y[graph.test])
    first, second = (assessed(one, trained) for one in (graph, replace(graph, x=x, y=y)))
    assert (first.head, first.profile) == (second.head, second.profile)
    assert first.report["verdict"]["tone"] != second.report["verdict"]["tone"]


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("two", {"aim": "precision"}, "such as precision=0.9"),
        ("two", {"aim": "precision=90"}, "up to 1"),
        ("two", {"aim": "recall=nan"}, "up to 1"),
        ("two", {"aim": "f1=0.5"}, "It takes f1"),
        ("two", {"positive": "fraude"}, "Did you mean fraud"),
        ("many", {"aim": "f1"}, "this is 4 classes"),
        ("regression", {"aim": "f1"}, "this is a regression task"),
        ("multilabel", {"positive": "tag 1"}, "--positive is for two classes"),
    ],
)
def test_an_aim_that_does_not_fit_is_refused(kind, settings, words):
    with pytest.raises(RkdError, match=words):
        check_aim(calibrated(kind, 10)[0], Settings(**settings))
