from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from made_runs import assessed, calibrated, made, two_logits
from rkd.base.arrays import softmax
from rkd.report.chance import beats_chance
from rkd.report.figures import measure
from rkd.report.verdict import verdict
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Linear, Pool

KINDS = ["two", "many", "multilabel", "regression"]


def report_of(head, logits, y, aim=None, **options):
    return assessed(*made(head, logits, y, **options), aim=aim).report


def said(report):
    return report["verdict"]["tone"], report["verdict"]["headline"]


def blurred(logits, noise=1.0):
    return np.float32(logits + noise * np.random.default_rng(9).normal(size=logits.shape))


@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrated_student_that_beats_its_rivals_ships(kind):
    head, logits, y = calibrated(kind)
    report = report_of(head, logits, y, rivals=dict.fromkeys(("mlp", "trees"), blurred(logits)))
    assert said(report) == ("good", "Ship it: on new nodes it passes every check.")
    assert report["comparisons"]["trees"][report["measure"]]["result"] == "better"


@pytest.mark.parametrize("nodes", [60, 1000])
@pytest.mark.parametrize(
    ("kind", "offset"),
    [("two", 0), ("two", -6), ("many", 0), ("uneven", 0), ("multilabel", -3), ("regression", 0)],
)
def test_pure_noise_passes_for_skill_less_than_once_in_100(kind, offset, nodes):
    passed = 0
    for seed in range(300):
        head, logits, y = calibrated(kind, nodes, seed, offset=offset)
        rng = np.random.default_rng(seed + 1000)
        if kind == "uneven":
            y = rng.choice(4, nodes, p=[0.9, 0.06, 0.03, 0.01])
        if kind == "multilabel":  # it knows which labels are common, and no more
            shares = np.array([0.6, 0.2, 0.05, 0.02])
            logits, y = 0.1 * logits + head.logits_of(shares), rng.random(y.shape) < shares
        logits, y = logits * (0.05 if kind == "regression" else 1), rng.permutation(y) + 0
        passed += beats_chance(head, logits, y, measure(head, logits, y))
    assert passed <= 3


@pytest.mark.parametrize("kind", KINDS)
def test_noise_is_called_so(kind):
    head, logits, y = calibrated(kind)
    report = report_of(head, logits, np.random.default_rng(0).permutation(y))
    assert said(report) == (
        "bad",
        "Do not ship: the student is not clearly better than a constant answer.",
    )


def test_one_huge_label_does_not_hide_a_regressions_skill():
    head, logits, y = calibrated("regression")
    logits[-1], y[-1] = 1000, 1e6
    assert beats_chance(head, logits, y, measure(head, logits, y))


def test_a_student_that_ranks_well_but_flags_nothing_does_not_ship():
    head, logits, y = calibrated("two")
    graph, trained = made(head, logits, y)
    shifted = trained.val_logits + np.float32([0, 12])
    report = assessed(graph, replace(trained, val_logits=shifted)).report
    assert report["student"]["unseen"]["roc_auc"] > 0.8
    assert said(report)[0] == "bad" and "finds none of" in said(report)[1]


def test_a_rare_class_that_is_never_the_likeliest_is_still_flagged():
    head, logits, y = calibrated("two", 20_000, strength=0.8, offset=-4)
    report = report_of(head, logits, y)
    assert softmax(logits)[:, 1].max() < 0.5
    assert report["student"]["unseen"]["recall"] > 0.1


def test_zero_recall_on_two_of_four_classes_does_not_ship():
    y = np.random.default_rng(0).choice(4, 4000, p=[0.45, 0.45, 0.05, 0.05])
    stated = np.float32([[0.9, 1e-6, 0.1, 1e-6], [1e-6, 0.9, 1e-6, 0.1]])[y % 2]
    report = report_of(calibrated("many")[0], np.log(stated), y)
    assert report["student"]["unseen"]["accuracy"] > 0.85
    assert said(report) == ("bad", "Do not ship: the student never finds 'class 2', 'class 3'.")


@pytest.mark.parametrize(("sharpening", "tone"), [(3.0, "bad"), (1.4, "mixed")])
def test_overconfidence_is_named(sharpening, tone):
    head, logits, y = calibrated("many")
    report = report_of(head, logits * sharpening, y)
    assert said(report)[0] == tone and "probabilities are off by" in said(report)[1]


def test_calibration_is_not_blamed_for_the_noise_of_few_labels():
    tones = [said(report_of(*calibrated("many", 200, seed)))[0] for seed in range(10)]
    assert tones.count("good") >= 9


def test_a_student_that_does_worse_with_neighbours_does_not_ship():
    head, logits, y = calibrated("many")
    graph, trained = made(head, logits, y)
    others = np.random.default_rng(0).integers(1000, size=len(y))
    edges = sp.csr_array((np.ones(len(y), bool), (np.arange(len(y)), others)), (len(y),) * 2)
    pool = Pool(NodeStore.of(graph.keys[:1000], logits[:1000]))
    layer = Linear(np.float32(np.r_[np.eye(4), 0.5 * np.eye(4)]), np.zeros(4, np.float32))
    network = Network((trained.network.inputs[0], pool, layer), head)
    report = assessed(replace(graph, adjacency=edges), replace(trained, network=network)).report
    assert said(report)[0] == "bad" and said(report)[1].endswith("worse with neighbours.")
    assert "edges" in [one["name"] for one in report["importance"]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rival", "tone", "words"),
    [("trees", "mixed", "Boosted trees win by"), ("mlp", "bad", "a plain MLP")],
)
def test_a_rival_that_wins_is_named(kind, rival, tone, words):
    head, logits, y = calibrated(kind, 8000)
    report = report_of(head, blurred(logits, 0.5), y, rivals={rival: logits})
    assert said(report)[0] == tone and words in said(report)[1]


def test_a_plain_student_is_told_what_context_would_add():
    head, logits, y = calibrated("two")
    weak = blurred(logits)
    for with_context, words in ((logits, "try --student context"), (weak, "no clear gain")):
        report = report_of(
            head, weak, y, rivals={"trees": weak, "trees_with_context": with_context}
        )
        assert words in " ".join(report["verdict"]["reasons"])


@pytest.mark.parametrize(("test", "judged_on"), [(0.5, "seen"), (0, "val")])
def test_only_unseen_test_nodes_can_earn_ship_it(test, judged_on):
    report = report_of(*calibrated("many"), hidden=0, test=test)
    assert report["judged_on"] == judged_on and report["student"]["unseen"] is None
    assert said(report)[0] == "mixed" and said(report)[1].startswith("Not measured on new nodes")
    assert "unseen" not in str(report["verdict"])


def test_13_positives_are_too_few_to_tell():
    y = (np.arange(4000) % 154 == 0).astype(int)
    margin = np.random.default_rng(0).normal(size=4000) * 2 + 4 * y - 7
    report = report_of(calibrated("two")[0], two_logits(margin), y)
    assert said(report) == ("mixed", "Too few positives to tell: the figures rest on 13.")


def test_an_aim_that_is_out_of_reach_is_named():
    report = report_of(*calibrated("two", strength=0.7), aim="precision=0.95")
    assert "misses its aim of precision=0.95" in str(report["verdict"])


@pytest.mark.parametrize(
    ("aim", "shift"),
    [
        ("share=0.02", -0.4),
        ("share=0.02", 0.4),
        ("recall=0.8", 1),
        ("precision=0.7", -1),
        ("f1", 2),
    ],
)
def test_every_aim_is_checked(aim, shift):
    graph, trained = made(*calibrated("two", 20_000))
    assert said(assessed(graph, trained, aim=aim).report)[0] == "good"
    shifted = replace(trained, val_logits=trained.val_logits + np.float32([0, shift]))
    tone, headline = said(assessed(graph, shifted, aim=aim).report)
    assert tone == "mixed" and f"misses its aim of {aim}" in headline


@pytest.mark.parametrize("kind", ["two", "many", "regression"])
@pytest.mark.parametrize("width", [3, 400])
def test_a_feature_that_gives_the_label_away_is_named(kind, width):
    head, logits, y = calibrated(kind)
    more = np.random.default_rng(0).normal(size=(len(y), width))
    more[:, 1] = y + 0.1 * y.std() * more[:, 1]
    report = report_of(head, logits, y, more=more)
    name = f"feature {logits.shape[1] + 1}"
    assert [leak["column"] for leak in report["leaks"]] == [name]
    assert said(report)[0] == "mixed" and name in said(report)[1]


def test_a_leak_is_found_in_a_heavy_tail_in_one_label_and_despite_stray_rows():
    rng = np.random.default_rng(0)
    head, logits, y = calibrated("regression")
    heavy = np.exp(y / 600)
    assert report_of(head, logits, heavy, more=heavy / 2)["leaks"][0]["column"] == "feature 1"
    head, logits, y = calibrated("multilabel")
    assert report_of(head, logits, y, more=y[:, 2])["leaks"][0]["column"] == "feature 4"
    head, logits, y = calibrated("two", 10_000, offset=-6)
    strays = y | (rng.random(len(y)) < 0.015)
    (leak,) = report_of(head, logits, y, more=strays)["leaks"]
    assert leak["column"] == "feature 2" and leak["explains"] < 0.7


def test_a_strict_aim_on_even_classes_is_not_taken_for_noise():
    report = report_of(*calibrated("two", offset=-0.4), aim="share=0.03")
    assert report["student"]["unseen"]["accuracy"] < 0.62 and said(report)[0] != "bad"


def test_the_verdict_can_be_read_again_from_the_report():
    report = report_of(*calibrated("two"))
    assert verdict(report) == report["verdict"]
