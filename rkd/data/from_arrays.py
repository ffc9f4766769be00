"""Graphs that are arrays already: an .npz file, a folder of .npy files, or a PyG `Data`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix

from .graph import Graph, build_graph
from .matrix_files import features_in, open_npz, require_keys
from .splits import SPLITS


def _from_mapping(name: str, arrays: Mapping[str, Any], seed: int) -> Graph:
    require_keys(name, arrays, "edge_index")
    x = features_in(name, arrays)
    masks = {split: arrays[f"{split}_mask"] for split in SPLITS if f"{split}_mask" in arrays}
    return build_graph(name, x, arrays["edge_index"], arrays.get("y"), masks, seed)


def read_npz(path: Path, seed: int) -> Graph:
    with open_npz(path) as arrays:
        return _from_mapping(path.name, arrays, seed)


def read_npy_folder(folder: Path, seed: int) -> Graph:
    """The arrays of an .npz as separate files, so that features stay on disk."""
    arrays = {path.stem: np.load(path, mmap_mode="c") for path in folder.glob("*.npy")}
    return _from_mapping(folder.resolve().name, arrays, seed)


def to_numpy(tensor: Any) -> Array | Matrix:
    import torch

    if not isinstance(tensor, torch.Tensor):
        return tensor
    tensor = tensor.detach().cpu()
    if tensor.layout == torch.strided:
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    cells = tensor.to_sparse_coo().coalesce()
    return sp.csr_array((to_numpy(cells.values()), tuple(cells.indices().numpy())), cells.shape)


def from_pyg(data: Any, seed: int, name: str = "Data") -> Graph:
    return _from_mapping(name, {key: to_numpy(value) for key, value in data.items()}, seed)
