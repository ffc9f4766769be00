from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from builders import small_graph
from distilling import data_of, observed_of
from rkd.base.arrays import softmax
from rkd.data.load import load_graph
from rkd.distill import student_search, teacher_search
from rkd.distill.calibration import Calibration, calibrate
from rkd.distill.class_shares import class_weights, with_own_class_shares
from rkd.distill.context.soft_labels import Context
from rkd.distill.ensemble import Ensemble, Fold
from rkd.distill.methods import SoftLabels
from rkd.distill.model import Design
from rkd.distill.objective import Rows
from rkd.distill.observed import observe
from rkd.distill.recipes import recipe_for
from rkd.distill.refinement import refine
from rkd.distill.ridge import from_features_alone
from rkd.distill.student_search import Trainer
from rkd.distill.students import soft_labels, train_student
from rkd.distill.teacher_search import train_teachers
from rkd.student import measures
from rkd.student.head import Regression
from rkd.student.network import Network
from rkd.student.operations import Features
from rkd.teachers.catalog import Preset
from rkd.teachers.inference import infer
from rkd.teachers.loop import Schedule, Session
from rkd.teachers.projection import Projection
from rkd.teachers.training import train_teacher
from rkd.training.settings import Settings


def taught(observed, **options):
    recipe = recipe_for(Settings(teacher="gcn", hidden=32, **options), observed, None)
    return recipe, train_teachers(observed, recipe, Session())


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
    arrays = small_graph(900)
    task, y = observed_of(arrays).task, arrays["y"]
    noisy = softmax(np.float32(np.eye(3)[y] + np.random.default_rng(0).normal(size=(900, 3))))
    refined = refine(Ensemble(task.train, [Fold([noisy], task.train, task.val)]), task)
    free = task.y < 0
    assert measures.accuracy(noisy[free], y[free]) < 0.7
    assert measures.accuracy(refined[free], y[free]) > 0.9


def test_a_labelled_nodes_context_comes_from_teachers_that_never_saw_its_label():
    observed = observed_of(small_graph())
    task, teachers = observed.task, taught(observed, effort=0.1)[1]
    final, first = teachers.final, teachers.first
    inputs = Context(final, task, final.probabilities).inputs
    for node in np.intersect1d(final.train, task.adjacency.indices)[:20]:
        (fold,) = (fold for fold in final.folds if node not in fold.trained_on)
        known = fold.probabilities.copy()
        known[fold.trained_on] = np.eye(3)[task.y[fold.trained_on]]
        expected = known[task.adjacency[[node]].indices].mean(axis=0)
        np.testing.assert_allclose(inputs[node, :3], expected, atol=1e-6)
    assert not Context(first, task, first.probabilities).inputs[first.train].any()


def test_the_saved_context_student_is_the_trained_one_calibrated():
    observed = observed_of(small_graph())
    recipe, teachers = taught(observed, effort=0.1, student="context")
    student = train_student(observed, recipe, *soft_labels(observed, recipe, teachers), Session())
    graph, free = observed.graph, np.flatnonzero(observed.task.y < 0)
    saved = student.network.activations(graph.x[free], graph.neighbors(free))[-1]
    trained = student.final.objective.logits(free)
    saved, trained = saved - saved.mean(axis=0), trained - trained.mean(axis=0)
    np.testing.assert_allclose(saved / saved.std(), trained / trained.std(), atol=0.03)


def test_calibration_recovers_a_temperature_and_a_class_bias():
    rng = np.random.default_rng(0)
    logits, bias = 2 * rng.normal(size=(20_000, 3)), np.array([1.0, 0.0, -1.0])
    drawn = (logits + bias + rng.gumbel(size=logits.shape)).argmax(1)
    fitted = calibrate(3 * logits, drawn, np.ones(3))
    assert fitted.scale == pytest.approx(1 / 3, rel=0.05)
    np.testing.assert_allclose(fitted.bias, bias, atol=0.08)


def test_calibration_on_balanced_labels_serves_a_skewed_population():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    logits = np.c_[np.zeros(4000), 2 * rng.normal(2 * y - 1)]
    weights = class_weights(np.tile([0.9, 0.1], (1000, 1)), y)
    assert np.diff(calibrate(logits, y, weights).bias) == pytest.approx(np.log(1 / 9), abs=0.2)


def test_the_shipped_student_is_calibrated_on_unseen_nodes():
    """The training labels are so few that the validation labels change the student."""
    arrays = small_graph(3000, features=24)
    arrays["train_mask"] &= np.arange(3000) < 45
    graph = load_graph(data_of(arrays), fold=0)
    graph = replace(graph, hidden=graph.test[::2])
    observed = observe(graph)
    recipe, teachers = taught(observed, effort=0.25)
    student = train_student(observed, recipe, *soft_labels(observed, recipe, teachers), Session())
    said = softmax(student.network.activations(graph.x[graph.hidden])[-1])
    right = measures.accuracy(said, graph.y[graph.hidden])
    assert said.max(axis=1).mean() == pytest.approx(right, abs=0.04)
    shares = np.bincount(graph.y[graph.hidden]) / len(graph.hidden)
    np.testing.assert_allclose(said.mean(axis=0), shares, atol=0.02)


def test_training_for_speed_quietens_and_prunes():
    observed = observed_of(small_graph(600, 64))
    task, head, nodes = observed.task, observed.graph.head, np.arange(600)
    soft = np.eye(3, dtype="f4")[task.x[:, :3].argmax(1)]
    schedule = Schedule(10, 0.005, 0.1, patience=None, anneal=True, decoupled=True)
    design = Design(64, 3, schedule, 128, 40, dropout=0.0, active=0.04, pruned=0.5)
    labels = SoftLabels(head, task.y, task.train, task.val, soft)
    trainer = Trainer(observed, "glnn", labels, None, Session())
    objective = trainer.train(design, Rows.unscored(nodes), "student").objective
    layers = objective.model.folded(Calibration(1.0, np.zeros(3)))
    *hidden, logits = Network((Features(64), *layers), head).activations(task.x)
    assert all((layer > 0).mean() < 0.16 for layer in hidden)
    assert (~layers[0].weight.reshape(64, 4, 16).any(axis=2)).mean() == 0.5
    assert (logits.argmax(1) == soft.argmax(1)).mean() > 0.95
    np.testing.assert_allclose(logits, objective.logits(nodes), atol=0.02 * np.abs(logits).max())


@pytest.mark.parametrize(
    ("nodes", "spoiled", "mended", "worth_it"),
    [(20_000, 30, 0, True), (20_000, 80, 0, False), (2000, 50, 48, False)],
)
def test_a_cheaper_student_must_be_known_to_lose_little(nodes, spoiled, mended, worth_it):
    answers = np.zeros(nodes, int)
    usual, cheap = np.tile([1.0, 0.0], (2, nodes, 1))
    cheap[:spoiled], usual[nodes - mended :] = [0, 1], [0, 1]
    assert student_search.loses_little(measures.accuracy, usual, cheap, answers) == worth_it


def test_a_teacher_that_collapses_when_refitted_is_replaced(monkeypatch):
    observed, fit = observed_of(small_graph()), teacher_search._fit

    def collapsing(teacher, task, session, name):
        fitted = fit(teacher, task, session, name)
        # The steady teachers lose the search, and the other gives one answer after it.
        spoiled = bool(teacher.consistency) == name.startswith("refit")
        return replace(fitted, logits=0 * fitted.logits) if spoiled else fitted

    monkeypatch.setattr(teacher_search, "_fit", collapsing)
    final = taught(observed, effort=0.2)[1].final
    assert measures.accuracy(final.probabilities, small_graph()["y"]) > 0.9


@pytest.mark.parametrize("kind", ["sage", "appnp"])
def test_a_projected_teacher_reads_the_rows_themselves(kind):
    arrays = small_graph(features=100)
    observed = observed_of(arrays)
    task = replace(observed.task, x=sp.csr_array(arrays["x"].clip(0)))
    teacher = Preset(kind=kind, weight_decay=1e-4).teacher(observed.size, Projection.of(task.x))
    wide = train_teacher(teacher, task, Session(), "teacher")[0]
    projected = replace(task, x=teacher.projection.x)
    narrow = train_teacher(replace(teacher, projection=None), projected, Session(), "teacher")[0]
    np.testing.assert_allclose(
        infer(wide, task.x, task.adjacency), infer(narrow, projected.x, task.adjacency), atol=1e-3
    )


def test_a_gnn_can_teach_regression():
    graph = load_graph(data_of(small_graph()))
    y = 100 + 10.0 * graph.y
    observed = observe(replace(graph, y=y, head=Regression.fitted(y[graph.train])))
    teacher = Preset(kind="sage", weight_decay=1e-3).teacher(observed.size)
    model = train_teacher(teacher, observed.task, Session(), "teacher")[0]
    logits = infer(model, observed.task.x, graph.adjacency)
    assert observed.task.measure(logits[graph.test], y[graph.test]) > 0.8


def test_a_constant_answer_cannot_win_and_temperature_is_recovered():
    labels = np.int64(np.arange(100) < 10)
    assert measures.selection_measure(labels, 2) == "roc_auc"
    assert measures.roc_auc(np.tile([5.0, 0], (100, 1)), labels) == 0.5
    assert (
        measures.roc_auc(np.array([[0, 1], [0, 3], [0, 2], [0, 4.0]]), np.array([0, 0, 1, 1]))
        == 0.75
    )
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 3))
    drawn = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert measures.fit_temperature(3 * logits, drawn) == pytest.approx(3, rel=0.06)


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_the_measures_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y, logits = np.arange(40) % classes, rng.integers(4, size=(40, classes)).astype(float)
    f1 = metrics.f1_score(y, logits.argmax(1), average="macro")
    assert measures.macro_f1(logits, y) == pytest.approx(f1)
    assert measures.log_loss(logits, y) == pytest.approx(metrics.log_loss(y, softmax(logits)))
    area = metrics.roc_auc_score(y % 2, logits[:, 1] - logits[:, 0])
    assert measures.roc_auc(logits[:, :2], y % 2) == pytest.approx(area)
