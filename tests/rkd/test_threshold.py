from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from made_runs import assessed, calibrated, made
from rkd.base.errors import RkdError
from rkd.report.stakes import Stakes, rows_a_day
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


AMOUNTS = st.integers(1, 20).map(float)


@given(st.lists(st.tuples(PROBABILITIES, st.booleans(), AMOUNTS, AMOUNTS), min_size=1, max_size=12))
def test_no_threshold_saves_more_or_finds_more_within_a_false_positive_rate(cases):
    stated, truth, weights, losses = map(np.array, zip(*cases, strict=True))
    stated, stakes = np.float32(stated), Stakes(weights, losses, 6.0)
    rivals = [stated >= threshold for threshold in (*stated, 2)]

    def flagged(aim):
        return stated >= np.float32(Aim.parse(aim).threshold(stated, truth, stakes))

    gains = weights * (truth * losses - 6)
    assert flagged("cost") @ gains == max(rival @ gains for rival in rivals)
    false = weights * ~truth
    allowed = [rival for rival in rivals if rival @ false <= 0.25 * false.sum()]
    assert flagged("fpr=0.25").tolist() == max(allowed, key=sum).tolist()


@pytest.mark.parametrize("days", [1, 2, 3.4, 30])
def test_rows_are_counted_by_whole_days(days):
    hours = np.arange(0, 24 * days, 0.01)
    busy = 3600 * hours[(hours % 24 < 21) & (hours % 24 >= 0.5)]
    assert rows_a_day(busy, None) == pytest.approx(2050, rel=0.01)
    dates = 86_400.0 * np.repeat(np.arange(int(days)), 50)
    assert rows_a_day(dates, np.full(len(dates), 2.0)) == 100
    with pytest.raises(RkdError, match="span only 3 hours"):
        rows_a_day(busy[:301], None)


@pytest.mark.parametrize("aim", [None, "precision=0.7", "fpr=0.02", "share=0.1"])
def test_weights_undo_a_thin_sample_of_one_class(aim):
    head, logits, y = calibrated("two", 60_000)
    kept = (y == 1) | (np.random.default_rng(1).random(len(y)) < 0.2)
    graph, trained = made(head, logits[kept], y[kept])
    sampled = assessed(replace(graph, weights=np.where(graph.y, 1.0, 5.0)), trained, aim=aim)
    whole = assessed(*made(head, logits, y), aim=aim)
    assert sampled.head.positive == 1 and sampled.report["measure"] == "roc_auc"
    assert sampled.head.threshold == pytest.approx(whole.head.threshold, abs=0.07)
    ours, theirs = (one.report["student"]["unseen"] for one in (sampled, whole))
    for name in "accuracy", "average_precision", "f1", "calibration_error":
        assert ours[name] == pytest.approx(theirs[name], abs=0.03)
    assert np.sum(ours["confusion"]) == ours["weight"] == pytest.approx(theirs["nodes"], rel=0.05)
    assert sampled.report["verdict"]["tone"] == "good"


@pytest.mark.parametrize("kind", ["two", "multilabel"])
@pytest.mark.parametrize(
    ("aim", "measure", "level"),
    [
        ("precision=0.8", "precision", 0.8),
        ("recall=0.9", "recall", 0.9),
        ("share=0.05", "flagged", 0.05),
        ("fpr=0.1", "false_positive_rate", 0.1),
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
        ("two", {"aim": "alerts=inf"}, "such as alerts=50"),
        ("two", {"aim": "cost=5"}, "or cost, with --review-cost"),
        ("two", {"aim": "cost", "review_cost": 5}, "needs both"),
        ("two", {"loss_column": "amount"}, "needs both"),
        ("two", {"loss_column": "amount", "review_cost": -1}, "0 or more"),
        ("multilabel", {"aim": "alerts=5"}, "alerts is for two classes"),
        ("regression", {"loss_column": "amount"}, "is for two classes"),
        ("many", {"aim": "f1"}, "this is 4 classes"),
        ("regression", {"aim": "f1"}, "this is a regression task"),
        ("multilabel", {"positive": "tag 1"}, "--positive is for two classes"),
    ],
)
def test_an_aim_that_does_not_fit_is_refused(kind, settings, words):
    with pytest.raises(RkdError, match=words):
        check_aim(calibrated(kind, 10)[0], Settings(**settings))
