from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import numpy as safetensors

from builders import write_rows
from networks import HEADS, any_pool, network_on
from rkd.base.errors import RkdError
from rkd.bench.stand_ins import run_knowing_its_rows
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.export.samples import sample_for
from rkd.runtime.example_rows import SAMPLE_FILE, sample_of_graph, user_calls
from rkd.runtime.runner import tensors_of
from rkd.runtime.schema import schema_of
from rkd.runtime.student import Student
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features

NODES = 60
CARDS = [f"41110000000000{n:02d}" for n in range(12)]


@pytest.fixture
def linked(tmp_path):
    """A graph with text ids, a link and typed, weighted edges, and a network that knows most."""
    rng, ids = np.random.default_rng(0), [f"user{n}@example.org" for n in range(NODES)]
    nodes = [[ids[n], "ab"[n % 2], n / 7, ["", *CARDS][n % 13]] for n in range(NODES)]
    edges = [[ids[0], ids[n], "pays", n] for n in range(1, 40)]
    edges += [[ids[n], ids[n + 1], "knows", 2] for n in range(1, 50)]
    write_rows(tmp_path / "g" / "nodes.csv", [["id", "label", "amount", "card"], *nodes])
    write_rows(tmp_path / "g" / "edges.csv", [["source", "target", "kind", "w"], *edges])
    options = DataOptions(link=("card",), edge_type="kind", edge_weight="w")
    graph = load_graph(tmp_path / "g", options)
    keys = np.r_[graph.keys[:50], graph.links[0].keys[:9]]
    store = NodeStore.of(keys, rng.random((len(keys), 3), np.float32))
    pool = replace(any_pool(rng, graph.relations), store=store, labels=0, maxed=1)
    inputs = [Features(graph.x.shape[1]), pool]
    return graph, network_on(inputs, HEADS["threshold"], encoding=graph.encoding)


def test_stand_ins_get_the_real_rows_answers_and_nothing_is_saved_in_the_clear(tmp_path, linked):
    graph, network = linked
    sample_of_graph(graph, network, np.arange(NODES)).save(tmp_path)
    data = (tmp_path / SAMPLE_FILE).read_bytes()
    assert b"4111000" not in data and b"example.org" not in data
    assert not any(key.tobytes() in data for key in graph.links[0].keys[9:])
    sample = sample_for(tmp_path, Student(network))
    assert sample.widths()["degree"].max() == 39
    logits = network.activations(graph.x[sample.nodes], graph.neighbors(sample.nodes))[-1]
    np.testing.assert_allclose(network.activations(sample.x, sample.neighbors)[-1], logits)
    for batch in (1, NODES):
        call, arguments = user_calls(Student(network), sample, batch)
        answers = np.vstack([call(*one) for one in arguments])
        np.testing.assert_allclose(answers, network.head.transform(logits), atol=1e-5)
    Student(network).save(tmp_path / "student")
    with run_knowing_its_rows(tmp_path) as run:
        served = Student.load(run)
        np.testing.assert_allclose(
            served.logits(*sample_for(run, served).user_call()), logits, atol=1e-4
        )


@pytest.mark.parametrize("form", ["dense", "sparse", "columns"])
def test_rows_fit_the_schema(tmp_path, linked, form):
    graph, network = linked
    real = sample_of_graph(graph, network, np.arange(NODES))
    for sample in (real, real.take(NODES - 1, 2), sample_for(tmp_path, Student(network))):
        tensors = tensors_of(sample, schema_of(network, form))
        schema_of(network, form).check(tensors)
        listed = tensors["neighbor_ids"] != "" if form == "columns" else tensors["neighbors"] >= 0
        neighbors = sample.edges() if form == "columns" else sample.neighbors
        assert listed.sum(1).tolist() == np.diff(neighbors.offsets).tolist()
        assert tensors["neighbor_weights"][listed].tolist() == neighbors.weights.tolist()


def test_the_rows_of_a_format_1_run_open(tmp_path):
    student = Student.load(Path(__file__).parent / "format-1" / "context")
    tensors = {"data": np.float32([2]), "indices": np.int32([1]), "indptr": np.int32([0, 1, 1])}
    tensors |= {"neighbors": np.int64([[5, 7, -1], [-1, -1, -1]]), "nodes": np.int64([3, 4])}
    safetensors.save_file(tensors, tmp_path / SAMPLE_FILE)
    sample = sample_for(tmp_path, student)
    assert sample.real and sample.x[0, 1] == 2 and sample.neighbor_lists() == [[5, 7], []]
    safetensors.save_file(tensors | {"indices": np.int32([10**6])}, tmp_path / SAMPLE_FILE)
    with pytest.raises(RkdError, match="damaged or is another student's"):
        sample_for(tmp_path, student)
