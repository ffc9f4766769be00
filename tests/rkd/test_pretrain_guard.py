from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from builders import edge_rows, node_rows, small_graph, write_folder
from rkd.base.errors import RkdError
from rkd.data.from_arrays import build_graph
from rkd.data.load import load_graph
from rkd.training.node_marks import marked_nodes, marks_of
from rkd.training.pretraining import pretrain_to_folder, saved_encoder
from rkd.training.settings import Common, Settings

FORMAT_1 = Path(__file__).parent / "format-1"
ARRAYS = small_graph()
ONE_MORE_EDGE = np.c_[ARRAYS["edge_index"], [0, 1]]
ORDER = np.random.default_rng(0).permutation(240)
CHANGES = {
    "nothing": {},
    "one more edge": {"edge_index": ONE_MORE_EDGE},
    "other features too": {"edge_index": ONE_MORE_EDGE, "x": ARRAYS["x"] + 1},
    "other edges": {"edge_index": small_graph(seed=1)["edge_index"]},
    "another order": {"x": ARRAYS["x"][ORDER], "edge_index": ORDER.argsort()[ARRAYS["edge_index"]]},
}


def inductive(encoder, data):
    settings = Settings(init=str(encoder), setting="inductive")
    return saved_encoder(load_graph(data, settings, fold=0), settings)


def saved(folder, **arrays):
    np.savez(folder / "graph.npz", **arrays)
    return folder / "graph.npz"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    pretrain_to_folder(saved(folder, **ARRAYS), "s2gae", folder / "e", Common(effort=0.01), False)
    return folder / "e"


@pytest.mark.parametrize("change", CHANGES)
def test_pretrained_nodes_are_never_called_unseen(encoder, tmp_path, change):
    with pytest.raises(RkdError, match="cannot be called unseen"):
        inductive(encoder, saved(tmp_path, **ARRAYS | CHANGES[change]))


def test_another_graphs_nodes_are_unseen(encoder, tmp_path):
    assert inductive(encoder, saved(tmp_path, **small_graph(seed=1))).encoder.in_channels == 12


def test_a_tables_nodes_are_known_and_saved_by_id(tmp_path):
    header, *rows = node_rows()
    pretrain_to_folder(
        write_folder(tmp_path / "old"), "s2gae", tmp_path / "e", Common(effort=0.01), False
    )
    assert np.load(tmp_path / "e/ids.npy").tolist() == [row[0] for row in rows]
    assert len(np.load(tmp_path / "e/embeddings.npy")) == len(rows)
    later = [[*row[:3], int(row[3]) + 1000, *row[4:]] for row in rows]
    write_folder(tmp_path / "new", [header, *later], edge_rows()[:2])
    with pytest.raises(RkdError, match=r"on (\d+) of the \1 nodes"):
        inductive(tmp_path / "e", tmp_path / "new")


def test_a_format_1_encoder_starts_only_transductive_runs(tmp_path):
    data = saved(tmp_path, **small_graph(features=7))
    assert saved_encoder(load_graph(data), Settings(init=str(FORMAT_1), setting="transductive"))
    with pytest.raises(RkdError, match="does not record the nodes"):
        inductive(FORMAT_1, data)


def test_marks_do_not_depend_on_storage_and_skip_common_rows():
    x = np.float32([[1, 0], [0, 2], [0, 0], [0, 0]])
    graph = build_graph("tiny", x, np.empty((2, 0), int), None)
    marks = marks_of(replace(graph, x=x))
    assert marked_nodes(replace(graph, x=sp.csr_array(x)), marks).tolist() == [0, 1]
