"""Everything that `--data` takes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError
from rkd.student.network import Network

from .datasets.named import NAMED
from .datasets.synthetic import demo_graph
from .from_arrays import from_pyg, read_npy_folder, read_npz
from .graph import Graph
from .options import DataOptions
from .tables.folder import read_tables, read_tables_like
from .tables.storage import is_graph_folder, is_table
from .targets import to_hide

_BUILT_IN = {"demo": demo_graph, **NAMED}


def source_of(data: Any) -> str | None:
    """What `load_graph` would need to find this graph again, from any folder."""
    if not isinstance(data, str | os.PathLike):
        return None
    return str(data).lower() if _is_built_in(data) else str(Path(data).resolve())


def _is_built_in(data: Any) -> bool:
    """A folder of tables wins over a data set of the same name."""
    named = isinstance(data, str | os.PathLike) and str(data).lower() in _BUILT_IN
    return named and not is_graph_folder(Path(data))


def load_graph(
    data: Any,
    options: DataOptions | None = None,
    seed: int = 0,
    fold: int | None = None,
    *,
    label_required: bool = True,
) -> Graph:
    """A name, a path, a PyG `Data` or a `Graph`.

    `seed` draws the splits that the data lacks, and `fold` says which test nodes are hidden.
    """
    options = options or DataOptions()
    if isinstance(data, Graph):
        return _hiding(data, fold)
    if _is_built_in(data):
        _check_no_options(data, options)
        return _hiding(_BUILT_IN[str(data).lower()](seed), fold)
    if _holds_tables(data):
        return read_tables(Path(data), options, seed, fold, label_required)
    return _read_arrays(data, options, seed, fold)


def load_graph_like(
    data: Any, network: Network, seed: int = 0, options: DataOptions | None = None
) -> Graph:
    """With a trained student's encoding, head and relations. Labels are optional.

    Every label outside a test split that the data gives is in `train` or `val`.
    """
    options = options or DataOptions()
    if isinstance(data, Graph) or _is_built_in(data):
        graph = load_graph(data, options, seed)
        if (graph.x.shape[1], graph.head.width) != (network.num_features, network.head.width):
            raise RkdError(f"{graph.name} has other features or classes than this student.")
        return replace(graph, head=network.head)
    if _holds_tables(data):
        return read_tables_like(Path(data), options, network)
    return _read_arrays(data, options, seed, None, network)


def _hiding(graph: Graph, fold: int | None) -> Graph:
    if fold is None or len(graph.hidden):
        return graph
    if graph.links or graph.times is not None:
        return replace(graph, hidden=graph.test)
    return replace(graph, hidden=to_hide(graph.y, graph.head, graph.train, graph.test, fold))


def _check_no_options(name: object, options: DataOptions) -> None:
    meaningless = "link", "text", "time_column", "directed", "edge_type", "edge_weight"
    told = [option for option in meaningless if getattr(options, option)]
    told += ["task"] * (options.task not in (None, "classification"))
    if told:
        raise RkdError(f"--{told[0].replace('_', '-')} does not apply to the data set {name}.")


def _holds_tables(data: Any) -> bool:
    if not isinstance(data, str | os.PathLike) or (Path(data) / "edge_index.npy").is_file():
        return False
    return is_graph_folder(Path(data)) or (Path(data).exists() and is_table(Path(data)))


def _read_arrays(data: Any, *reading: Any) -> Graph:
    """`reading` are the last arguments of `from_arrays`."""
    if not isinstance(data, str | os.PathLike):
        if not hasattr(data, "items"):
            raise RkdError(f"Expected a name, a path or a PyG Data, not {type(data).__name__}.")
        return from_pyg(data, *reading)
    path = Path(data)
    if (path / "edge_index.npy").is_file():
        return read_npy_folder(path, *reading)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path, *reading)
    problem = "has no nodes table" if path.is_dir() else "is not named as a table or an .npz file"
    raise RkdError(
        f"{data} {problem if path.exists() else 'does not exist'}. Give a CSV or Parquet table, a "
        f"folder with nodes and edges tables, an .npz file, or one of: {', '.join(_BUILT_IN)}."
    )
