import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import rkd
from builders import write_rows
from made_runs import assessed, calibrated, made, shop_rows, shop_run
from rkd.report.drift import Drift
from rkd.runtime.student import Student
from rkd.student.head import Classes


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, age_weight in (("good", 0), ("alike", 0.001), ("poor", 0.1)):
        shop_run(folder / name, age_weight=age_weight)
    return folder


@pytest.fixture
def score(cli, tmp_path):
    def run(folder, rows, *flags):
        table, out = write_rows(tmp_path / "new.csv", rows), tmp_path / "score.json"
        printed = cli("score", folder, table, "--json", out, *flags)
        return json.loads(out.read_text()), printed

    return run


def drifted(result):
    kinds = ("columns", "neighbors", "scores")
    return {name for kind in kinds for name, one in result[kind].items() if one["drifted"]}


def test_scores_are_those_of_the_students_own_answers(runs, score):
    header, *rows = shop_rows(1000, seed=1)
    for row in rows[900:]:
        row[1] = ""
    result, printed = score(runs / "good", [header, *rows])
    cells = [dict(zip(header, map(str, row), strict=True)) for row in rows[:900]]
    truth = [row["label"] == "fraud" for row in cells]
    flagged = rkd.load(runs / "good").predict(cells) == "fraud"
    assert (result["rows"], result["labelled"], result["positive"]) == (1000, 900, "fraud")
    assert result["student"]["f1"] == pytest.approx(f1_score(truth, flagged))
    spend = [row[2] for row in rows[:900]]
    assert result["student"]["roc_auc"] == pytest.approx(roc_auc_score(truth, spend), abs=1e-4)
    assert not drifted(result["drift"]) and "No drift in columns." in printed


@pytest.mark.parametrize(
    ("run", "against", "better", "words"),
    [
        ("good", "poor", "student", "good is better than"),
        ("poor", "good", "against", "good is better than"),
        ("good", "alike", None, "Cannot tell which is better on 1,000 rows"),
        ("good", "good", None, "Cannot tell"),
    ],
)
def test_against_names_the_better_student_or_cannot_tell(runs, score, run, against, better, words):
    result, printed = score(runs / run, shop_rows(1000, seed=1), "--against", runs / against)
    assert result["better"] == better and words in printed.splitlines()[-1]
    gap = result["student"]["roc_auc"] - result["against"]["roc_auc"]
    assert result["comparison"]["roc_auc"]["difference"] == pytest.approx(gap)


@pytest.mark.parametrize(
    ("change", "expected", "unseen", "found"),
    [
        ({"spend": 1.0}, {"spend", "probabilities"}, 0, 1),
        ({"cities": ("Oslo", "Lima", "Pune", "Kyiv")}, {"city"}, 0.25, 1),
        ({"cards": 600}, {"card"}, 0, 0.5),
    ],
)
def test_drift_is_found_where_it_was_planted_without_labels(
    runs, score, change, expected, unseen, found
):
    rows = [[row[0], *row[2:]] for row in shop_rows(2000, seed=1, **change)]
    result, printed = score(runs / "good", rows)
    drift = result["drift"]
    assert result["student"] is None and drifted(drift) == expected
    assert all(repr(name) in printed for name in expected)
    assert drift["unseen_categories"] == {"city": pytest.approx(unseen, abs=0.03)}
    assert drift["neighbors_found"] == {"card": pytest.approx(found, abs=0.03)}


@pytest.mark.parametrize("kind", ["many", "multilabel", "regression"])
@pytest.mark.parametrize("rows", [1, 20, 500])
def test_chance_is_not_called_drift_in_few_rows_or_many(kind, rows):
    student = assessed(*made(*calibrated(kind)))
    for seed in range(1, 21):
        drift, x = Drift(student.network, student.profile["drift"]), calibrated(kind, rows, seed)[1]
        drift.add(x, None, x)
        assert not drifted(drift.result())


def test_held_out_scores_of_a_bolder_model_are_not_drift():
    graph, trained = made(*calibrated("two"))
    student = assessed(graph, replace(trained, val_logits=3 * trained.val_logits))
    drift, x = Drift(student.network, student.profile["drift"]), graph.x[graph.test]
    drift.add(x, None, x)
    assert not drifted(drift.result())


def test_the_profile_holds_no_rows_value_and_no_linked_value(runs):
    profile = rkd.load(runs / "good").profile
    (spend,) = profile["drift"]["columns"]["spend"]
    values = np.float32([row[2] for row in shop_rows(3000)[1:]])
    assert len(spend["edges"]) == 9 and np.isin(spend["edges"], values).sum() == 0
    assert "card-" not in json.dumps(profile)


def test_a_class_that_training_lacked_counts_as_a_miss(tmp_path, score):
    head, logits, y = calibrated("many", 400)
    assessed(*made(head, logits, y)).save(tmp_path / "run")
    labels = np.array(head.names, object)[logits.argmax(axis=1)]
    labels[:100] = "new"
    rows = [["label", *"abcd"], *([name, *row] for name, row in zip(labels, logits, strict=True))]
    assert score(tmp_path / "run", rows)[0]["student"]["accuracy"] == 0.75


def test_rows_that_the_store_holds_are_pointed_out(table_run, cli):
    folder, run = table_run
    assert re.search(r"\d+ of the labelled rows may be ones", cli("score", run, folder))
    assert "No --edges given" in cli("score", run, folder / "nodes.csv")


def test_a_format_1_student_is_scored_without_drift(tmp_path, cli):
    run = Path(__file__).parent / "format-1/plain"
    np.save(tmp_path / "x.npy", np.ones((5, rkd.load(run).num_features), np.float32))
    assert "keeps no statistics" in cli("score", run, tmp_path / "x.npy")


def test_what_cannot_be_scored_is_refused_and_nothing_is_lost(runs, score, cli, tmp_path):
    rows = shop_rows(50)
    with pytest.raises(SystemExit, match="no label in a column 'truth'"):
        score(runs / "good", rows, "--label-column", "truth")
    network = rkd.load(runs / "good").network
    Student(replace(network, head=Classes(["a", "b"]))).save(tmp_path / "other")
    with pytest.raises(SystemExit, match="different questions"):
        score(runs / "good", rows, "--against", tmp_path / "other")
    with pytest.raises(SystemExit, match="no rows"):
        score(runs / "good", rows[:1])
    rows[1][1] = "unsure"
    with pytest.raises(SystemExit, match="neither of"):
        score(runs / "good", rows)
    for kept in (tmp_path / "new.csv", runs / "good/student/student.json"):
        before = kept.read_bytes()
        with pytest.raises(SystemExit, match="would overwrite"):
            cli("score", runs / "good", tmp_path / "new.csv", "--json", kept)
        assert kept.read_bytes() == before
