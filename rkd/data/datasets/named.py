"""Public data sets by name, read from `$RKD_DATA/<Name>/raw/` and fetched there if missing."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.errors import RkdError
from rkd.data.from_arrays import arrays_of, build_graph, from_arrays
from rkd.data.graph import Graph
from rkd.data.splits import SPLITS, few_label_masks

from .download import Fetch, download, raw_folder
from .ogb import download_ogb, read_ogb


def _from_pyg_source(dataset: str, *files: str) -> Fetch:
    def fetch(root: Path) -> None:
        from torch_geometric import datasets

        for file in files:
            url = getattr(datasets, dataset).url
            url = url if url.endswith(file) else f"{url.rstrip('/')}/{file}"
            download(url, root / "raw" / file)

    return fetch


def _planetoid(name: str, seed: int) -> Graph:
    from torch_geometric.io import read_planetoid_data

    parts = "x", "tx", "allx", "y", "ty", "ally", "graph", "test.index"
    files = [f"ind.{name.lower()}.{part}" for part in parts]
    raw = raw_folder(name, _from_pyg_source("Planetoid", *files), pickles=files)
    if missing := [file for file in files if not (raw / file).is_file()]:
        raise RkdError(f"{raw} lacks {missing[0]}. Delete the folder, and it is downloaded again.")
    return from_arrays(name, arrays_of(read_planetoid_data(str(raw), name)), published=True)


def _shchur(name: str, dataset: str, file: str, seed: int) -> Graph:
    """The Amazon and Coauthor graphs. PyG's own reader would make their features dense."""
    with np.load(raw_folder(name, _from_pyg_source(dataset, file)) / file) as arrays:
        x, adjacency = (
            sp.csr_array(
                tuple(arrays[f"{part}_{key}"] for key in ("data", "indices", "indptr")),
                tuple(arrays[f"{part}_shape"]),
            )
            for part in ("attr", "adj")
        )
        y = arrays["labels"].astype(np.int64)
    return build_graph(name, x > 0, np.array(adjacency.nonzero()), y, few_label_masks(y, seed))


def _tolokers(seed: int) -> Graph:
    raw = raw_folder("tolokers", _from_pyg_source("HeterophilousGraphDataset", "tolokers.npz"))
    with np.load(raw / "tolokers.npz") as arrays:
        masks = {split: arrays[f"{split}_masks"][seed % 10] for split in SPLITS}
        x, edges, y = (arrays[key] for key in ("node_features", "edges", "node_labels"))
    return build_graph("tolokers", x, edges.T, y, masks)


def _wikics(seed: int) -> Graph:
    raw = raw_folder("WikiCS", _from_pyg_source("WikiCS", "data.json"))
    data: dict[str, Any] = json.loads((raw / "data.json").read_bytes())
    edges = [(node, other) for node, others in enumerate(data["links"]) for other in others]
    split = seed % len(data["train_masks"])
    masks = data["train_masks"][split], data["val_masks"][split], data["test_mask"]
    by_split = dict(zip(SPLITS, map(np.array, masks), strict=True))
    x, y = np.array(data["features"]), np.array(data["labels"])
    return build_graph("WikiCS", x, np.array(edges).T, y, by_split)


def _ogb(name: str, archive: str, split: str, seed: int) -> Graph:
    return read_ogb(name, raw_folder(name, partial(download_ogb, archive)), split)


NAMED: dict[str, Callable[[int], Graph]] = {
    "cora": partial(_planetoid, "Cora"),
    "citeseer": partial(_planetoid, "CiteSeer"),
    "pubmed": partial(_planetoid, "PubMed"),
    "wikics": _wikics,
    "photo": partial(_shchur, "Photo", "Amazon", "amazon_electronics_photo.npz"),
    "computers": partial(_shchur, "Computers", "Amazon", "amazon_electronics_computers.npz"),
    "cs": partial(_shchur, "CS", "Coauthor", "ms_academic_cs.npz"),
    "physics": partial(_shchur, "Physics", "Coauthor", "ms_academic_phy.npz"),
    "tolokers": _tolokers,
    "ogbn-arxiv": partial(_ogb, "ogbn-arxiv", "arxiv", "time"),
    "ogbn-products": partial(_ogb, "ogbn-products", "products", "sales_ranking"),
}
