import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import rkd
from builders import QUICK, QUICK_FLAGS, python, small_graph
from rkd.data.load import load_graph
from rkd.data.splits import hidden_fifth
from rkd.distill import distill, recipes
from rkd.distill.evidence import from_features_alone, with_own_class_shares
from rkd.distill.experiment import Experiment
from rkd.distill.lesson import Lesson, View
from rkd.distill.methods import Entropy, Glnn
from rkd.distill.model import Design
from rkd.distill.neighborhoods import Neighborhoods
from rkd.distill.objective import Distillation, Rows, distillation_loss
from rkd.distill.policy import MetaPolicy, reinforce_loss
from rkd.student import measures, saved_format, saved_network
from rkd.teachers import catalog
from rkd.teachers.loop import Schedule, Session, fit
from rkd.training.settings import Settings


def data_of(arrays):
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def assert_same_weights(first, second):
    for one, other in zip(
        *(saved_network.described(s.network)[1].values() for s in (first, second)), strict=True
    ):
        np.testing.assert_array_equal(one, other)


def test_distillation_loss_by_hand():
    logits, targets = (
        torch.tensor([[0.0, 0.0], [np.log(3), 0.0], [9.0, 0.0]]).float(),
        torch.tensor([[1, 0], [0.5, 0.5], [0, 1]]),
    )
    second = 0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25)
    loss = distillation_loss(logits, targets, torch.tensor([1.0, 1.0, 0.0]))
    assert float(loss) == pytest.approx((np.log(2) + second) / 2)


def test_reinforce_loss_by_hand():
    # Rewards are 1 and 0, so advantages are +-1/2; the actions had probability 3/4 and 1/2.
    loss = reinforce_loss(
        torch.tensor([np.log(3), 0.0]).float(), torch.tensor([1.0, 0.0]), torch.ones(2)
    )
    assert float(loss) == pytest.approx(-(0.5 * np.log(0.75) - 0.5 * np.log(0.5)) / 2)


def test_the_policy_learns_a_planted_rule():
    torch.manual_seed(0)
    states, policy = torch.randn(1500, 6), MetaPolicy(6)
    right = (states[:, 2] > -0.8).numpy()
    policy.improve(states[:500], right[:500], 200)
    assert (policy.keeps(states[500:]).numpy() == right[500:]).mean() > 0.93


def test_a_labelled_node_is_kept_exactly_when_the_teacher_is_right():
    task = Experiment(load_graph(data_of(small_graph())), Settings(), Session()).task
    soft = np.random.default_rng(0).dirichlet(np.ones(3), len(task.y)).astype("f4")
    method = Entropy(Lesson(task, [View(soft, task.train, task.val, soft[:, 0])]), 0)
    np.testing.assert_array_equal(
        method.kept()[task.train], soft[task.train].argmax(1) == task.y[task.train]
    )
    free = task.y < 0
    assert (
        method.entropy()[free & method.kept()].max() < method.entropy()[free & ~method.kept()].min()
    )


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


@pytest.mark.parametrize(
    "options", [{}, {"student": "context", "teacher": "auto"}, {"recipe": "paper", "effort": 0.15}]
)
def test_shuffling_test_labels_changes_no_weight(options):
    arrays = small_graph()
    first = distill(data_of(arrays), **QUICK | options)
    arrays["y"][arrays["test_mask"]] = np.random.default_rng(0).permutation(
        arrays["y"][arrays["test_mask"]]
    )
    second = distill(data_of(arrays), **QUICK | options)
    assert_same_weights(first, second)
    assert (
        first.report["student"]["test_accuracy"] > 0.65 > second.report["student"]["test_accuracy"]
    )


@pytest.mark.parametrize("init", [None, "graphmae"])
def test_hidden_nodes_change_no_weight(init):
    arrays = small_graph()
    first = distill(data_of(arrays), init=init, **QUICK)
    hidden = hidden_fifth(np.flatnonzero(arrays["test_mask"]), 0)
    arrays["x"][hidden] = 100
    arrays["edge_index"] = np.c_[arrays["edge_index"], [hidden, np.arange(len(hidden))]]
    assert_same_weights(first, distill(data_of(arrays), init=init, **QUICK))
    assert first.report["student"]["unseen"]["nodes"] == len(hidden)


def test_a_labelled_nodes_context_comes_from_teachers_that_never_saw_its_label():
    experiment = Experiment(
        load_graph(data_of(small_graph())), Settings(teacher="gcn", effort=0.1), Session()
    )
    lesson, adjacency = experiment.final, experiment.task.adjacency
    means = Neighborhoods(lesson, lesson.probabilities).means
    for node in np.intersect1d(lesson.task.train, adjacency.indices)[:20]:
        (view,) = (view for view in lesson.views if node not in view.trained_on)
        known = np.where(
            np.isin(np.arange(len(means)), view.trained_on)[:, None],
            np.eye(3)[lesson.task.y],
            view.probabilities,
        )
        np.testing.assert_allclose(
            means[node], known[adjacency[[node]].indices].mean(axis=0), atol=1e-6
        )
    searched = experiment.searched
    assert not Neighborhoods(searched, searched.probabilities).means[searched.task.train].any()


@pytest.mark.parametrize("method", recipes.METHODS)
def test_every_method_learns(method):
    report = distill(
        data_of(small_graph(900)), **QUICK | {"recipe": "paper", "method": method, "effort": 0.15}
    ).report
    assert report["student"]["test_accuracy"] > 0.6
    assert report["policy"]["kept"] == {"glnn": 1, "mlp": 0}.get(
        method, pytest.approx(0.75, abs=0.25)
    )
    assert report["student"]["unseen"] is None


@pytest.mark.parametrize("teacher", catalog.NAMES)
@pytest.mark.parametrize("sparse", [False, True])
def test_every_teacher_learns(teacher, sparse):
    arrays = small_graph()
    arrays["x"] *= arrays["x"] > (0.9 if sparse else -99)
    report = distill(
        data_of(arrays), **QUICK | {"teacher": teacher, "refit": False, "effort": 0.2}
    ).report
    assert report["teacher"]["test_accuracy"] > 0.85


def test_training_for_speed_quietens_and_prunes():
    task = Experiment(load_graph(data_of(small_graph(600, 64))), Settings(), Session()).task
    soft, nodes = np.eye(3, dtype="f4")[task.x[:, :3].argmax(1)], np.arange(len(task.y))
    design = Design(
        64, 3, Schedule(10, 0.005, 0.1, None, True, True), 128, 40, 0.0, active=0.04, pruned=0.5
    )
    method = Glnn(Lesson(task, [View(soft, task.train, task.val, soft[:, 0])]), 0)
    objective = Distillation(
        design, method, Rows(nodes, nodes[:0], nodes[:0]), False, torch.device("cpu")
    )
    fit(objective, design.schedule, Session(), "student")
    network = objective.model.network(1.0)
    *hidden, logits = network.activations(task.x)
    assert all((layer > 0).mean() < 0.16 for layer in hidden)
    assert (~network.layers[0].weight.reshape(64, 4, 16).any(axis=2)).mean() == 0.5
    assert (logits.argmax(1) == soft.argmax(1)).mean() > 0.95
    np.testing.assert_allclose(logits, objective.logits(nodes), atol=0.02 * np.abs(logits).max())


def test_a_users_own_teacher_is_distilled():
    arrays = small_graph()
    student = distill(
        data_of(arrays), teacher_logits=torch.eye(3)[arrays["y"]] * 5, **QUICK | {"effort": 0.5}
    )
    assert student.report["teacher"]["test_accuracy"] == 1
    assert student.report["student"]["seen"]["accuracy"] > 0.85
    with pytest.raises(ValueError, match=r"needs \[240, 3\]"):
        distill(data_of(arrays), teacher_logits=np.zeros((240, 2)))


@pytest.mark.parametrize("student", ["mlp", "context"])
def test_odd_graphs_train(tmp_path, student):
    """No test nodes, no edges, a class of one node, and a single layer."""
    arrays = small_graph(30)
    arrays["y"][0] = 7
    data = data_of(
        {
            "x": arrays["x"],
            "y": arrays["y"],
            "edge_index": np.zeros((2, 0), int),
            "train_mask": np.ones(30, bool),
        }
    )
    trained = distill(data, tmp_path / "run", layers=1, student=student, **QUICK)
    assert trained.classes == [0, 1, 2, 7]
    assert trained.report["student"]["test_accuracy"] is None
    assert trained.report["verdict"]["headline"] == "Too few labelled nodes to tell."


def test_large_graph_path_with_features_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "LARGE_NODES", 200)
    for name, array in small_graph(600).items():
        np.save(tmp_path / f"{name}.npy", array)
    assert isinstance(load_graph(tmp_path).x, np.memmap)
    options = {"teacher": "auto", "student": "context", "effort": 0.9, "setting": "transductive"}
    report = distill(tmp_path, **QUICK | options).report
    assert len(report["student"]["layers"]) == 4
    assert min(report[model]["test_accuracy"] for model in ("teacher", "student")) > 0.8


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


def test_the_run_folder_and_its_report_agree_with_the_saved_student(demo_run):
    report, graph = json.loads((demo_run / "report.json").read_text()), load_graph("demo")
    right = rkd.load(demo_run).predict(graph.x) == graph.y
    assert report["student"]["test_accuracy"] == pytest.approx(right[graph.test].mean())
    assert report["student"]["unseen"]["accuracy"] == pytest.approx(
        right[hidden_fifth(graph.test, 0)].mean()
    )
    assert report["student"]["unseen"]["accuracy"] > report["mlp"]["unseen"]["accuracy"]
    teacher = saved_format.read(demo_run, "teacher")[1]["logits"]
    assert report["teacher"]["test_accuracy"] == measures.accuracy(
        teacher[graph.test], graph.y[graph.test]
    )
    assert set(saved_format.read(demo_run, "student")[1]) == {
        f"operations.{n}.{part}" for n in (1, 2) for part in ("weight", "bias")
    }


def test_a_killed_run_keeps_the_old_one_and_resumes_to_the_same_student(tmp_path):
    np.savez(tmp_path / "g.npz", **small_graph())
    options = {"recipe": "paper", "effort": 1.0, "teacher": "graphsaint", "hidden": 32}
    expected = distill(tmp_path / "g.npz", progress=False, **options)
    old = distill(tmp_path / "g.npz", tmp_path / "run", **QUICK)
    script = "import rkd.teachers.loop as loop; from rkd.distill import distill; "
    script += "loop.CHECKPOINT_SECONDS = 0; "
    script += f"distill('g.npz', 'run', overwrite=True, **{options})"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not list(
            tmp_path.glob(".run.checkpoints/*/2.safetensors")
        ):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_same_weights(rkd.load(tmp_path / "run"), old)
    assert_same_weights(
        distill(tmp_path / "g.npz", tmp_path / "run", overwrite=True, progress=False, **options),
        expected,
    )
    assert not (tmp_path / ".run.checkpoints").exists()


def test_two_torchrun_workers_match_one_process_averaging_two_batches(tmp_path, monkeypatch):
    from rkd.serving.server import Address
    from rkd.teachers import loop

    np.savez(tmp_path / "g.npz", **small_graph(900))
    flags = [
        "--data",
        "g.npz",
        "--out",
        "run",
        *QUICK_FLAGS[:2],
        "--teacher",
        "sampled-sage",
        "--no-refit",
        "--method",
        "glnn",
        "--layers",
        "2",
    ]
    launcher = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={Address.unused().http_port}",
    ]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    python("-m", "torch.distributed.run", *launcher, "-m", "rkd.distill", *flags, cwd=tmp_path)
    start = loop._EpochRunner.__init__

    def doubled(self, objective, optimizer, schedule, seed):
        start(self, objective, optimizer, replace(schedule, accumulate=2), seed)

    monkeypatch.setattr(loop._EpochRunner, "__init__", doubled)
    single = distill(
        tmp_path / "g.npz",
        effort=0.1,
        teacher="sampled-sage",
        refit=False,
        method="glnn",
        layers=2,
        progress=False,
    )
    x = small_graph(900)["x"]
    np.testing.assert_allclose(
        rkd.load(tmp_path / "run").predict_proba(x), single.predict_proba(x), atol=0.01
    )


def test_the_paper_recipe_on_cora(real_data):
    report = distill("cora", recipe="paper", teacher="gcn", progress=False).report
    assert report["student"]["test_accuracy"] > 0.80 > 0.65 > report["mlp"]["test_accuracy"]
    policy = report["policy"]
    assert policy["kept"] < 0.98
    assert policy["wrong_dropped"] > 2 * (1 - policy["right_kept"])
