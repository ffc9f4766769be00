import json
from dataclasses import replace

import numpy as np
import pytest

from builders import QUICK_FLAGS, small_graph, write_folder
from rkd.data.load import load_graph
from rkd.student import saved_format
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.pretrain.registry import initialiser_for, pretrain
from rkd.training.pretraining import load_material, pretrain_to_folder, saved_encoder
from rkd.training.probe import best_pretrained, probe
from rkd.training.settings import Settings


def scores_of(cli, folder, *command):
    cli(*command, "--json", folder / "scores.json")
    (scores,) = json.loads((folder / "scores.json").read_text())
    return scores


def test_a_saved_encoder_starts_the_teacher_and_others_are_refused(tmp_path, cli):
    arrays = small_graph()
    np.savez(tmp_path / "g.npz", **arrays)
    np.savez(tmp_path / "unlabelled.npz", x=arrays["x"], edge_index=arrays["edge_index"])
    cli(
        "pretrain",
        "--data",
        tmp_path / "unlabelled.npz",
        "--method",
        "s2gae",
        "--out",
        tmp_path / "e",
        "--effort",
        0.1,
        "--seed",
        5,
    )
    assert len(np.load(tmp_path / "e/embeddings.npy")) == 240
    start = "distill", "--init", tmp_path / "e", "--out", tmp_path / "run"
    with pytest.raises(SystemExit, match="made for 12 features"):
        cli(*start, "--data", "demo")
    with pytest.raises(SystemExit, match="has gcn layers"):
        cli(*start, "--data", tmp_path / "g.npz", "--teacher", "gat")
    with pytest.raises(SystemExit, match="cannot be called unseen"):
        cli(*start, "--data", tmp_path / "g.npz", "--setting", "inductive")
    assert "unseen" not in cli(*start, "--data", tmp_path / "g.npz", *QUICK_FLAGS)
    before, after = (
        saved_format.read(tmp_path / "e", "encoder")[1],
        saved_format.read(tmp_path / "run", "teacher")[1],
    )
    change = np.abs(after["0.convs.0.conv.lin.weight"] - before["convs.0.conv.lin.weight"])
    assert 0 < change.max() < 0.01


@pytest.mark.parametrize("protocol", ["probe", "links", "finetune"])
def test_evaluate_on_one_graph(tmp_path, cli, protocol):
    np.savez(tmp_path / "g.npz", **small_graph())
    flags = "--method", "s2gae", "--protocol", protocol, "--effort", 0.2
    scores = scores_of(cli, tmp_path, "evaluate", "--data", tmp_path / "g.npz", *flags)
    assert scores.keys() == {"untrained", "pretrained"}
    assert min(scores["pretrained"].values()) > 0.65


def noisy_material(folder):
    """Its features tell little without the neighbours'."""
    arrays = small_graph()
    noise = np.random.default_rng(0).normal(size=arrays["x"].shape) * 2
    np.savez(folder / "g.npz", **arrays | {"x": np.float32(arrays["x"] + noise)})
    return load_material(folder / "g.npz", Settings())


def test_validation_nodes_choose_the_settings_and_test_labels_do_not(tmp_path):
    material = noisy_material(tmp_path)
    corpus, graph = material.corpus, material.graph
    wide = replace(initialiser_for("graphmae", corpus), batches=5, others=())
    narrow = replace(wide, architecture=replace(wide.architecture, hidden_channels=1, heads=1))
    y = graph.y.copy()
    y[graph.test] = 0

    def chosen_width(method):
        encoder = best_pretrained(method, corpus, replace(graph, y=y), Session()).encoder
        return infer(encoder, corpus.x, corpus.adjacency).shape[1]

    width = wide.architecture.hidden_channels
    assert chosen_width(narrow.or_else(wide)) == chosen_width(wide.or_else(narrow)) == width
    assert chosen_width(replace(wide, stand_in=narrow).or_else(replace(narrow, stand_in=wide))) == 1


def test_a_probe_smooths_embeddings_where_that_helps(tmp_path):
    material = noisy_material(tmp_path)
    method = replace(initialiser_for("s2gae", material.corpus), batches=1, smoothing=(0,))
    trained = pretrain(method, material.corpus, Session())
    plain, smoothed = (
        probe(trained, replace(method, smoothing=steps), material.graph).score
        for steps in [(0,), (0, 2, 4)]
    )
    assert smoothed > plain


def table(folder, label):
    """A graph of tables with text, whose labels `label` makes from each node's class."""
    arrays, words = small_graph(), ["red apple", "green pear", "blue plum"]
    rows = [
        [f"n{n}", label(y, x), *x[:3], f"a {words[y]} of lot {n % 7}", f"shop {n % 5}", n]
        for n, (x, y) in enumerate(zip(arrays["x"], arrays["y"], strict=True))
    ]
    edges = [[f"n{source}", f"n{target}", target % 2] for source, target in arrays["edge_index"].T]
    header = ["id", "label", "a", "b", "c", "note", "shop", "day"]
    return write_folder(folder, [header, *rows], [["source", "target", "kind"], *edges])


@pytest.mark.parametrize(
    ("task", "label", "measure"),
    [
        ("regression", lambda y, x: 100 + 10 * y + x[5], "r2"),
        ("multilabel", lambda y, x: f"l{y}|l{y + 1}", "average_precision"),
    ],
)
def test_the_probe_takes_every_head(tmp_path, cli, task, label, measure):
    flags = "--task", task, "--text", "note", "--directed", "--edge-type", "kind", "--effort", 0.1
    command = "evaluate", "--data", table(tmp_path / "t", label), "--method", "s2gae", *flags
    assert scores_of(cli, tmp_path, *command)["pretrained"][measure] > 0.8
    with pytest.raises(SystemExit, match=f"is not for {task}"):
        cli(*command, "--protocol", "finetune")


def test_an_encoder_of_text_fits_the_same_table_in_a_run(tmp_path):
    folder = table(tmp_path / "t", lambda y, x: f"c{y}")
    settings = Settings(text=("note",), effort=0.01, seed=3, init=str(tmp_path / "e"))
    rows = pretrain_to_folder(folder, "graphmae", tmp_path / "e", settings, False)
    graph = load_graph(folder, settings)
    saved = saved_encoder(graph, settings)
    again = infer(saved.encoder, saved.scaling.apply(graph.x), graph.adjacency)
    np.testing.assert_allclose(again, rows, atol=1e-5)
    assert (saved.scaling.scale[graph.encoding.features_of("text")] == 1).all()


def test_links_alone_are_a_graph_and_times_are_refused_by_name(tmp_path, cli):
    folder = table(tmp_path / "t", lambda y, x: f"c{y}")
    command = "pretrain", "--method", "graphmae", "--out", tmp_path / "e"
    with pytest.raises(SystemExit, match="--time-column"):
        cli(*command, "--data", folder, "--time-column", "day")
    cli(*command, "--data", folder / "nodes.csv", "--link", "shop", "--effort", 0.01)
    rows = len((folder / "nodes.csv").read_text().splitlines()) - 1
    assert len(np.load(tmp_path / "e/embeddings.npy")) == rows  # and none for a shop


def test_the_paper_recipe_takes_the_authors_encoder(tmp_path, cli):
    np.savez(tmp_path / "g.npz", **small_graph(30))
    command = "pretrain", "--data", tmp_path / "g.npz", "--method", "graphmae2", "--effort", 0.001
    assert "of width 1024" in cli(*command, "--recipe", "paper", "--out", tmp_path / "e")
    assert np.load(tmp_path / "e/ids.npy").tolist() == list(range(30))


@pytest.mark.parametrize("protocol", ["svm", "finetune"])
def test_the_protocols_for_sets_beat_guessing_the_larger_class(real_data, cli, tmp_path, protocol):
    flags = "--method", "graphcl", "--protocol", protocol, "--effort", 0.1
    scores = scores_of(cli, tmp_path, "evaluate", "--data", "mutag", *flags)
    assert scores["pretrained"]["accuracy"] > 0.7
