from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.nn import functional

from builders import random_rows, small_graph
from rkd.base.errors import RkdError
from rkd.data.datasets.graph_sets import read_graph_set
from rkd.teachers.catalog import FULL_BATCH
from rkd.teachers.loop import Session, fit
from rkd.teachers.operators import adjacency_of, with_loops
from rkd.teachers.pretrain import augment, losses, protocols
from rkd.teachers.pretrain import corpus as corpora
from rkd.teachers.pretrain.corpus import Corpus
from rkd.teachers.pretrain.edges import mask_edges, non_edges
from rkd.teachers.pretrain.gpa import PAIRS, hypergradient
from rkd.teachers.pretrain.graphmae import Corruption, Decoder
from rkd.teachers.pretrain.perturbgcl import weight_prune
from rkd.teachers.pretrain.registry import (
    INITIALISERS,
    embeddings,
    initialiser_for,
    pretrain,
    schedule_of,
    untrained,
)
from rkd.teachers.sparse import Sparse, as_features

CPU = torch.device("cpu")


def one_graph():
    arrays = small_graph(90)
    return Corpus(
        sp.csr_array(arrays["x"] * (arrays["x"] > 0.5)), adjacency_of(arrays["edge_index"], 90)
    )


def rings(count=24, size=10):
    nodes = np.arange(count * size)
    edges = np.stack([nodes, nodes // size * size + (nodes + 1) % size])
    return Corpus(1 + random_rows(len(nodes), 5, 1), adjacency_of(edges, len(nodes)), nodes // size)


def small(name, corpus, kind=None, paper=False):
    method = initialiser_for(name, corpus, kind=kind, paper=paper)
    return replace(
        method,
        architecture=replace(method.architecture, hidden_channels=16),
        batches=30,
        learning_rate=0.01,
    )


def test_losses_by_hand():
    eye, flipped = torch.eye(2), torch.tensor([[1.0, 0], [1, 1]])
    assert float(losses.scaled_cosine_error(torch.tensor([1, 0.5, -1]), 2)) == pytest.approx(
        4.25 / 3
    )
    assert float(losses.info_nce(eye, 3 * eye, 0.5)) == pytest.approx(np.log(1 + np.exp(-2)))
    torch.testing.assert_close(
        losses.graph_contrast(eye, flipped, 0.5), torch.tensor([2**0.5 - 2, -(2**0.5)])
    )
    assert float(losses.edge_loss(torch.tensor([0.0]), torch.tensor([np.log(3)]))) == pytest.approx(
        np.log(8)
    )
    # In blocks of two, a row meets one negative however many rows there are.
    assert float(losses.info_nce(torch.eye(6), torch.eye(6), 0.5, block=2)) == pytest.approx(
        np.log(1 + np.exp(-2))
    )


def test_weight_prune_drops_the_smallest_of_all_layers():
    weights = {"a": torch.tensor([[1.0, -4], [3, -2]]), "b": torch.tensor([5.0, -6])}
    pruned = weight_prune(weights, 0.5)
    assert (pruned["a"].tolist(), pruned["b"].tolist()) == ([[0, -4], [0, 0]], [5, -6])


def test_one_of_perturbgcls_branches_is_pruned():
    corpus = one_graph()
    objective = untrained(small("perturbgcl", corpus), corpus, Session())
    objective.most_steps, objective.masked_columns, objective.masked_edges = 1, 0.0, 0.0
    codes = objective.corpus.encoded(objective.encoder)[-1]
    identical = losses.info_nce(codes, codes, objective.temperature).item()
    objective.pruned = 0.0
    assert objective(0, np.random.default_rng(0)).item() == pytest.approx(identical)
    objective.pruned = 0.9
    assert objective(0, np.random.default_rng(0)).item() > identical + 0.05


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_decoders_shortcut_equals_a_real_gat(form):
    torch.manual_seed(0)
    graph, decoder, codes, nodes = (
        one_graph(),
        Decoder(6, 12).eval(),
        torch.randn(90, 6),
        np.arange(0, 90, 3),
    )
    decoder.gat.conv.bias.data.normal_()
    x, edge_index = (
        graph.x.toarray(),
        torch.from_numpy(np.array(graph.adjacency.nonzero(), np.int64)),
    )
    expected = functional.cosine_similarity(
        decoder.gat.conv(codes, edge_index), torch.from_numpy(x)
    )[nodes]
    hop = Sparse.of(with_loops(graph.adjacency), CPU)
    found = decoder.cosines([codes], hop, as_features(form(x), CPU), torch.from_numpy(nodes))
    torch.testing.assert_close(found[0], expected, atol=1e-5, rtol=1e-4)
    masked, token = torch.arange(90.0) % 2, torch.randn(12)
    sources = torch.randperm(90)
    replaced = Corruption(masked, token, sources)(as_features(form(x), CPU)) @ torch.eye(12)
    torch.testing.assert_close(
        replaced, torch.where(masked[:, None] > 0, token, torch.from_numpy(x)[sources])
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("graphmae2", (2000, 1024, 1e-3, 2e-4)),
        ("graphmae", (1500, 512, 1e-3, 2e-4)),
        ("perturbgcl", (100, 512, 5e-4, 1e-5)),
    ],
)
def test_the_paper_recipe_has_the_authors_length_width_rate_and_decay(name, expected):
    method = initialiser_for(name, one_graph(), paper=True)
    width = method.architecture.hidden_channels
    assert (method.batches, width, method.learning_rate, method.weight_decay) == expected


def test_the_target_network_is_a_moving_average():
    objective = untrained(small("graphmae2", one_graph()), one_graph(), Session())
    online, target = (
        next(model.parameters()) for model in (objective.encoder, objective.target_encoder)
    )
    before = target.clone()
    online.data.add_(1)
    objective.momentum = 0.99
    objective.after_update()
    torch.testing.assert_close(target, before + 0.01)


@pytest.mark.parametrize("directed", [False, True])
def test_masked_edges_are_hidden(directed):
    adjacency = one_graph().adjacency
    left, hidden = mask_edges(one_graph(), 0.5, directed, np.random.default_rng(0))
    visible = left.adjacency
    assert not visible.toarray()[hidden[1], hidden[0]].any()
    assert visible.toarray()[hidden[0], hidden[1]].any() == directed
    assert visible.nnz + hidden.shape[1] * (2 - directed) == adjacency.nnz


@given(st.integers(0, 1000), st.integers(1, 12))
def test_negatives_are_non_edges_within_one_graph(seed, size):
    graphs = rings(5, size)
    sources, targets = non_edges(graphs, np.arange(5 * size), np.random.default_rng(seed))
    assert (sources // size == targets // size).all()
    assert not (graphs.adjacency.toarray() | np.eye(5 * size, dtype=bool))[sources, targets].any()
    assert len(sources) >= 4 * size or size < 6  # a ring of three has no non-edge at all


def test_held_out_links_are_not_trained_on():
    adjacency = one_graph().adjacency
    left, positive, negative = protocols.hold_out_links(one_graph(), np.random.default_rng(0))
    visible = left.adjacency
    assert (
        adjacency[*positive].all()
        and not visible[*positive].any()
        and not adjacency[*negative].any()
    )


def test_each_augmentation_changes_a_fifth_of_each_graph():
    graphs, rng = rings(), np.random.default_rng(0)
    same, dropped, perturbed, local, masked = (
        change(graphs, rng) for change in augment.AUGMENTATIONS
    )
    assert same is graphs and len({tuple(pair) for pair in PAIRS}) == 15
    assert set(np.diff(dropped.bounds)) == set(np.diff(local.bounds)) == {8}
    assert local.adjacency.nnz == 24 * 14 > dropped.adjacency.nnz  # an unbroken arc of each ring
    rows, columns = perturbed.adjacency.nonzero()
    assert (rows // 10 == columns // 10).all() and (
        perturbed.adjacency != graphs.adjacency
    ).nnz > 24
    assert (~masked.x.any(axis=1)).reshape(24, 10).sum(1).tolist() == [2] * 24


def test_gpas_finite_difference_matches_autograd():
    torch.manual_seed(0)
    w, theta, data = (torch.randn(4, dtype=torch.float64, requires_grad=True) for _ in range(3))

    def loss(w, shift):
        return (theta * w).softmax(0) @ (w * data.detach() + shift).sin()

    stepped = w - 0.5 * torch.autograd.grad(loss(w, 0), w, create_graph=True)[0]
    (exact,), (first_order,) = (
        torch.autograd.grad(loss(at, 1), theta) for at in (stepped, stepped.detach())
    )
    before = w.detach().clone()
    (found,) = hypergradient(lambda: loss(w, 0), lambda: loss(w, 1), [w], [theta], 0.5)
    torch.testing.assert_close(found, exact, atol=1e-5, rtol=1e-3)
    assert not torch.allclose(first_order, exact, atol=1e-3)
    assert torch.equal(w, before)


def test_gpas_selector_learns_which_pair_is_easiest():
    corpus = replace(rings(40), x=np.float32(np.random.default_rng(0).normal(size=(400, 5))))
    objective = untrained(small("gpa", corpus), corpus, Session())
    objective.selector_optimizer.rate = 0.01
    views = augment.joined(
        [change(corpus, np.random.default_rng(1)) for change in augment.AUGMENTATIONS * 2]
    )
    before = objective.relaxed_loss(views).item()
    for epoch in range(2):
        objective.begin_epoch(epoch, np.random.default_rng(epoch))
    assert objective.relaxed_loss(views).item() < before - 0.01


def test_batch_norm_ends_with_the_statistics_of_clean_graphs():
    corpus = rings()
    encoder = pretrain(small("perturbgcl", corpus), corpus, Session()).encoder
    settled = corpus.encoded(encoder)[0]
    torch.testing.assert_close(settled, corpus.encoded(encoder.train())[0], atol=0.02, rtol=0.01)


@pytest.mark.parametrize("name", INITIALISERS)
@pytest.mark.parametrize("shape", ["graph", "clusters", "set"])
def test_every_initialiser_lowers_its_loss(monkeypatch, name, shape):
    if shape == "clusters":
        monkeypatch.setattr(corpora, "MOST_NODES_IN_ONE_BATCH", 80)
        monkeypatch.setattr(corpora, "_CLUSTER_SIZE", 10)
        monkeypatch.setattr(corpora, "_CLUSTERS_IN_A_BATCH", 6)
    monkeypatch.setattr("rkd.teachers.pretrain.gpa.GRAPHS_IN_A_BATCH", 16)
    corpus = rings() if shape == "set" else one_graph()
    method = small(name, corpus)
    objective = untrained(method, corpus, Session())

    def loss_on_fixed_batches():
        torch.manual_seed(0)
        return sum(objective.train()(0, np.random.default_rng(n)).item() for n in range(8))

    before = loss_on_fixed_batches()
    fit(objective, schedule_of(method), Session(), name)
    assert loss_on_fixed_batches() < before
    assert len(embeddings(objective.encoder, corpus, method.all_layers)) == (
        24 if shape == "set" else 90
    )


@pytest.mark.parametrize("name", INITIALISERS)
@pytest.mark.parametrize("corpus", [one_graph, rings])
def test_every_paper_recipe_takes_a_step(name, corpus):
    objective = untrained(small(name, corpus(), paper=True), corpus(), Session()).train()
    objective(0, np.random.default_rng(0)).backward()
    assert all(p.grad.abs().sum() > 0 for p in objective.encoder.parameters() if p.dim() == 2)


def test_on_mutag_pretraining_matches_two_views_of_a_molecule(real_data):
    corpus = Corpus(*read_graph_set("mutag")[:3])
    method, rng = initialiser_for("graphcl", corpus), np.random.default_rng(0)
    views = augment.drop_nodes(corpus, rng), augment.subgraph(corpus, rng)

    def share_of_nearer_strangers(objective):
        distances = cdist(*(objective.embed(view).detach() for view in views), "cosine")
        return (distances < distances.diagonal()[:, None]).mean()

    objective = pretrain(method, corpus, Session())
    trained = share_of_nearer_strangers(objective)
    fresh = untrained(method, corpus, Session())
    before = share_of_nearer_strangers(fresh)
    objective.encoder = fresh.encoder  # the trained projection head must not be enough
    assert trained < 0.8 * min(before, share_of_nearer_strangers(objective))


@pytest.mark.parametrize("name", ["graphmae2", "s2gae", "perturbgcl", "gpa"])
@pytest.mark.parametrize("kind", FULL_BATCH)
def test_every_teachers_layers_get_a_gradient(name, kind):
    corpus = one_graph()
    if (name, kind) == ("s2gae", "sgc"):
        with pytest.raises(RkdError, match="has only one"):
            untrained(small(name, corpus, kind), corpus, Session())
        return
    objective = untrained(small(name, corpus, kind), corpus, Session()).train()
    objective(0, np.random.default_rng(0)).backward()
    assert all(p.grad.abs().sum() > 0 for p in objective.encoder.parameters() if p.dim() == 2)
