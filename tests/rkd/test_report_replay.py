"""The report of a student with a memory, on synthetic payments."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rkd.base.arrays import sigmoid
from rkd.data.options import DataOptions
from rkd.distill import distill
from rkd.report import latency
from rkd.report.new_rows import score_students
from rkd.report.page import render_page
from rkd.report.verdict import verdict
from rkd.student import saved_network
from rkd.student.explain import baseline_sums, sources_of
from rkd.student.memory_words import duration, reading_names

START, DAYS, PER_DAY = pd.Timestamp("2024-01-01"), 300, 30
SETTINGS = {"link": ["card"], "time_column": "time", "effort": 0.2, "progress": False}


def payments(days=DAYS, cards=20):
    """A card's risk wanders over about a month, so old labels say less than new ones."""
    rng, risk, parts = np.random.default_rng(0), np.zeros(cards), []
    for day in range(days):
        risk = 0.97 * risk + 0.6 * rng.normal(size=cards)
        card, amount = rng.integers(cards, size=PER_DAY), rng.normal(size=PER_DAY).round(3)
        seconds = day * 86_400 + np.sort(rng.integers(86_400, size=PER_DAY))
        columns = {
            "time": START + pd.to_timedelta(seconds, "s"),
            "card": np.char.add("card-", card.astype(str)),
            "amount": amount,
            "label": np.int64(rng.random(PER_DAY) < sigmoid(risk[card] + amount - 1.5)),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def with_split(table):
    day = (table.time - START).dt.days / (table.time.max() - START).days
    return table.assign(split=np.select([day < 0.5, day < 0.7], ["train", "val"], "test"))


@pytest.fixture(scope="module")
def prompt():
    return distill(with_split(payments()), label_time="0s", **SETTINGS)


def test_the_report_gives_what_production_gets_with_labels_that_take_30_days(prompt):
    table = with_split(payments())
    report = distill(table, label_time="30d", **SETTINGS).report
    claimed = report["student"]["unseen"]["roc_auc"]

    # Production starts on the first test day, with the labels that are known by then.
    table = table.assign(known=table.time + pd.Timedelta(days=30))
    later, table = table[table.split == "test"], table.drop(columns="split")
    now, answers = later.time.min(), []
    past = table[table.time < now]
    past = past.assign(label=past.label.where(past.known < now).astype("Int64"))
    student = distill(past.drop(columns="known"), label_time="30d", **SETTINGS)
    for _, rows in later.groupby(later.time.dt.floor("D")):
        answers.append(student.predict_proba(rows, observe=True)[:, 1])
        due = table[(now <= table.known) & (table.known <= rows.time.max())]
        student.observe_labels(due, due.label, at=due.known)
        now = rows.time.max() + pd.Timedelta(seconds=1)
    assert claimed == pytest.approx(roc_auc_score(later.label, np.concatenate(answers)), abs=0.035)
    assert claimed < prompt.report["student"]["unseen"]["roc_auc"] - 0.08
    assert report["memory"]["waiting_labels"] == (table.known > table.time.max()).sum()


def test_a_memory_that_is_never_fed_is_shown_and_warned_of(prompt):
    report = prompt.report
    fed = {name: scores["roc_auc"] for name, scores in report["replay"]["fed"].items()}
    assert fed["live"] == report["student"]["unseen"]["roc_auc"] > fed["never"] + 0.08
    assert fed["live"] > fed["nightly"] > fed["never"]
    assert report["verdict"]["concerns"][-1].startswith("Keep its memory fed")
    assert "assumes" not in report["verdict"]["headline"] and report["replay"]["delays"] is None
    no_lead = report["replay"] | {"lead_of_live": {"never": {}}}
    assert "Keep its" not in str(verdict(report | {"replay": no_lead})["concerns"])


def test_the_trees_on_windows_are_a_strong_rival(prompt):
    scores = {name: prompt.report[name]["unseen"]["roc_auc"] for name in ("trees", "mlp")}
    assert scores["trees"] > scores["mlp"] + 0.15


def test_the_report_has_dates_weeks_and_what_is_remembered(prompt):
    report, table = prompt.report, with_split(payments())
    test = table[table.split == "test"]
    assert report["data"]["dates"]["test"] == [str(test.time.min()), str(test.time.max())]
    weeks = test.groupby((test.time - test.time.min().floor("D")).dt.days // 7)
    periods = report["timeline"]["periods"]
    assert [one["student"]["nodes"] for one in periods] == weeks.size().tolist()
    assert [one["start"] for one in periods] == [str(day.date()) for day in weeks.time.min()]
    assert (report["memory"]["values"], report["memory"]["subjects"][0]["name"]) == (20, "card")
    page = render_page(report)
    assert all(text in page for text in ("Week by week", "Never fed", report["data"]["sha256"]))


def test_shuffled_test_labels_change_nothing_that_is_learned(prompt):
    table = with_split(payments())
    test = table.split == "test"
    table.loc[test, "label"] = np.random.default_rng(0).permutation(table.label[test])
    other = distill(table, label_time="0s", **SETTINGS)
    np.testing.assert_equal(*(saved_network.described(one.network) for one in (prompt, other)))
    assert (prompt.profile, prompt.head.threshold) == (other.profile, other.head.threshold)
    assert other.report["student"]["unseen"]["roc_auc"] < 0.55
    assert other.report["data"]["sha256"] != prompt.report["data"]["sha256"]


def test_latency_is_of_real_values_just_after_the_clock(monkeypatch):
    table, timed = payments(20), []

    def time_calls(call, inputs, seconds):
        timed.append((call, inputs))
        return np.ones(3)

    monkeypatch.setattr(latency, "time_calls", time_calls)
    student = distill(table, label_time="1d", **SETTINGS | {"effort": 0.03})
    call, inputs = timed[0]
    assert call.__self__.memory.counts["values"] == student.memory.counts["values"] >= 20
    assert student.report["memory"]["clock"] == student.memory.written(student.memory.clock)
    assert student.report["memory"]["clock"] == str(table.time.max())
    assert {row["card"] for row, _ in inputs} == set(table.card)
    ahead = [(pd.Timestamp(row["time"]) - table.time.max()).total_seconds() for row, _ in inputs]
    assert 0 < min(ahead) <= max(ahead) < 3600


def next_rows(days):
    return payments(DAYS + days)[DAYS * PER_DAY :]


def scored(students, table, folder):
    table.to_parquet(folder / "new.parquet")
    return score_students(students, folder / "new.parquet", None, None, DataOptions())


def test_a_well_fed_memory_has_not_drifted_but_busier_cards_have(prompt, tmp_path):
    student, later = pickle.loads(pickle.dumps(prompt)), next_rows(430)
    past, new = later[: 400 * PER_DAY], later[400 * PER_DAY :]
    student.observe(past)
    student.observe_labels(past, past.label, at=past.time)
    for rows, drifted in (
        (new, False),
        (new.drop(columns="label"), False),
        (new.assign(card="card-1"), True),
    ):
        changes = scored([student], rows, tmp_path)["drift"]["memory"]
        assert changes and any(one["drifted"] for one in changes.values()) == drifted


def test_rows_in_any_order_are_paired_and_resampled_by_period(prompt, tmp_path):
    plain = distill(payments(20).drop(columns=["card", "time"]), effort=0.03, progress=False)
    rows = next_rows(30)
    results = [
        scored([plain, prompt], one, tmp_path)
        for one in (rows, rows.sample(frac=1, random_state=0))
    ]
    first, second = (one["comparison"]["accuracy"]["interval"] for one in results)
    assert first == pytest.approx(second)


def test_without_a_label_time_the_headline_names_the_delay_and_others_are_shown():
    report = distill(payments(200), **SETTINGS).report
    assert "assumes that a label is known 30 days after its row" in report["verdict"]["headline"]
    scores = {one["delay"]["text"]: one["roc_auc"] for one in report["replay"]["delays"]}
    assert list(scores) == ["0 seconds", "1 day", "7 days", "30 days", "90 days"]
    assert scores["0 seconds"] > scores["30 days"] == report["student"]["unseen"]["roc_auc"]
    assert "Labels known after" in render_page(report)


def test_times_that_are_counts_are_reported_as_numbers():
    table = payments(30).assign(time=np.arange(30 * PER_DAY) // 3)
    report = distill(table, time_unit="count", **SETTINGS | {"effort": 0.03}).report
    assert report["data"]["dates"]["test"] == ["240", "299"]
    assert report["replay"]["night"]["text"] == "5.9"
    assert "Fed every 5.9" in render_page(report)


def test_explain_says_what_of_a_links_past_mattered(prompt):
    rows = next_rows(1)
    parts = pd.DataFrame(prompt.explain(rows))
    assert {"time", "amount"} < set(parts) and not {"card", "memory"} & set(parts)
    assert any(name.startswith("card: number of events in the last") for name in parts)
    assert len(parts.columns) < 25
    odds = np.diff(prompt.logits(rows))[:, 0]
    start = baseline_sums(prompt.network, sources_of(prompt.network, prompt.profile["baseline"])[1])
    np.testing.assert_allclose(parts.sum(axis=1), odds - np.diff(start[-1]), atol=1e-3)
    leading = [one["name"] for one in prompt.report["importance"][:3]]
    assert any(name.startswith("card: ") and "label" in name for name in leading)


def test_a_reading_of_a_new_kind_still_has_a_name(prompt):
    recall = prompt.network.recall
    memory = replace(recall.memory)
    vars(memory)["readings"] = [one._replace(what="other") for one in memory.readings]
    operations = [
        replace(recall, memory=memory) if one is recall else one
        for one in prompt.network.operations
    ]
    assert "card: the rest of its past" in reading_names(
        replace(prompt.network, operations=tuple(operations))
    )


@pytest.mark.parametrize(
    ("length", "exact", "rough"),
    [
        (0, "0 seconds", "0 seconds"),
        (5400, "1.5 hours", "2 hours"),
        (30 * 86_400, "30 days", "4 weeks"),
        (45 * 60, "45 minutes", "45 minutes"),
        (20 * 86_400, "20 days", "3 weeks"),
    ],
)
def test_durations_are_written_plainly(length, exact, rough):
    assert (duration(length, True), duration(length, True, rough=True)) == (exact, rough)
