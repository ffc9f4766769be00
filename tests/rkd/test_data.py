import gzip
import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from builders import small_graph
from rkd.data.datasets.graph_sets import read_graph_set
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.data.splits import hidden_fifth


def test_array_forms_agree(tmp_path):
    arrays = small_graph()
    arrays["x"] *= arrays["x"] > 1.5
    rows = sp.csr_array(arrays["x"])
    csr = {f"x_{part}": getattr(rows, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "dense.npz", **arrays)
    np.savez(tmp_path / "csr.npz", **{k: v for k, v in arrays.items() if k != "x"}, **csr)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    forms = (
        tmp_path / "dense.npz",
        tmp_path / "csr.npz",
        Data(**tensors),
        Data(**tensors | {"x": tensors["x"].to_sparse()}),
    )
    for graph in map(load_graph, forms):
        assert (graph.x != rows).nnz == 0
        np.testing.assert_array_equal(graph.val, np.flatnonzero(arrays["val_mask"]))
        assert (graph.adjacency != graph.adjacency.T).nnz == 0 < graph.adjacency.nnz


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": np.array([[0], [240]])}, "names node 240"),
        ({"edge_index": np.zeros((5, 2), int)}, r"shape \[2, E\]"),
        ({"y": np.zeros(5, int)}, "each of 240 nodes"),
        ({"y": np.full(240, 0.5)}, "y holds 0.5"),
        ({"x": np.full((240, 2), np.inf)}, "feature 0 of node 0 is inf"),
        ({"val_mask": np.ones(240, bool)}, "train and val splits overlap"),
        ({"val_mask": np.arange(3)}, "val_mask must hold"),
        ({"x_data": [1.0], "x_indices": [9], "x_indptr": [0, 1], "x_shape": [1, 3]}, "not CSR"),
        (
            {"x_data": [1.0], "x_indices": [9], "x_indptr": [0, 1], "x_shape": [1, 10**12]},
            "the limit is",
        ),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    np.savez(tmp_path / "g.npz", **small_graph() | change)
    with pytest.raises(ValueError, match=message):
        load_graph(tmp_path / "g.npz")


def test_the_five_folds_hide_each_test_node_once():
    test = np.arange(100, 203)
    np.testing.assert_array_equal(
        np.sort(np.concatenate([hidden_fifth(test, f) for f in range(5)])), test
    )


@pytest.mark.parametrize(
    ("name", "split"), [("ogbn-arxiv", "time"), ("ogbn-products", "sales_ranking")]
)
def test_ogb_layout(tmp_path, monkeypatch, name, split):
    contents = {
        "raw/edge": "0,1\n2,3\n",
        "raw/node-feat": "0.5,1\n-1,2\n3,4\n5,6e-1\n",
        "raw/node-label": "1\n0\n1\n0\n",
        f"split/{split}/train": "3\n0\n",
        f"split/{split}/valid": "1\n",
        f"split/{split}/test": "2\n",
    }
    for file, text in contents.items():
        path = tmp_path / name / f"{file}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    monkeypatch.setenv("RKD_DATA", str(tmp_path))
    graph = load_graph(name)
    np.testing.assert_allclose(graph.x, [[0.5, 1], [-1, 2], [3, 4], [5, 0.6]])
    assert [part.tolist() for part in (graph.y, graph.train, graph.val, graph.test)] == [
        [1, 0, 1, 0],
        [0, 3],
        [1],
        [2],
    ]
    assert graph.adjacency.indices.tolist() == [1, 0, 3, 2]


def test_wikics_layout(tmp_path, monkeypatch):
    masks = {
        "train_masks": [[True, False, False]],
        "val_masks": [[False, True, False]],
        "test_mask": [False, False, True],
    }
    (tmp_path / "WikiCS/raw").mkdir(parents=True)
    data = {"features": [[1.0], [2.0], [3.0]], "labels": [0, 1, 0], "links": [[1], [], [1]]}
    (tmp_path / "WikiCS/raw/data.json").write_text(json.dumps(data | masks))
    monkeypatch.setenv("RKD_DATA", str(tmp_path))
    graph = load_graph("wikics")
    assert (graph.adjacency.nnz, graph.test.tolist()) == (4, [2])


@pytest.mark.parametrize(
    ("name", "shape", "classes", "train"),
    [
        ("cora", (2708, 1433), 7, 140),
        ("citeseer", (3327, 3703), 6, 120),
        ("photo", (7650, 745), 8, 160),
        ("physics", (34493, 8415), 5, 100),
        ("tolokers", (11758, 10), 2, 5879),
    ],
)
def test_real_graphs(real_data, name, shape, classes, train):
    graph = load_graph(name)
    assert (graph.x.shape, graph.head.width, len(graph.train)) == (shape, classes, train)
    assert sp.issparse(graph.x) == (name != "tolokers")


def test_real_tables_and_graph_sets(real_data):
    graph = load_graph(real_data / "facebook", DataOptions(label_column="page_type"))
    assert (graph.x.shape, graph.adjacency.nnz // 2) == ((22470, 4714), 171002 - 179)
    assert sorted(graph.x[[10772]].indices) == [979, 2014, 2317, 2534, 3293]
    x, _, graph_of, labels = read_graph_set("mutag")
    assert (x.shape, graph_of[-1], labels.sum()) == ((3371, 7), 187, 125)


@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_citation_graphs_hide_a_fifth(real_data, name):
    graph = load_graph(name, fold=2)
    np.testing.assert_array_equal(graph.hidden, hidden_fifth(graph.test, 2))
