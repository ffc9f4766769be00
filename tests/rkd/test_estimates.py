import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from made_runs import calibrated, two_logits
from rkd.report.figures import measure
from rkd.student.head import Classes

KINDS = ["two", "many", "multilabel", "regression"]


def values(head, logits, y):
    return {name: one.value for name, one in measure(head, logits, y).measures.items()}


@given(st.integers(0, 10_000), st.sampled_from(KINDS), st.booleans())
def test_measures_are_scikit_learns(seed, kind, tied):
    head, logits, y = calibrated(kind, 80, seed, offset=-1)
    logits = logits.round() if tied else logits
    answers = head.decide(head.transform(logits))
    if kind == "regression":
        expected = {
            "r2": metrics.r2_score(y, answers),
            "rmse": metrics.root_mean_squared_error(y, answers),
            "mae": metrics.mean_absolute_error(y, answers),
        }
    else:
        expected = {"macro_f1": metrics.f1_score(y, answers, average="macro")}
    if kind == "multilabel":
        expected["average_precision"] = metrics.average_precision_score(y.ravel(), logits.ravel())
        expected["f1"] = metrics.f1_score(y, answers, average="micro")
    if kind == "two":
        head = Classes(head.names, positive=1)
        expected["roc_auc"] = metrics.roc_auc_score(y, logits[:, 1])
        expected["average_precision"] = metrics.average_precision_score(y, logits[:, 1])
        expected["precision"] = metrics.precision_score(y, answers)
        expected["recall"] = metrics.recall_score(y, answers)
    found = values(head, logits, y)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_hold_the_truth_95_times_in_100_alone_and_paired(kind):
    head, logits, y = calibrated(kind, 200 * 400)
    logits *= 1.5  # a calibration error that is not zero
    rival = np.float32(logits + np.random.default_rng(1).normal(size=logits.shape))
    truth, theirs = values(head, logits, y), values(head, rival, y)
    held = {}
    for nodes in np.split(np.arange(len(y)), 200):
        own = measure(head, logits[nodes], y[nodes])
        for name, (low, high) in own.to_json()["intervals"].items():
            held.setdefault(name, []).append(low <= truth[name] <= high)
        for name, paired in own.against(measure(head, rival[nodes], y[nodes])).items():
            low, high = paired["interval"]
            held.setdefault(f"{name} paired", []).append(low <= truth[name] - theirs[name] <= high)
    for name, outcomes in held.items():
        # A binned calibration error leans upward, by up to `calibration_noise`.
        assert (0.8 if "calibration" in name else 0.9) <= np.mean(outcomes) < 1, name


def test_a_perfect_score_on_13_positives_keeps_a_wide_interval():
    y = (np.arange(3000) < 13).astype(int)
    figures = measure(Classes([0, 1]), two_logits(8.0 * y - 4), y).to_json()
    assert figures["roc_auc"] == figures["recall"] == 1
    assert figures["intervals"]["roc_auc"] == pytest.approx([0.772, 1], abs=1e-3)
    assert figures["intervals"]["recall"] == pytest.approx([0.772, 1], abs=1e-3)


def test_a_smaller_error_is_the_better_one():
    head, logits, y = calibrated("regression")
    compared = measure(head, logits, y).against(measure(head, logits + 1, y))
    assert compared["rmse"]["difference"] < 0 < compared["r2"]["difference"]
    assert {one["result"] for one in compared.values()} == {"better"}
