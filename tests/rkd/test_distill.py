import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import rkd
from builders import QUICK, small_graph
from distilling import assert_same_weights, data_of
from rkd.base.errors import RkdError
from rkd.data.load import load_graph
from rkd.distill import distill
from rkd.distill.methods import METHODS
from rkd.runtime.student import Student
from rkd.student import measures, saved_format
from rkd.teachers import catalog

REPEATABLE = QUICK | {"device": "cpu"}
"""CUDA's sums come in any order, so only a CPU repeats bit for bit."""


@pytest.mark.parametrize(
    "options", [{}, {"student": "context"}, {"recipe": "paper", "effort": 0.15}]
)
def test_shuffling_test_labels_changes_no_weight(options):
    arrays = small_graph()
    first = distill(data_of(arrays), **REPEATABLE | options)
    y, test = arrays["y"], arrays["test_mask"]
    y[test] = np.random.default_rng(0).permutation(y[test])
    second = distill(data_of(arrays), **REPEATABLE | options)
    assert first.network.scaling
    assert_same_weights(first, second)
    before, after = (one.report["student"]["test_accuracy"] for one in (first, second))
    assert before > 0.65 > after


def test_the_comparison_of_students_covers_store_and_scaling():
    student = distill(data_of(small_graph()), student="context", **QUICK)
    network, (features, *rest) = student.network, student.network.operations
    scaling = replace(network.scaling, center=network.scaling.center + 1)
    store = network.pool.store.updated(np.array([0]), np.float32([[0.2, 0.3, 0.5]]))
    rescaled = replace(network, operations=(replace(features, scaling=scaling), *rest))
    for changed in (rescaled, network.with_store(store)):
        with pytest.raises(AssertionError):
            assert_same_weights(student, Student(changed))


@pytest.mark.parametrize("init", [None, "graphmae"])
def test_hidden_nodes_change_no_weight(init):
    arrays, options = small_graph(), REPEATABLE | {"init": init, "effort": 0.05}
    first = distill(data_of(arrays), **options)
    hidden = load_graph(data_of(arrays), fold=0).hidden
    arrays["x"][hidden] = 100
    arrays["edge_index"] = np.c_[arrays["edge_index"], [hidden, np.arange(len(hidden))]]
    assert_same_weights(first, distill(data_of(arrays), **options))
    assert first.report["student"]["unseen"]["nodes"] == len(hidden)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_validation_nodes_are_never_called_unseen(recipe):
    arrays = small_graph()
    arrays["train_mask"] |= arrays.pop("test_mask")
    report = distill(data_of(arrays), recipe=recipe, **QUICK).report
    assert (report["judged_on"], report["val_nodes"]) == ("val", "seen")
    assert report["student"]["unseen"] is None
    assert not report["verdict"]["headline"].startswith("Ship it")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(method):
    options = {"recipe": "paper", "method": method, "effort": 0.15}
    report = distill(data_of(small_graph(600)), **QUICK | options).report
    assert report["student"]["test_accuracy"] > 0.6
    kept = {"glnn": 1, "reweight": 1, "mlp": 0}.get(method, pytest.approx(0.9, abs=0.11))
    assert report["policy"]["kept"] == kept


@pytest.mark.parametrize("teacher", catalog.NAMES)
@pytest.mark.parametrize("sparse", [False, True])
def test_every_teacher_learns(teacher, sparse):
    arrays = small_graph()
    arrays["x"] *= arrays["x"] > (0.9 if sparse else -99)
    report = distill(
        data_of(arrays), **QUICK | {"teacher": teacher, "refit": False, "effort": 0.2}
    ).report
    assert report["teacher"]["test_accuracy"] > 0.85


def test_a_users_own_teacher_is_distilled():
    arrays = small_graph()
    student = distill(
        data_of(arrays), teacher_logits=torch.eye(3)[arrays["y"]] * 5, **QUICK | {"effort": 0.5}
    )
    assert student.report["teacher"]["test_accuracy"] == 1
    assert student.report["student"]["seen"]["accuracy"] > 0.85
    with pytest.raises(RkdError, match=r"needs \[240, 3\]"):
        distill(data_of(arrays), teacher_logits=np.zeros((240, 2)))


@pytest.mark.parametrize("student", ["mlp", "context"])
def test_odd_graphs_train(tmp_path, student):
    """No test nodes, one edge, a class of one node, and a single layer."""
    arrays = small_graph(30)
    arrays["y"][0] = 7
    odd = {"edge_index": np.array([[0], [1]]), "train_mask": np.ones(30, bool)}
    data = data_of({"x": arrays["x"], "y": arrays["y"], **odd})
    trained = distill(data, tmp_path / "run", layers=1, student=student, **QUICK)
    assert trained.classes == [0, 1, 2, 7]
    assert trained.report["student"]["test_accuracy"] is None


def test_a_context_student_needs_edges():
    arrays = small_graph() | {"edge_index": np.zeros((2, 0), int)}
    with pytest.raises(RkdError, match="has no edges"):
        distill(data_of(arrays), student="context", **QUICK)


@pytest.mark.parametrize("refit", [True, False])
def test_a_large_graph_on_disk_learns_its_validation_labels(tmp_path, monkeypatch, refit):
    """No training node has the last class."""
    monkeypatch.setattr(catalog, "LARGE_NODES", 200)
    arrays = small_graph(600)
    arrays["train_mask"] &= arrays["y"] < 2
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    assert isinstance(load_graph(tmp_path).x, np.memmap)
    monkeypatch.setattr(catalog, "ARXIV_NODES", 2000)
    options = {"teacher": "sage", "student": "context", "effort": 0.5, "setting": "transductive"}
    report = distill(tmp_path, refit=refit, **QUICK | options).report
    assert len(report["student"]["layers"]) == 4
    assert (report["teacher"]["test_accuracy"] > 0.8) == refit
    assert report["student"]["test_accuracy"] > (0.8 if refit else 0.55)


def test_the_run_folder_and_its_report_agree_with_the_saved_student(demo_run):
    report = json.loads((demo_run / "report.json").read_text())
    graph = load_graph("demo", fold=0)
    right = rkd.load(demo_run).predict(graph.x) == graph.y
    assert report["student"]["test_accuracy"] == pytest.approx(right[graph.test].mean())
    assert report["student"]["unseen"]["accuracy"] == pytest.approx(right[graph.unseen].mean())
    assert report["student"]["unseen"]["accuracy"] > report["mlp"]["unseen"]["accuracy"]
    teacher = saved_format.read(demo_run, "teacher")[1]["logits"][graph.test]
    expected = measures.accuracy(teacher, graph.y[graph.test])
    assert report["teacher"]["test_accuracy"] == pytest.approx(expected)


def test_the_paper_recipe_on_cora(real_data):
    report = distill("cora", recipe="paper", teacher="gcn", progress=False).report
    assert report["student"]["test_accuracy"] > 0.80 > 0.65 > report["mlp"]["test_accuracy"]
    policy = report["policy"]
    assert policy["kept"] < 0.98
    assert policy["wrong_dropped"] > 2 * (1 - policy["right_kept"])
