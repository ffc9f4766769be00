"""A graph that is read only to be fitted spends no label on a test."""

import numpy as np
import pandas as pd
import pytest

from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from table_files import COUNT, RING, columns, cycled


def untested(data, **options):
    data = data if "edge_index" in data else pd.DataFrame(data)
    graph = load_graph(data, DataOptions(**options), fold=0, tested=False)
    graph.check_trainable()
    assert not len(graph.hidden)
    return graph


def teaching(graph):
    return sorted([*graph.train, *graph.val])


def test_a_fifth_of_each_class_validates_and_the_rest_trains():
    graph = untested(columns(label=["a"] * 25 + ["b"] * 10 + [None] * 5))
    assert teaching(graph) == list(range(35))
    assert (np.bincount(graph.y[graph.val]).tolist(), len(graph.test)) == ([5, 2], 0)


def test_the_latest_fifth_validates():
    table = columns(at=pd.date_range("2024-01-01", periods=COUNT)[::-1], card=cycled(*"abc"))
    graph = untested(table, time_column="at", link=("card",))
    assert (graph.val.tolist(), graph.train.tolist()) == (list(range(8)), list(range(8, COUNT)))


def test_a_given_test_split_stays_out_of_training():
    split = ["test"] * 6 + ["val"] * 4 + ["train"] * 20 + [None] * 10
    graph = untested(columns(split=split, card=cycled(*"abc")), link=("card",))
    assert (graph.test.tolist(), graph.val.tolist()) == (list(range(6)), [6, 7, 8, 9])
    assert graph.train.tolist() == list(range(10, COUNT))


def test_arrays_are_split_alike():
    graph = untested(
        {"x": np.eye(COUNT), "y": np.arange(COUNT) % 2, "edge_index": np.array(RING).T}
    )
    assert (teaching(graph), len(graph.val)) == (list(range(COUNT)), 8)


def test_copies_stay_together():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(COUNT, 3)), columns=list("abc"))
    graph = untested(pd.concat([rows.assign(label=cycled("x", "y"))] * 2))
    assert graph.num_copies == COUNT
    assert (teaching(graph), len(graph.val)) == (list(range(2 * COUNT)), 16)
    assert not set(graph.copies[graph.train]) & set(graph.copies[graph.val])


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("ababababab", {}),
        ("aaaaaaaaab", {}),
        ("aabbccddee", {}),
        ("ababababab", {"time_column": "x", "time_unit": "count"}),
        (range(10), {"task": "regression"}),
    ],
)
def test_ten_rows_are_enough(labels, options):
    graph = untested({"x": range(10), "label": list(labels)}, **options)
    assert teaching(graph) == list(range(10))
    assert "task" in options or set(graph.y[graph.train]) == set(graph.y)
