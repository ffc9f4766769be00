import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from made_runs import calibrated, two_logits
from rkd.report.figures import measure, per_class
from rkd.report.periods import Periods
from rkd.report.stakes import Stakes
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


def days_of_weather(seed, days=40, per_day=100):
    """Synthetic: each day has its own rate, and each model its own skill on it. Both carry over."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(days), per_day)
    shocks = rng.normal(size=(3, days + 1))
    rate, *blurs = (shocks[:, 1:] + 0.5 * shocks[:, :-1])[:, day]
    signal = rng.normal(size=len(day))
    y = np.int64(2 * signal + rate + rng.logistic(size=len(day)) > 1)
    models = [two_logits(2 * signal - 1 + np.exp(b / 2) * rng.normal(size=len(y))) for b in blurs]
    return 86_400 * (day + rng.random(len(day))), y, models


def test_intervals_of_whole_periods_hold_the_truth_where_those_of_rows_do_not():
    head, names = Classes(["ok", "late"], positive=1), ("roc_auc", "accuracy", "precision")
    _, y, (logits, _) = days_of_weather(0, 20_000, 10)
    truth, held = values(head, logits, y), {"rows": [], "periods": []}
    for seed in range(1, 301):
        times, y, models = days_of_weather(seed)
        own, rival = (measure(head, logits, y) for logits in models)
        for kind, periods in ("rows", None), ("periods", Periods.of(times, dated=True)):
            alone, paired = own.by(periods).to_json(), own.by(periods).against(rival)
            cases = [(alone["intervals"][name], truth[name]) for name in names]
            cases.append((paired["roc_auc"]["interval"], 0))  # the two are equally good
            late = per_class(head, models[0], y, periods)[1]["intervals"]["precision"]
            assert late == pytest.approx(alone["intervals"]["precision"])
            held[kind].append([low <= true <= high for (low, high), true in cases])
    assert np.mean(held["rows"], axis=0).max() < 0.8
    assert np.mean(held["periods"], axis=0) == pytest.approx([0.945] * 4, abs=0.04)


@given(st.lists(st.integers(0, 40 * 86_400), min_size=1, max_size=80), st.booleans())
def test_periods_are_in_order_and_part_no_instant(seconds, dated):
    times = np.sort(np.array(seconds * 2, float))
    if periods := Periods.of(times, dated):
        assert np.unique(periods.numbers).tolist() == list(range(periods.count))
        steps = np.diff(periods.numbers)
        assert (steps >= 0).all() and not steps[np.diff(times) == 0].any()
    assert periods or len(set(seconds)) < 4 or np.unique(times, return_counts=True)[1].max() > 2


@given(st.integers(0, 10_000), st.sampled_from(KINDS), st.sampled_from([1e-6, 1, 1e9]))
def test_a_weight_of_three_counts_as_three_rows_in_any_unit(seed, kind, unit):
    head, logits, y = calibrated(kind, 80, seed, offset=-1)
    head = head.with_positive(1) if head.binary else head
    counts = np.random.default_rng(seed).integers(1, 5, len(y))
    repeated, stakes = np.repeat(np.arange(len(y)), counts), Stakes(unit * 1.0 * counts)
    weighed = measure(head, logits, y, stakes)
    found = {name: one.value for name, one in weighed.measures.items()}
    assert found == pytest.approx(values(head, logits[repeated], y[repeated]), abs=1e-6)
    in_ones = measure(head, logits, y, Stakes(1.0 * counts)).brief()["intervals"]
    for name, interval in weighed.brief()["intervals"].items():
        assert interval == pytest.approx(in_ones[name], abs=1e-6)
    classes = (
        per_class(head, logits, y, None, stakes),
        per_class(head, logits[repeated], y[repeated]),
    )
    for own, theirs in zip(*classes, strict=True):
        for name in own["intervals"]:
            assert own[name] == pytest.approx(theirs[name])


@pytest.mark.parametrize("kind", KINDS)
def test_weighted_intervals_and_those_of_money_hold_the_truth_95_times_in_100(kind):
    head, logits, y = calibrated(kind, 200 * 600)
    head, rng = head.with_positive(1) if head.binary else head, np.random.default_rng(1)
    weights = rng.lognormal(0, 0.8, len(y)) * (1 + 4 * (y == 0) if head.exclusive else 1)
    stakes = Stakes(weights, rng.lognormal(3, 0.5, len(y)) if head.binary else None, 2.0)
    truth = {name: one.value for name, one in measure(head, logits, y, stakes).measures.items()}
    assert ("saved" in truth) == head.binary
    truth["saved"], held = truth.get("saved", 0) / 200, {}
    for nodes in np.split(np.arange(len(y)), 200):
        intervals = measure(head, logits[nodes], y[nodes], stakes.of(nodes)).brief()["intervals"]
        intervals.pop("calibration_error", None)  # which leans upward
        for name, (low, high) in intervals.items():
            held.setdefault(name, []).append(low <= truth[name] <= high)
    for name, outcomes in held.items():
        assert 0.88 <= np.mean(outcomes) <= 0.995, name
