"""TU data sets: many small graphs, each with one label."""

from functools import partial
from pathlib import Path

import numpy as np

from rkd.base.arrays import Array, Csr
from rkd.teachers.operators import adjacency_of

from .download import download_zip, raw_folder

_NAMES = "MUTAG", "PROTEINS", "NCI1", "DD", "IMDB-BINARY", "COLLAB", "REDDIT-BINARY"
GRAPH_SETS = {name.lower(): name for name in _NAMES}
_MOST_DEGREES = 128


def _download(name: str, root: Path) -> None:
    from torch_geometric.datasets import TUDataset

    (download_zip(f"{TUDataset.url}/{name}.zip", root) / name).rename(root / "raw")


def read_graph_set(key: str) -> tuple[Array, Csr, Array, Array]:
    """One-hot node labels (or else degrees), adjacency, each node's graph, and graph labels."""
    name = GRAPH_SETS[key]
    raw = raw_folder(name, partial(_download, name))

    def read(part: str) -> Array:
        return np.loadtxt(raw / f"{name}_{part}.txt", np.int64, delimiter=",")

    graph_of = read("graph_indicator") - 1
    adjacency = adjacency_of(read("A").T - 1, len(graph_of))
    labelled = (raw / f"{name}_node_labels.txt").exists()
    kinds = read("node_labels") if labelled else np.diff(adjacency.indptr).clip(max=_MOST_DEGREES)
    present, kinds = np.unique(kinds, return_inverse=True)
    labels = np.unique(read("graph_labels"), return_inverse=True)[1]
    return np.eye(len(present), dtype=np.float32)[kinds], adjacency, graph_of, labels
