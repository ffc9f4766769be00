from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from builders import small_graph
from distilling import data_of, examples_of, taught_on
from rkd.base.arrays import softmax
from rkd.data.load import load_graph
from rkd.distill.class_shares import class_weights, with_own_class_shares
from rkd.distill.folds import final_folds, first_fold
from rkd.distill.methods import Lessons
from rkd.distill.mixture import Mixture, Prior
from rkd.distill.model import Design
from rkd.distill.objective import Course, Judge
from rkd.distill.observed import Observed
from rkd.distill.pipeline import courses, learn, teach
from rkd.distill.plan import Plan, plan_for
from rkd.distill.ridge import from_features_alone
from rkd.distill.teachers.given import GivenTeacher
from rkd.distill.teachers.gnn import GnnData, GnnTeacher
from rkd.distill.teachers.search import train_teachers
from rkd.distill.thinning import thinned
from rkd.student import measures
from rkd.student.head import Classes, Regression
from rkd.teachers.catalog import Preset
from rkd.teachers.inference import infer
from rkd.teachers.loop import Schedule, Session
from rkd.teachers.projection import Projection
from rkd.teachers.training import train_teacher
from rkd.training.settings import Settings

THREE = Classes([0, 1, 2])


def gnn_data(graph):
    return GnnData.of(Observed.of(graph), examples_of(graph, teacher="gcn", effort=0.01)[0], None)


def test_feature_evidence_is_out_of_fold():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    noise, targets = rng.normal(size=(400, 2000)).astype("f4"), np.eye(2, dtype="f4")[labels]
    assert measures.accuracy(from_features_alone(noise, targets), labels) < 0.58
    assert (
        measures.accuracy(from_features_alone(noise[:, :2] + 4 * targets, targets), labels) > 0.95
    )


def test_class_shares_move_only_when_labels_were_uneven():
    soft = np.float32([[0.9, 0.1]] * 900 + [[0.45, 0.55]] * 100)
    assert with_own_class_shares(soft, np.arange(100) % 2)[-1, 0] > 0.7
    np.testing.assert_allclose(
        with_own_class_shares(soft, np.int64(np.arange(100) > 85)), soft, 1e-5
    )


def test_refinement_mends_a_teacher_that_ignores_the_graph():
    arrays, settings = small_graph(900), Settings()
    y = arrays["y"]
    noisy = np.float32(np.eye(3)[y] + np.random.default_rng(0).normal(size=(900, 3)))
    taught = teach(load_graph(data_of(arrays)), settings, Session(), noisy)
    refined, free = (
        courses(taught, settings, Session())[0].lessons.mixed,
        taught.examples.unlabelled,
    )
    assert measures.accuracy(noisy[free], y[free]) < 0.7
    assert measures.accuracy(refined[free], y[free]) > 0.9


def test_a_labelled_nodes_context_comes_from_teachers_that_never_saw_its_label():
    taught, settings = taught_on(small_graph(), student="context")
    graph, course = taught.observed.graph, courses(taught, settings, Session())[1]
    for node in np.intersect1d(taught.known, graph.adjacency.indices)[:20]:
        (fold,) = (fold for fold in taught.teachers.final.folds if node not in fold.learned)
        known = taught.teachers.final.by_fold[fold].copy()
        known[fold.learned] = np.eye(3)[graph.y[fold.learned]]
        expected = known[graph.adjacency[[node]].indices].mean(axis=0)
        heard = course.examples.batch(np.array([node])).heard
        np.testing.assert_allclose(heard[0, :3], expected, atol=1e-6)
    taught, settings = taught_on(small_graph(), student="context", recipe="paper")
    assert not courses(taught, settings, Session())[1].examples.batch(taught.known).heard.any()


def test_the_saved_context_student_is_the_trained_one_calibrated():
    taught, settings = taught_on(small_graph(), student="context")
    student = learn(taught, settings, Session()).student
    graph, free = taught.observed.graph, taught.examples.unlabelled
    saved = student.network.activations(graph.x[free], graph.neighbors(free))[-1]
    trained = student.saved.logits(free)
    saved, trained = saved - saved.mean(axis=0), trained - trained.mean(axis=0)
    np.testing.assert_allclose(saved / saved.std(), trained / trained.std(), atol=0.03)


def test_calibration_recovers_a_temperature_and_a_class_bias():
    rng = np.random.default_rng(0)
    logits, bias = 2 * rng.normal(size=(20_000, 3)), np.array([1.0, 0.0, -1.0])
    drawn = (logits + bias + rng.gumbel(size=logits.shape)).argmax(1)
    fitted = Mixture.fitted(THREE, 3 * logits[None], THREE.targets(drawn), Prior(bias_spread=0.25))
    assert fitted.weights[0] == pytest.approx(1 / 3, rel=0.05)
    np.testing.assert_allclose(fitted.bias, bias, atol=0.08)


def test_calibration_on_balanced_labels_serves_a_skewed_population():
    rng, head, y = np.random.default_rng(0), Classes([0, 1]), np.arange(4000) % 2
    logits = np.c_[np.zeros(4000), 2 * rng.normal(2 * y - 1)]
    weights = class_weights(np.tile([0.9, 0.1], (1000, 1)), y)[y]
    fitted = Mixture.fitted(head, logits[None], head.targets(y), Prior(bias_spread=0.25), weights)
    assert np.diff(fitted.bias) == pytest.approx(np.log(1 / 9), abs=0.2)


def test_a_mixture_weighs_teachers_by_their_noise_and_drops_a_useless_one():
    rng = np.random.default_rng(0)
    truth, noise = rng.normal(size=(20_000, 1)), rng.normal(size=(3, 20_000, 1))
    terms = np.stack([truth + 0.1 * noise[0], truth + 0.2 * noise[1], noise[2]])
    fitted = Mixture.fitted(Regression(), terms, truth, Prior((1 / 3,) * 3, least_weight=0))
    np.testing.assert_allclose(fitted.weights, [0.8, 0.2, 0], atol=0.02)


def test_the_shipped_student_is_calibrated_on_unseen_nodes():
    """The training labels are so few that the validation labels change the student."""
    arrays = small_graph(3000, features=24)
    arrays["train_mask"] &= np.arange(3000) < 45
    graph = load_graph(data_of(arrays), fold=0)
    graph = replace(graph, hidden=graph.test[::2])
    student = learn(*taught_on(graph, effort=0.25), Session()).student
    said = softmax(student.network.activations(graph.x[graph.hidden])[-1])
    right = measures.accuracy(said, graph.y[graph.hidden])
    assert said.max(axis=1).mean() == pytest.approx(right, abs=0.04)
    shares = np.bincount(graph.y[graph.hidden]) / len(graph.hidden)
    np.testing.assert_allclose(said.mean(axis=0), shares, atol=0.03)  # two standard errors


def test_a_plain_mlp_learns_every_known_label_of_a_large_graph(monkeypatch):
    monkeypatch.setattr("rkd.teachers.catalog.LARGE_NODES", 200)
    taught, settings = taught_on(small_graph(600), method="mlp")
    saved = learn(taught, settings, Session()).student.saved
    np.testing.assert_array_equal(np.sort(saved.objective.rows), np.sort(taught.known))


def test_a_large_graph_also_tries_a_student_with_few_active_units(monkeypatch):
    monkeypatch.setattr("rkd.teachers.catalog.LARGE_NODES", 200)
    taught, settings = taught_on(small_graph(600), effort=1)
    course, nodes = courses(taught, settings, Session())[0], np.arange(len(taught.examples))
    shares = []
    for design in taught.plan.students:
        trial = course.train(replace(design, steps_per_epoch=20), nodes, Session(), "student")
        shares.append((trial.model.outputs(taught.examples.batch(nodes))[1] > 0).float().mean())
    usual, quiet = shares
    assert quiet < 0.2 and usual > 0.3


def test_training_for_speed_quietens_and_prunes(monkeypatch):
    graph, nodes = load_graph(data_of(small_graph(600, 64))), np.arange(600)
    examples, soft = (
        examples_of(graph, teacher="gcn")[0],
        np.eye(3, dtype="f4")[graph.x[:, :3].argmax(1)],
    )
    schedule = Schedule(10, 0.005, 0.1, patience=None, anneal=True, decoupled=True)
    design = Design(
        hidden=64, layers=3, schedule=schedule, batch_size=128, steps_per_epoch=40, dropout=0.0
    )
    course = Course(
        examples, Lessons(THREE, examples.y, graph.train, graph.val, soft[None, None]), "glnn"
    )
    judge = Judge(nodes, soft.argmax(1), measures.accuracy)
    full = course.train(design, nodes, Session(), "student", judge)
    plan = Plan(students=[design], plain_mlps=[], refines=True)
    monkeypatch.setattr("rkd.distill.thinning._SPEED_IS_WORTH", -0.1)
    assert all(one is full for one in thinned(full, full, plan, Session()))
    monkeypatch.setattr("rkd.distill.thinning._SPEED_IS_WORTH", 0.05)
    trial = thinned(full, full, plan, Session())[1]
    network = trial.model.network(Mixture.even(1, THREE))
    *hidden, logits = network.activations(graph.x)
    assert all((layer > 0).mean() < 0.16 for layer in hidden)
    assert (~network.layers[0].weight.reshape(64, 4, 16).any(axis=2)).mean() == 0.5
    assert (logits.argmax(1) == soft.argmax(1)).mean() > 0.95
    np.testing.assert_allclose(logits, trial.logits(nodes), atol=0.02 * np.abs(logits).max())


@pytest.mark.parametrize(("nodes", "spoiled", "mended"), [(20_000, 80, 0), (2000, 50, 48)])
def test_a_lead_comes_with_its_standard_error(nodes, spoiled, mended):
    usual, cheap = np.tile([1.0, 0.0], (2, nodes, 1))
    cheap[:spoiled], usual[nodes - mended :] = [0, 1], [0, 1]
    judge = Judge(np.arange(nodes), np.zeros(nodes, int), measures.accuracy)
    lead, error = judge.lead(*(SimpleNamespace(logits=one.__getitem__) for one in (usual, cheap)))
    assert lead == pytest.approx((spoiled - mended) / nodes)
    assert error == pytest.approx(np.sqrt(spoiled + mended) / nodes, rel=0.35)


class Candidate(GivenTeacher):
    sure = False


class Misleading(Candidate):
    def __init__(self, given):
        super().__init__(-given)


class Collapsing(Candidate):
    """The best on the first fold, and on any other it gives one answer."""

    steady = False

    def fit(self, folds, session, first=None):
        return [Candidate(self.given * (first is None))] * len(folds)


def chosen_among(*kinds_and_noise):
    arrays, rng = small_graph(900), np.random.default_rng(0)
    arrays["train_mask"] &= np.arange(900) < 90
    graph, settings = load_graph(data_of(arrays)), Settings(teacher="gcn")
    candidates = [
        kind(np.float32(np.eye(3)[arrays["y"]] + noise * rng.normal(size=(900, 3))))
        for kind, noise in kinds_and_noise
    ]
    plan = plan_for(Observed.of(graph), settings)
    final = train_teachers(candidates, examples_of(graph, teacher="gcn")[0], plan, Session()).final
    return [candidates.index(member.teacher) for member in final.members]


def test_held_out_loss_decides_who_teaches():
    assert chosen_among((Misleading, 0.5), (Candidate, 0.7), (Candidate, 0.5)) == [2, 1]


def test_a_teacher_that_collapses_on_the_other_folds_is_replaced():
    assert chosen_among((Collapsing, 0.01), (Candidate, 0.7)) == [1]


@given(st.integers(2, 60), st.integers(1, 60), st.booleans(), st.sampled_from([None, 0, 2, 4]))
def test_no_fold_learns_what_it_holds_out(train, val, refits, further):
    nodes = np.arange(150)
    graph = replace(
        load_graph(data_of(small_graph(150))), train=nodes[:train], val=nodes[-val:], test=nodes[:0]
    )
    examples = examples_of(graph, teacher="gcn")[0]
    plan = replace(
        plan_for(Observed.of(graph), Settings(teacher="gcn")), refits=refits, further_folds=further
    )
    for fold in final_folds(first_fold(examples), examples, plan, 0):
        assert len(fold.learned) and len(fold.held) and not set(fold.learned) & set(fold.held)
        assert set(fold.learned) <= {*graph.train, *(graph.val if refits else ())}


@pytest.mark.parametrize("kind", ["sage", "appnp"])
def test_a_projected_teacher_reads_the_rows_themselves(kind):
    arrays = small_graph(features=100)
    data = gnn_data(load_graph(data_of(arrays)))
    task = replace(data.task, x=sp.csr_array(arrays["x"].clip(0)))
    teacher = Preset(kind=kind, weight_decay=1e-4).teacher(data.size, Projection.of(task.x))
    wide = train_teacher(teacher, task, Session(), "teacher")[0]
    projected = replace(task, x=teacher.projection.x)
    narrow = train_teacher(replace(teacher, projection=None), projected, Session(), "teacher")[0]
    np.testing.assert_allclose(
        infer(wide, task.x, task.adjacency), infer(narrow, projected.x, task.adjacency), atol=1e-3
    )


def test_a_gnn_can_teach_regression():
    graph = load_graph(data_of(small_graph()))
    y = 100 + 10.0 * graph.y
    graph = replace(graph, y=y, head=Regression.fitted(y[graph.train]))
    data, examples = gnn_data(graph), examples_of(graph)[0]
    teacher = GnnTeacher(data, Preset(kind="sage", weight_decay=1e-3).teacher(data.size))
    (model,) = teacher.fit([first_fold(examples)], Session())
    assert graph.head.score("r2", model.logits(examples.batch(graph.test)), y[graph.test]) > 0.8


def test_a_constant_answer_cannot_win():
    labels = np.int64(np.arange(100) < 10)
    assert measures.selection_measure(labels, 2) == "roc_auc"
    assert measures.roc_auc(np.tile([5.0, 0], (100, 1)), labels) == 0.5
    scores = np.array([[0, 1], [0, 3], [0, 2], [0, 4.0]])
    assert measures.roc_auc(scores, np.array([0, 0, 1, 1])) == 0.75


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_the_measures_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y, logits = np.arange(40) % classes, rng.integers(4, size=(40, classes)).astype(float)
    f1 = metrics.f1_score(y, logits.argmax(1), average="macro")
    assert measures.macro_f1(logits, y) == pytest.approx(f1)
    area = metrics.roc_auc_score(y % 2, logits[:, 1] - logits[:, 0])
    assert measures.roc_auc(logits[:, :2], y % 2) == pytest.approx(area)
