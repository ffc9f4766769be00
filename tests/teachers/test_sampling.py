import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkd.student.measures import accuracy
from rkd.teachers import partition as partitioning
from rkd.teachers.encoder import Architecture, Encoder
from rkd.teachers.loop import Schedule
from rkd.teachers.minibatch import GraphSaint, NeighborSampled
from rkd.teachers.operators import adjacency_of, averaging
from rkd.teachers.sampling import Sampler
from rkd.teachers.supervised import GnnDesign, Task


def graph_of(nodes, edges, seed=0):
    return adjacency_of(np.random.default_rng(seed).integers(nodes, size=(2, edges)), nodes)


@given(st.integers(3, 40), st.integers(0, 200), st.integers(1, 6), st.integers(0, 99))
def test_blocks_hold_real_distinct_edges_up_to_the_fanout(nodes, edges, fanout, seed):
    adjacency, rng = graph_of(nodes, edges, seed), np.random.default_rng(seed)
    sampler, targets, dense = Sampler(adjacency), rng.permutation(nodes)[:3], adjacency.toarray()
    inputs, blocks = sampler.neighborhood(targets, [fanout, fanout], rng)
    np.testing.assert_array_equal(inputs[:3], targets)
    for block in blocks:
        rows, columns = inputs[: block.shape[0]], inputs[: block.shape[1]]
        assert (block.toarray() <= dense[np.ix_(rows, columns)]).all()
        np.testing.assert_array_equal(
            block.toarray().sum(1), np.minimum(dense[rows].sum(1), fanout)
        )
    np.testing.assert_array_equal(
        sampler.induced(inputs)[0].toarray(), dense[np.ix_(inputs, inputs)]
    )


def test_each_neighbour_is_equally_likely():
    sampler, rng = (
        Sampler(adjacency_of(np.array([[0] * 7, range(1, 8)]), 8)),
        np.random.default_rng(0),
    )
    drawn = np.concatenate(
        [sampler.neighborhood(np.array([0]), [3], rng)[0][1:] for _ in range(3000)]
    )
    np.testing.assert_allclose(np.bincount(drawn)[1:] / 3000, 3 / 7, atol=0.03)


@pytest.mark.parametrize("most_edges", [10**6, 1000])
def test_clusters_cover_every_node_once_and_follow_communities(monkeypatch, most_edges):
    monkeypatch.setattr(partitioning, "_MOST_EDGES", most_edges)
    rng = np.random.default_rng(0)
    edges = 4 * rng.integers(50, size=(2, 2000)) + rng.integers(4, size=2000)
    clusters = partitioning.partition(adjacency_of(edges, 200), 4, 0)
    np.testing.assert_array_equal(np.sort(np.concatenate(clusters)), np.arange(200))
    assert all(np.bincount(nodes % 4).max() > 0.9 * len(nodes) for nodes in clusters)


def test_graphsaints_aggregation_and_loss_are_unbiased():
    adjacency, values, train = (
        graph_of(60, 200),
        np.random.default_rng(1).normal(size=60),
        np.arange(0, 60, 2),
    )
    task = Task(
        np.zeros((60, 1), "f4"), adjacency, np.zeros(60, int), 2, train, train[:0], accuracy
    )
    teacher = GnnDesign(Architecture("sage"), Schedule(30))
    saint = GraphSaint(Encoder(teacher.architecture, 1, 2), task, teacher, 0)
    totals, unweighted, visits, loss = np.zeros(60), np.zeros(60), np.zeros(60), 0
    for index in range(saint.pool_size):
        nodes, block, weights = saint.subgraph(index)
        assert len(nodes) < 55
        totals[nodes] += block @ values[nodes]
        unweighted[nodes] += averaging(block) @ values[nodes]
        visits[nodes] += 1
        loss += (weights * values[nodes]) @ np.isin(nodes, train)
    exact = averaging(adjacency) @ values
    np.testing.assert_allclose(totals / visits, exact, atol=1e-5)
    assert np.abs(unweighted / visits - exact).max() > 0.05
    assert loss / saint.pool_size == pytest.approx(values[train].mean(), abs=1e-5)


def test_ppr_matches_the_exact_solution():
    adjacency = graph_of(50, 150)
    exact = 0.15 * np.linalg.inv(np.eye(50) - 0.85 * averaging(adjacency).toarray())
    seeds = np.flatnonzero(np.diff(adjacency.indptr))[:10]
    nodes, scores = Sampler(adjacency).local_clusters(seeds, 8, tolerance=1e-7)
    np.testing.assert_allclose(scores, exact[seeds[:, None], nodes], atol=1e-5)
    np.testing.assert_allclose(scores, -np.sort(-exact[seeds])[:, :8], atol=1e-5)


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat", "gin"])
def test_sampled_blocks_average_to_the_models_own_matrix(kind):
    adjacency, nodes, rng = graph_of(12, 40), np.arange(12), np.random.default_rng(0)
    task = Task(np.zeros((12, 1), "f4"), adjacency, nodes % 2, 2, nodes, nodes[:0], accuracy)
    teacher = GnnDesign(Architecture(kind, 4))
    objective = NeighborSampled(Encoder(teacher.architecture, 1, 2), task, teacher, 0)
    exact, mean = objective.model.operator(adjacency).toarray()[:5], np.zeros((5, 12))
    for _ in range(400):
        inputs, (block,) = objective.sampler.neighborhood(nodes[:5], [3], rng)
        sampled = objective.propagation(inputs, block).toarray()
        np.testing.assert_allclose(sampled.diagonal(), exact.diagonal())
        mean[:, inputs] += sampled / 400
    np.testing.assert_allclose(mean, exact, rtol=0.2)
