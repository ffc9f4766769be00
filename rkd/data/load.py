"""Everything that `--data` takes."""

import os
from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError

from .datasets.named import NAMED
from .datasets.synthetic import demo_graph
from .from_arrays import from_pyg, read_npy_folder, read_npz
from .graph import Graph
from .tables.folder import Columns, read_folder

_BUILT_IN = {"demo": demo_graph, **NAMED}


def source_of(data: Any) -> str | None:
    """What `load_graph` would need to find this graph again, from any folder."""
    if not isinstance(data, str | os.PathLike):
        return None
    return str(data).lower() if _is_built_in(data) else str(Path(data).resolve())


def _is_built_in(data: str | os.PathLike[str]) -> bool:
    """A folder of tables wins over a data set of the same name."""
    return str(data).lower() in _BUILT_IN and not any(Path(data).glob("nodes.*"))


def load_graph(
    data: Any, seed: int = 0, columns: Columns | None = None, fold: int | None = None
) -> Graph:
    """A name, a path, a PyG `Data` or a `Graph`. `seed` draws the splits that the data lacks."""
    if isinstance(data, Graph):
        return data
    if not isinstance(data, str | os.PathLike):
        if not hasattr(data, "items"):
            raise RkdError(f"Expected a name, a path or a PyG Data, not {type(data).__name__}.")
        return from_pyg(data, seed)
    path = Path(data)
    if _is_built_in(data):
        return _BUILT_IN[str(data).lower()](seed)
    if (path / "edge_index.npy").is_file():
        return read_npy_folder(path, seed)
    if path.is_dir():
        return read_folder(path, columns or Columns(), seed, fold)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path, seed)
    problem = "is neither a folder nor an .npz file" if path.exists() else "does not exist"
    raise RkdError(
        f"{data} {problem}. Give a folder with nodes and edges tables, an .npz file, or one of: "
        f"{', '.join(_BUILT_IN)}."
    )
