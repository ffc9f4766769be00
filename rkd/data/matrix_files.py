"""Feature matrices stored as arrays."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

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


@contextmanager
def open_npz(path: Path) -> Iterator["_Npz"]:
    if not zipfile.is_zipfile(path):
        raise RkdError(f"{path} is missing, cut short, or not an .npz file.")
    with np.load(path) as arrays:
        yield _Npz(path, arrays)


class _Npz(Mapping[str, Any]):
    """Each array is read when it is asked for, and one that cannot be is named."""

    def __init__(self, path: Path, arrays: Any) -> None:
        self._path, self._arrays = path, arrays

    def __getitem__(self, key: str) -> Any:
        try:
            return self._arrays[key]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise RkdError(f"{self._path}: {key} is damaged or holds objects: {error}") from None

    def __contains__(self, key: object) -> bool:
        return key in self._arrays

    def __iter__(self) -> Iterator[str]:
        yield from self._arrays

    def __len__(self) -> int:
        return len(self._arrays)


def read_npy(path: Path, mode: Literal["r", "c"]) -> Any:
    """Mapped from disk, in one of NumPy's modes."""
    try:
        return np.load(path, mmap_mode=mode)
    except (ValueError, EOFError) as error:
        raise RkdError(f"{path} is cut short, or is not an .npy file of numbers: {error}") from None


def read_matrix(path: Path) -> Matrix:
    """`[rows, features]` from an .npy file, which stays on disk, or from an .npz."""
    if path.suffix.lower() == ".npy":
        x = read_npy(path, "r")
    else:
        with open_npz(path) as arrays:
            x = features_in(path.name, arrays)
    if x.ndim != 2 or not x.shape[1]:
        raise RkdError(f"{path} must hold [rows, features], not shape {list(x.shape)}.")
    return x
