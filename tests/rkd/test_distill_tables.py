"""Distilling tables, on synthetic graphs with planted signals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import rkd
from distilling import examples_of
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.distill import distill, fit
from rkd.distill.context.episodes import Episode, episodes
from rkd.distill.context.listener import LearningEncoder, Listening, second_hop
from rkd.distill.mixture import Mixture
from rkd.distill.model import Design, Mlp
from rkd.distill.refresh import with_store_of
from rkd.student import saved_network
from rkd.student.node_encoder import with_nodes

CPU, ROWS = torch.device("cpu"), 900
QUICK = {"effort": 0.15, "progress": False, "student": "context", "device": "cpu"}
MEANING = {"directed": True, "edge_type": "kind", "edge_weight": "amount"}


def write(folder, nodes, edges=None):
    folder.mkdir(exist_ok=True)
    nodes.to_csv(folder / "nodes.csv", index=False)
    if edges is None:
        return folder / "nodes.csv"
    edges.to_csv(folder / "edges.csv", index=False)
    return folder


def random_tables(seed=0, rows=ROWS, degree=3):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame(
        {"id": range(rows), "a": rng.normal(size=rows), "b": rng.normal(size=rows)}
    )
    ends = np.unique(rng.integers(rows, size=(degree * rows, 2)), axis=0)
    edges = pd.DataFrame(ends[ends[:, 0] != ends[:, 1]], columns=["source", "target"])
    count = len(edges)
    return nodes, edges.assign(
        kind=rng.choice(["pays", "knows"], count), amount=rng.choice([1, 30], count)
    )


def linked_table(rows=ROWS, seed=0):
    """The label is the card's own effect, plus a bend in one column."""
    rng = np.random.default_rng(seed)
    card, a = rng.integers(60, size=rows), rng.normal(size=rows)
    return pd.DataFrame(
        {
            "id": range(rows),
            "card": 4_000_123_400_005_000 + card,
            "shop": rng.choice([*"pqrstu", ""], rows),
            "a": a,
            "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(rows) // 2, "h"),
            "label": 1000 + np.sin(card) + np.abs(a) + 0.1 * rng.normal(size=rows),
        }
    )


def heard_mean(nodes, edges, listener, speaker, weights):
    said = pd.DataFrame({"sum": nodes.a.to_numpy()[edges[speaker]] * weights, "weight": weights})
    totals = said.groupby(edges[listener].to_numpy()).sum().reindex(nodes.id)
    return (totals["sum"] / totals["weight"]).fillna(0).to_numpy()


def both_ways(edges):
    return pd.concat(
        [edges, edges.rename(columns={"source": "target", "target": "source"})], ignore_index=True
    )


def planted(signal, nodes, edges):
    """A label that only this part of the edges' meaning explains."""
    if signal == "directed":
        ends, ones = ("source", "target"), np.ones(len(edges))
        return heard_mean(nodes, edges, *ends, ones) - heard_mean(nodes, edges, *ends[::-1], ones)
    edges = both_ways(edges)
    if signal == "count":
        return np.log1p(np.bincount(edges.source, minlength=len(nodes)))
    if signal == "edge_weight":
        plain = heard_mean(nodes, edges, "source", "target", np.ones(len(edges)))
        return heard_mean(nodes, edges, "source", "target", edges.amount.to_numpy()) - plain / 2
    each = [part for _, part in edges.groupby("kind")]
    means = [heard_mean(nodes, part, "source", "target", np.ones(len(part))) for part in each]
    return means[0] - means[1]


def unseen_r2(data, **settings):
    return distill(data, task="regression", **QUICK | settings).report["student"]["unseen"]["r2"]


@pytest.mark.parametrize("signal", ["directed", "edge_type", "edge_weight", "count"])
def test_each_part_of_an_edges_meaning_is_used(tmp_path, signal):
    nodes, edges = random_tables()
    data = write(tmp_path, nodes.assign(label=planted(signal, nodes, edges)), edges)
    with_it, without = (
        ({}, {"student": "mlp"}) if signal == "count" else ({signal: MEANING[signal]}, {})
    )
    assert unseen_r2(data, effort=0.3, **with_it) > max(
        0.6, unseen_r2(data, effort=0.3, **without) + 0.25
    )


def test_a_linked_table_is_answered_from_the_raw_row_and_holds_no_value(tmp_path):
    table = linked_table().drop(columns="time")
    settings = {"link": ["card", "shop"], "task": "regression"}
    student = distill(write(tmp_path, table[:800]), tmp_path / "run", **QUICK | settings)
    new = table[800:].drop(columns="label")
    assert np.abs(rkd.load(tmp_path / "run").predict(new) - table.label[800:]).mean() < 0.3
    assert np.abs(student.predict(new.assign(card=7)) - table.label[800:]).mean() > 0.45
    assert len(student.network.pool.store.merged().keys) == 60 + 6
    saved = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*.*"))
    assert b"400012340000" not in saved and np.int64(table.card[0]).tobytes() not in saved


def graph_with_everything(tmp_path, change=lambda table: table, timed=False):
    table, edges = change(linked_table(240)), random_tables(rows=240)[1]
    table["split"] = np.where(table.id % 4, "train", "val")
    options = {
        "link": ("card", "shop"),
        "task": "regression",
        "time_column": "time" if timed else None,
    }
    return load_graph(write(tmp_path, table, edges), DataOptions(**options, **MEANING))


def untrained(graph):
    """Examples that hear through a random node encoder, their neighbourhoods, and that encoder."""
    examples, around = examples_of(graph, student="context", effort=0.01)
    torch.manual_seed(0)
    encoder = LearningEncoder(around.entities, np.ones_like(examples.inputs.gain), 16, 0.0)
    return around.heard_by(examples.clean, encoder.pool()), around, encoder


def random_mlp(examples, pool):
    design = Design(hidden=16, layers=3, residual=True, heard_as="whitened")
    mlp = Mlp(design, examples, pool, CPU, own_gain=0.25)
    for weight in mlp.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return mlp


def with_rows(network, around, present):
    return network.with_store(around.entities.store(network.pool.encoder, present))


@pytest.mark.parametrize("noise", [False, True])
def test_columns_of_noise_are_quietened_and_telling_ones_are_not(noise):
    rng = np.random.default_rng(0)
    table, x = linked_table(400)[["card"]], rng.normal(size=(400, 40))
    label = np.sin(table.card % 60) + rng.normal(size=400) if noise else x.sum(axis=1)
    table = table.join(pd.DataFrame(x).add_prefix("x")).assign(label=label)
    graph = load_graph(table, DataOptions(link=("card",), task="regression"))
    examples, _ = examples_of(graph, student="context", effort=0.5)
    assert (examples.context.own_gain < 1) == noise


@pytest.mark.parametrize("timed", [False, True])
def test_a_row_hears_neither_its_own_label_nor_a_later_row(tmp_path, timed):
    graph = graph_with_everything(tmp_path, timed=timed)
    (examples, around, encoder), rows = untrained(graph), np.arange(graph.num_nodes)

    def heard_by(row, changed):
        entities = replace(around.entities, graph=changed)
        elsewhere = replace(
            around,
            statistics=replace(around.statistics, entities=entities),
            one_pass=lambda _: episodes(entities, rows, 0, np.random.default_rng(0)),
        )
        batch = elsewhere.heard_by(examples, encoder.pool()).batch(np.array([row]))
        return np.r_[batch.heard[0], batch.statistics[0]]

    for row in (101, 150, 200):
        others = (graph.times >= graph.times[row]) & (rows != row) if timed else rows < 0
        y = np.where(others | (rows == row), graph.y + 50, graph.y)
        changed = replace(graph, y=y, x=graph.x + np.float32(3 * others[:, None]))
        np.testing.assert_array_equal(heard_by(row, changed), heard_by(row, graph))
        earlier = replace(graph, y=np.where(rows < 90, graph.y + 50, graph.y))
        assert np.nanmax(np.abs(heard_by(row, earlier) - heard_by(row, graph))) > 1


@pytest.mark.parametrize("sparse_below", [0.0, 1.1])
def test_new_rows_are_heard_alike_by_the_encoder_the_examples_and_the_saved_network(
    tmp_path, monkeypatch, sparse_below
):
    monkeypatch.setattr("rkd.distill.context.groups._SPARSE_BELOW", sparse_below)
    graph, new, present = graph_with_everything(tmp_path), np.arange(200, 240), np.arange(240) < 200
    examples, around, encoder = untrained(graph)
    mlp, episode = random_mlp(examples, encoder.pool()), Episode.of(around.entities, new, present)
    arriving = replace(around, one_pass=lambda _: [episode]).heard_by(examples, encoder.pool())
    heard = to_dense(arriving.context.heard.of(np.arange(40), 0))
    hops = Listening(encoder, mlp, examples, around.rows, 0).hops(episode, np.random.default_rng(0))
    in_torch = encoder(hops)
    np.testing.assert_allclose((in_torch @ torch.eye(heard.shape[1])).detach(), heard, atol=1e-4)
    expected = mlp.eval()(replace(hops.queries, heard=in_torch))[0].detach().numpy()
    network = with_rows(mlp.network(Mixture.even(1, graph.head)), around, present)
    actual = network.activations(graph.x[new], graph.neighbors(new))[-1]
    assert np.abs(actual - expected).max() < 0.1 * expected.std()  # weights are rounded to 8 bits


def test_the_encoder_learns_every_part_of_a_pass_and_keeps_few(tmp_path):
    examples, around, encoder = untrained(graph_with_everything(tmp_path))
    listening = Listening(encoder, random_mlp(examples, encoder.pool()), examples, around.rows, 0)
    listening.size, listening.steps_per_epoch, made, hops = 8, 30, [], listening.hops
    listening.hops = lambda part, rng: made.append(part.queries) or hops(part, rng)
    for epoch in range(2):
        listening.begin_epoch(epoch, None)
        for step in range(30):
            listening(step, None)
            assert len(listening.made) <= 8 < len(listening.parts)
    np.testing.assert_array_equal(np.sort(np.concatenate(made)), around.rows[examples.train])


def test_a_noisy_copy_takes_whole_columns_from_another_row_and_is_the_same_each_time(tmp_path):
    examples, rows = examples_of(graph_with_everything(tmp_path))[0], np.arange(240)
    clean, noisy, again, other = (examples.batch(rows, version) for version in (0, 4, 4, 5))
    np.testing.assert_array_equal(noisy.features, again.features)
    np.testing.assert_array_equal(noisy.features[5:9], examples.batch(rows[5:9], 4).features)
    assert not np.array_equal(noisy.features, other.features)
    changed = noisy.features[:, 0] != clean.features[:, 0]
    assert 0.1 < changed.mean() < 0.3
    order = np.argsort(clean.features[:, 0])
    places = np.interp(noisy.features[:, 0], clean.features[order, 0], clean.places[order, 0])
    np.testing.assert_allclose(noisy.places[:, 0], places, atol=1e-4)


def test_an_added_row_gets_the_vector_that_a_refresh_gives_it(tmp_path):
    graph, last = graph_with_everything(tmp_path), np.array([239])
    examples, around, encoder = untrained(graph)
    network = random_mlp(examples, encoder.pool()).network(Mixture.even(1, graph.head))
    before = with_rows(network, around, np.arange(240) < 239)
    request = graph.keys[last], graph.x[last], graph.neighbors(last)
    added = with_nodes(before, *request, graph.y[last], np.zeros((1, 1)))
    again = with_nodes(added, *request, None, np.zeros((1, 1)))
    keys = np.r_[graph.keys[last], graph.links[0].keys[graph.links[0].values[last]]]
    refreshed, messages = (
        with_store_of(before, graph).pool.store.lookup(keys)[1],
        before.pool.encoder.message_columns,
    )
    for network in (added, again):  # the second time it keeps its label, and is not counted twice
        vectors = network.pool.store.lookup(keys)[1]
        np.testing.assert_allclose(vectors[0, messages], refreshed[0, messages], atol=1e-4)
        np.testing.assert_allclose(
            vectors[:, messages.stop :], refreshed[:, messages.stop :], atol=1e-5
        )
    assert not np.allclose(before.pool.store.lookup(keys[1:])[1], vectors[1:])


def test_a_large_second_hop_is_sampled_evenly(tmp_path, monkeypatch):
    entities = untrained(graph_with_everything(tmp_path))[1].entities
    monkeypatch.setattr("rkd.distill.context.listener._MOST_GATHERED", 800)
    episode, everyone = (
        Episode.of(entities, np.arange(0), np.ones(240, bool)),
        np.arange(len(entities.keys)),
    )
    samples = [second_hop(episode, everyone, np.random.default_rng(seed)) for seed in range(300)]
    np.testing.assert_array_equal(np.diff(samples[0].indptr), episode.tallies[:, -1].clip(max=2))
    shares = (2 / episode.tallies[:, -1:].clip(2)) * entities.members.toarray()
    np.testing.assert_allclose(sum(samples).toarray() / 300, shares, atol=0.13)


def test_a_users_own_logits_teach_a_linked_table(tmp_path):
    table = linked_table(300).assign(split=np.resize(["train", "train", "val", "test"], 300))
    taught = (table.label - table.label.mean()) / table.label.std()
    settings = {
        "link": ["card"],
        "task": "regression",
        "teacher_logits": taught.to_numpy()[:, None],
    }
    report = distill(write(tmp_path, table), **QUICK | settings).report
    assert report["teacher"]["name"] == "given logits" and report["teacher"]["seen"]["r2"] > 0.95
    assert report["student"]["seen"]["r2"] > 0.6


def test_the_paper_recipe_takes_a_linked_table(tmp_path):
    settings = {"link": ["card"], "task": "regression", "recipe": "paper", "teacher": "sage"}
    report = distill(write(tmp_path, linked_table(400)), **QUICK | settings).report
    assert report["teacher"]["name"] == "sage" and report["student"]["seen"]["r2"] > 0.3


def test_fit_learns_every_row_of_a_frame_and_measures_nothing():
    table = linked_table().drop(columns="time")
    student = fit(table[:800], link=["card"], task="regression", effort=0.15)
    assert student.report is None
    tallied = student.network.pool.store.merged().vectors[:, -4]
    assert np.expm1(2 * tallied).round().sum() == 800
    assert (
        np.abs(student.predict(table[800:].drop(columns="label")) - table.label[800:]).mean() < 0.3
    )


def test_a_large_table_is_learned_from_a_sample_and_tested_on_all(tmp_path, monkeypatch):
    monkeypatch.setattr("rkd.data.options.MOST_ROWS", 300)
    report = distill(
        write(tmp_path, linked_table()), link=["card"], task="regression", **QUICK
    ).report
    assert report["student"]["val"]["nodes"] < report["data"]["val"] == 180
    assert all(report[model]["unseen"]["nodes"] == 180 for model in ("student", "teacher", "trees"))
    assert report["student"]["unseen"]["r2"] > 0.6


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_test_labels_change_nothing_that_is_saved(tmp_path, task):
    nodes, edges = random_tables(rows=300)
    tags = np.char.add(np.where(nodes.a > 0, "up", "down"), np.where(nodes.b > 0, "|left", ""))
    label = {
        "classification": np.where(nodes.a > 0.8, "bad", "ok"),
        "multilabel": tags,
        "regression": nodes.a,
    }
    nodes = nodes.assign(label=label[task], split=np.resize(["train", "train", "val", "test"], 300))
    shuffled, test = nodes.copy(), nodes.split == "test"
    shuffled.loc[test, "label"] = nodes.label[test].to_numpy()[::-1]
    first, second = (
        distill(
            write(tmp_path, table, edges), task=task, **QUICK | {"effort": 0.1, "directed": True}
        )
        for table in (nodes, shuffled)
    )
    np.testing.assert_equal(*(saved_network.described(one.network) for one in (first, second)))
    assert first.profile == second.profile
    assert len(first.network.pool.store.merged().keys) == 300  # the hidden nodes too
    measure = first.report["measure"]
    assert (
        first.report["student"]["unseen"][measure]
        > second.report["student"]["unseen"][measure] + 0.1
    )


@pytest.mark.parametrize(
    ("asked", "title"),
    [
        ({"teacher": "gcn"}, "gcn"),
        ({"teacher": "sampled-sage"}, "sage on neighbors"),
        ({"teacher": "cluster-gcn"}, "sage on clusters"),
        ({"teacher": "graphsaint"}, "sage on walks"),
        ({"init": "graphmae"}, "pretrained gat"),
    ],
)
def test_a_gnn_that_is_asked_for_joins_the_teachers(tmp_path, asked, title):
    data = write(tmp_path, linked_table(300))
    settings = {"link": ["card"], "task": "regression", "effort": 0.1, **asked}
    report = distill(data, **QUICK | settings).report
    assert set(report["teacher"]["weights"]) == {"table network", "boosted trees", title}
    assert report["teacher"]["unseen"]["r2"] > 0.3


def test_refresh_brings_new_values_and_labels(tmp_path, cli):
    table = linked_table()
    old = table[table.card % 2 == 0]
    distill(
        write(tmp_path / "old", old), tmp_path / "run", link=["card"], task="regression", **QUICK
    )
    cli(
        "refresh",
        tmp_path / "run",
        "--data",
        write(tmp_path / "today", table[:800]),
        "--out",
        tmp_path / "next",
    )
    new = table[800:][table.card[800:] % 2 == 1]
    stale, fresh = (
        np.abs(rkd.load(tmp_path / run).predict(new.drop(columns="label")) - new.label).mean()
        for run in ("run", "next")
    )
    assert fresh < 0.6 * stale
    with pytest.raises(SystemExit, match="already holds a run"):
        cli(
            "refresh",
            tmp_path / "run",
            "--data",
            tmp_path / "today/nodes.csv",
            "--out",
            tmp_path / "next",
        )


@pytest.mark.parametrize("asked", [{"init": "graphmae"}, {"recipe": "paper"}, {"teacher": "gcn"}])
def test_a_gnn_is_refused_where_it_would_hear_later_rows(tmp_path, asked):
    settings = {"link": ["card"], "task": "regression", "time_column": "time", **asked}
    with pytest.raises(rkd.RkdError, match="would hear later rows"):
        distill(write(tmp_path, linked_table(60)), **QUICK | settings)


def test_a_table_of_links_alone_is_enough(tmp_path, cli):
    table, run = linked_table()[["card", "shop", "label"]], tmp_path / "run"
    settings = {"link": ["card", "shop"], "task": "regression"}
    student = distill(write(tmp_path, table), run, **QUICK | settings)
    assert student.report["student"]["unseen"]["r2"] > 0.4
    cli("predict", run, tmp_path / "nodes.csv", "--out", tmp_path / "answers.csv")
    row = {"card": int(table.card[0]), "shop": table.shop[0]}
    written = pd.read_csv(tmp_path / "answers.csv").prediction[0]
    np.testing.assert_allclose(student.predict(row), [written], rtol=1e-6)
    assert set(student.explain(row)[0]) == {"card", "shop"}
    cli("export", run, "--out", tmp_path / "student.onnx")


ODD_TABLES = {
    "a dozen rows": lambda t: t[:12],
    "one card": lambda t: t.assign(card=1),
    "every card new": lambda t: t.assign(card=t.id),
    "few cards given": lambda t: t.assign(card=t.card.astype(str).where(t.id % 20 == 0)),
    "three days": lambda t: t.assign(time=t.time.dt.floor("D")),
    "a class seen once": lambda t: t.assign(label=np.where(t.id, np.where(t.a > 0, "p", "q"), "r")),
    "few labels": lambda t: t.assign(label=t.label.where(t.id % 10 == 0)),
    "constant columns": lambda t: t.assign(a=1.0, shop="p"),
}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", ODD_TABLES)
def test_an_odd_table_gives_a_student(tmp_path, name, timed):
    table = ODD_TABLES[name](linked_table(120))
    task = "regression" if table.label.dtype.kind == "f" else "classification"
    settings = {"link": ["card"], "task": task, "time_column": "time" if timed else None}
    student = distill(write(tmp_path, table), **QUICK | settings | {"effort": 0.03})
    later = table.drop(columns="label").assign(time=table.time.max())
    assert np.abs(student.logits(later)).max() < 100


def test_no_refit_keeps_validation_labels_out_of_the_store(tmp_path):
    table = linked_table(200).assign(split=np.resize(["train", "train", "val", "test"], 200))
    table["label"] = np.where(table.a > 0, "p", "q")
    other = table.assign(label=table.label.where(table.split != "val", np.roll(table.label, 4)))
    settings = QUICK | {"link": ["card"], "refit": False, "effort": 0.05}
    students = (distill(write(tmp_path, one), **settings) for one in (table, other))
    pools = [one.network.pool for one in students]
    unlearned = slice(pools[0].encoder.message_columns.stop, None)
    np.testing.assert_array_equal(*(pool.store.merged().vectors[:, unlearned] for pool in pools))


def test_a_context_student_flags_the_share_that_was_asked_for(tmp_path):
    table, rng = linked_table(24_000), np.random.default_rng(0)
    table["label"] = np.int64(table.label + rng.normal(size=len(table)) > 1002.5)
    data = write(tmp_path, table[:6000].drop(columns="time"))
    student = distill(data, link=["card"], aim="share=0.05", **QUICK)
    flagged = np.asarray(student.predict(table[6000:].drop(columns="label"))).astype(int)
    assert flagged.mean() == pytest.approx(0.05, abs=0.012)
