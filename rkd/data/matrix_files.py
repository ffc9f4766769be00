"""Feature matrices stored as arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Matrix
from rkd.base.errors import RkdError

_CSR_KEYS = "x_data", "x_indices", "x_indptr"


def require_keys(name: str, arrays: Mapping[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if key not in arrays]:
        raise RkdError(f"{name} has no '{missing[0]}'; it holds {', '.join(arrays) or 'nothing'}.")


def features_in(name: str, arrays: Mapping[str, Any]) -> Matrix:
    """Dense `x`, or CSR as `x_data`, `x_indices`, `x_indptr` and `x_shape`."""
    if "x_data" not in arrays:
        require_keys(name, arrays, "x")
        return arrays["x"]
    import scipy.sparse as sp

    require_keys(name, arrays, *_CSR_KEYS, "x_shape")
    try:
        x = sp.csr_array(tuple(arrays[key] for key in _CSR_KEYS), tuple(arrays["x_shape"]))
        x.check_format()
    except ValueError as error:
        raise RkdError(f"{name}: x_data, x_indices and x_indptr are not CSR: {error}.") from None
    return x


def open_npz(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise RkdError(f"{path} is missing, cut short, or not an .npz file.")
    return np.load(path)


def read_rows(path: Path) -> Matrix:
    """`[rows, features]` from an .npy file, which stays on disk, or from an .npz."""
    if path.suffix.lower() == ".npy":
        x = np.load(path, mmap_mode="r")
    else:
        with open_npz(path) as arrays:
            x = features_in(path.name, arrays)
    if x.ndim != 2 or not x.shape[1]:
        raise RkdError(f"{path} must hold [rows, features], not shape {list(x.shape)}.")
    return x
