"""Targets, splits, links and edges with meaning, from tables and from arrays."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from builders import small_graph
from rkd import RkdError
from rkd.base.arrays import is_sparse, to_dense
from rkd.data.datasets.payments import payments, write_payments
from rkd.data.load import load_graph_like
from rkd.data.relations import EdgeKinds, EdgeList
from rkd.data.splits import hidden_fifth, hidden_nodes
from rkd.student.head import Classes, Labels, Regression
from rkd.student.neighbors import Relation
from table_files import COUNT, columns, cycled, read, student_for, write_columns, write_graph

SPLIT = ["train"] * 20 + ["val"] * 10 + ["test"] * 10
TYPED = [
    ["src", "dst", "kind", "amount", "memo"],
    [0, 1, "pays", 2, ""],
    [0, 1, "pays", 3, ""],
    [1, 0, "pays", 4, ""],
    [2, 0, "owns", 1, ""],
    [3, 3, "owns", 9, ""],
]
MEANING = {"directed": True, "edge_type": "kind", "edge_weight": "amount"}


def heard(graph):
    return {e.relation.name: dict(e.matrix.todok().items()) for e in graph.edges}


def test_types_directions_and_weights(tmp_path):
    graph = read(write_graph(tmp_path, TYPED), **MEANING)
    assert heard(graph) == {
        "owns:in": {(0, 2): 1},
        "owns:out": {(2, 0): 1},
        "pays:in": {(1, 0): 5, (0, 1): 4},
        "pays:out": {(0, 1): 5, (1, 0): 4},
    }
    assert graph.notes == ("Edge columns that are not used: memo.",)
    assert heard(read(tmp_path, edge_weight="amount"))["edges"][0, 1] == 9
    assert list(heard(read(tmp_path, directed=True))) == ["in", "out"]


def test_arrays_have_the_same_relations(tmp_path):
    source, target, kind, amount, _ = map(np.array, zip(*TYPED[1:], strict=True))
    edges = {"edge_index": np.stack([source, target]), "kind": kind, "amount": amount}
    np.savez(tmp_path / "g.npz", **small_graph() | edges)
    tables = read(write_graph(tmp_path / "g", TYPED), **MEANING)
    assert heard(read(tmp_path / "g.npz", **MEANING)) == heard(tables)


@given(
    edges=st.lists(st.tuples(*[st.integers(0, 2)] * 4), max_size=12),
    directed=st.booleans(),
)
def test_heard_matches_a_count_by_hand(edges, directed):
    listed, expected = Counter(), Counter()
    for source, target, kind, weight in edges:
        listed[kind, source, target] += weight * (source != target)
    for (kind, source, target), weight in (+listed).items():
        if directed:
            expected[2 * kind, target, source] = expected[2 * kind + 1, source, target] = weight
        else:
            back = listed[kind, target, source]
            total = weight if back == weight else weight + back
            expected[kind, target, source] = expected[kind, source, target] = total
    source, target, kind, weight = np.array(edges, int).reshape(-1, 4).T
    *cells, weights = EdgeList(np.stack([source, target]), "abc", kind, weight).heard(3, directed)
    assert dict(zip(zip(*cells, strict=True), weights, strict=True)) == expected


@pytest.mark.parametrize("types", [None, ["a"], ["a:in", "b"], ["in", "out"]])
@pytest.mark.parametrize("directed", [False, True])
def test_relation_names_give_their_kinds_back(types, directed):
    kinds = EdgeKinds(types, directed)
    assert EdgeKinds.of(list(map(Relation, kinds.names)), types is not None) == kinds


def test_one_table_with_links_and_times(tmp_path):
    table = columns(id=None, card=cycled("4111-22", "", "007", "7.0"), at=range(COUNT, 0, -1))
    graph = read(write_columns(tmp_path / "t.csv", table), 0, link=("Card",), time_column="at")
    assert [(c.name, c.width) for c in graph.encoding.columns] == [("a", 1), ("at", 1), ("card", 0)]
    assert graph.relations == (Relation("card", link=True),)
    assert [part.tolist() for part in (graph.test, graph.val)] == [[*range(8)], [*range(8, 16)]]
    assert graph.hidden.tolist() == graph.test.tolist()
    named = graph.neighbors(np.arange(4))
    assert named.offsets.tolist() == [0, 1, 1, 2, 3]
    assert named.keys[0] != named.keys[1] == named.keys[2]
    assert "4111" not in json.dumps(graph.encoding.to_json())
    rest = graph.without(graph.hidden)[0]
    assert rest.raw_rows(np.array([0])) == [{"a": 1.0, "at": 32.0, "card": "4111-22"}]


def test_rows_of_one_time_stay_in_one_split(tmp_path):
    graph = read(write_graph(tmp_path, at=[n // 7 for n in range(COUNT)]), time_column="at")
    train, val, test = (graph.times[part] for part in (graph.train, graph.val, graph.test))
    assert train.max() < val.min() <= val.max() < test.min()
    with pytest.raises(RkdError, match="row 2 below the header has no time"):
        read(write_graph(tmp_path, at=cycled("2024-01-01", "")), time_column="at")


def test_regression_is_fitted_without_test_labels(tmp_path):
    graph = read(
        write_graph(tmp_path, label=[1, 3] * 15 + [900] * 10, split=SPLIT), task="regression"
    )
    assert graph.head == Regression(2.0, 1.0)
    arrays = small_graph()
    graph = read(Data(**arrays | {"y": arrays["x"][:, 0]}), task="regression")
    assert graph.head.center == pytest.approx(arrays["x"][~arrays["test_mask"], 0].mean())


@pytest.mark.parametrize("cells", [("a|b", "b", ""), ("['a', 'b']", "['b']", "[]")])
def test_several_labels(tmp_path, cells):
    graph = read(write_graph(tmp_path, label=cycled(*cells)))
    assert graph.head == Labels(["a", "b"])
    np.testing.assert_array_equal(graph.y[:3], [[1, 1], [0, 1], [np.nan] * 2])


@pytest.mark.parametrize(
    ("labels", "message", "settled", "classes"),
    [
        (("a", "b", "NA"), "--unlabelled=NA", {"unlabelled": ("NA",)}, ["a", "b"]),
        (("a", "b", "NA"), "--unlabelled ''", {"unlabelled": ("",)}, ["NA", "a", "b"]),
        ((0, 1, -1.0), "--unlabelled=-1", {"unlabelled": ("-1",)}, [0, 1]),
        (("home", "HOME", "b"), "'HOME' and 'home'", {"label_case": "merge"}, ["HOME", "b"]),
        (("a", "A"), "--label-case keep", {"label_case": "keep"}, ["A", "a"]),
        ((0.5, 1, 2), "--task regression", {"task": "classification"}, [0.5, 1, 2]),
        (("a|b", "c|d"), "--task multilabel", {"task": "classification"}, ["a|b", "c|d"]),
    ],
)
def test_a_doubtful_label_is_refused_until_a_flag_settles_it(
    tmp_path, labels, message, settled, classes
):
    folder = write_graph(tmp_path, label=cycled(*labels))
    with pytest.raises(RkdError, match=message):
        read(folder)
    assert read(folder, **settled).head == Classes(classes)
    assert read(write_graph(tmp_path, label=cycled(-1, 1, "1.0"))).head == Classes([-1, 1])


def test_test_rows_choose_nothing(tmp_path):
    def graph(label, cell, kind):
        edges = [["src", "dst", "kind", "amount"], [0, 1, "pays", 2], [0, 39, kind, cell + 1]]
        cells = {"a": [0] * 21 + [1] * 9 + [cell] * 10, "label": ["x", "y"] * 19 + [label] * 2}
        folder = write_graph(tmp_path, edges, split=SPLIT, card=[*"ab" * 19, "a", kind], **cells)
        return read(folder, 0, link=("card",), **MEANING)

    first, second = graph("x", 0, "pays"), graph("only tested", 50, "new")
    for part in ("head", "encoding", "relations"):
        assert getattr(first, part) == getattr(second, part)
    assert is_sparse(first.x)
    assert is_sparse(second.x)
    assert first.hidden.tolist() == second.hidden.tolist() == [*range(30, 40)]
    assert second.unseen.tolist() == [*range(30, 38)]
    assert "2 test nodes have a class" in second.notes[0]
    keys = (one.without(one.hidden)[0].links[0].keys for one in (first, second))
    np.testing.assert_array_equal(*keys)


def test_enough_nodes_are_hidden_to_judge_by():
    test = np.arange(1000)
    np.testing.assert_array_equal(
        hidden_nodes(test, 3, np.full(7, 1 / 7), 2708), hidden_fifth(test, 3)
    )
    sizes = [len(hidden_nodes(test, 0, np.array([1 - p, p]), 5000)) for p in (0.5, 0.2, 0.01)]
    assert sizes == [200, 600, 800]
    assert len(hidden_nodes(test, 0, np.array([0.99, 0.01]), 1700)) == 400


def test_pyg_data_with_text_labels_and_list_masks():
    arrays = small_graph()
    listed = {name: array.tolist() for name, array in arrays.items() if name.endswith("mask")}
    graph = read(Data(**arrays | listed | {"y": [["a", "b", "c"][n] for n in arrays["y"]]}))
    assert graph.head == Classes(["a", "b", "c"])
    np.testing.assert_array_equal(graph.y, arrays["y"])
    np.testing.assert_array_equal(graph.val, np.flatnonzero(arrays["val_mask"]))
    assert read(Data(**arrays | {"y": np.eye(3)[arrays["y"]]})).head == Labels([0, 1, 2])


def test_todays_data_is_read_as_the_student_was_trained(tmp_path):
    old = read(write_graph(tmp_path / "old", TYPED, city=cycled("Oslo", "Lima")), **MEANING)
    network = student_for(old, context=True).network
    edges = [*TYPED, [5, 6, "lends", 1, ""], [7, 8, "OWNS", 2, ""]]
    today = write_graph(
        tmp_path / "today", edges, city=cycled("Rome", "Oslo"), label=cycled("trade", "new")
    )
    graph = load_graph_like(today, network)
    assert (graph.encoding, graph.head, graph.relations) == (old.encoding, old.head, old.relations)
    assert to_dense(graph.x)[:2, 1:].tolist() == [[0, 0], [0, 1]]
    assert (graph.y[:2].tolist(), len(graph.train)) == ([1, -1], COUNT // 2)
    assert heard(graph)["owns:in"] == {(0, 2): 1, (8, 7): 2}
    unlabelled = write_graph(tmp_path / "today", edges, city=cycled("Oslo"), label=None)
    assert not len(load_graph_like(unlabelled, network).train)
    with pytest.raises(RkdError, match="trained with edges"):
        load_graph_like(
            today / "nodes.csv", replace(network, encoding=replace(old.encoding, edge_columns={}))
        )


def test_payments_have_rare_fraud_that_follows_their_links(tmp_path):
    assert payments(3, 2).equals(payments(0, 5).slice(750))
    write_payments(tmp_path / "p.csv")
    graph = read(
        tmp_path / "p.csv", label_column="fraud", link=("card", "merchant"), time_column="time"
    )
    assert 0.005 < graph.y.mean() < 0.04
    cards = graph.links[0].values
    order = np.lexsort([graph.times, cards])
    soon = (np.diff(cards[order]) == 0) & (np.diff(graph.times[order]) < 900)
    assert graph.y[order[1:][soon]].mean() > 0.5
    bursts = np.r_[order[1:][soon], order[:-1][soon]]
    train, test = (np.setdiff1d(rows, bursts) for rows in (graph.train, graph.test))
    for link in graph.links:
        defrauded = np.bincount(link.values[train], graph.y[train], len(link.keys)) > 1
        suspect = defrauded[link.values[test]]
        assert graph.y[test][suspect].mean() > 3 * graph.y[test][~suspect].mean()


def test_todays_arrays_are_read_as_the_student_was_trained(tmp_path):
    arrays = small_graph()
    old = read(Data(**arrays | {"y": 10 * arrays["y"]}), directed=True)
    for name, array in (arrays | {"y": 20 * arrays["y"]}).items():
        np.save(tmp_path / name, array)
    graph = load_graph_like(tmp_path, student_for(old, context=True).network)
    assert (graph.y[:3].tolist(), heard(graph)) == ([0, 2, -1], heard(old))
