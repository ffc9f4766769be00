"""Everything that `--data` takes, and the same in memory."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError
from rkd.base.progress import Progress
from rkd.student.network import Network

from .datasets.named import NAMED
from .datasets.synthetic import demo_graph
from .from_arrays import arrays_of, from_arrays
from .graph import Graph
from .matrix_files import open_npz, read_npy
from .options import DataOptions
from .splits import and_copies
from .tables.folder import read_tables, read_tables_like
from .tables.frames import is_columns, is_frame
from .tables.remote import located
from .tables.sources import GRAPH_KEYS
from .tables.storage import is_glob, is_graph_folder, is_table
from .targets import to_hide

_BUILT_IN = {"demo": demo_graph, **NAMED}


def source_of(data: Any) -> str | None:
    """What `load_graph` would need to find this graph again, from any folder."""
    if not isinstance(data, str | os.PathLike):
        return None
    return str(data).lower() if _is_built_in(data) else str(located(data).resolve())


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
    tested: bool = True,
    sampling: Progress | None = None,
) -> Graph:
    """A name, a path, a frame, `{"nodes": frame, "edges": frame}`, a PyG `Data` or a `Graph`.

    `seed` draws the splits that the data lacks, and `fold` says which test nodes are hidden.
    Unless `tested`, no test split is drawn and nothing is hidden: every label is for training or
    validation, but for those that the data itself sets aside as a test. A `Graph` and a named data
    set keep the splits that they have. `sampling` is as `read_tables` takes it.
    """
    options, fold = options or DataOptions(), fold if tested else None
    if isinstance(data, Graph):
        return _hiding(data, fold)
    if _is_built_in(data):
        _check_no_options(data, options)
        return _hiding(_BUILT_IN[str(data).lower()](seed), fold)
    if _holds_tables(data):
        return read_tables(data, options, seed, fold, label_required, tested, sampling)
    with _arrays(data) as (name, arrays):
        return from_arrays(name, arrays, options, seed, fold, tested=tested)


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
        return read_tables_like(data, options, network)
    with _arrays(data) as (name, arrays):
        return from_arrays(name, arrays, options, seed, like=network)


def _hiding(graph: Graph, fold: int | None) -> Graph:
    if fold is None or len(graph.hidden):
        return graph
    hidden = graph.test
    if not graph.links and graph.times is None:
        hidden = to_hide(graph.y, graph.head, graph.train, hidden, fold)
    return replace(graph, hidden=and_copies(hidden, graph.copies))


def _check_no_options(name: object, options: DataOptions) -> None:
    of_columns = "link", "text", "time_column", "weight_column", "events", "lookup"
    meaningless = *of_columns, "directed", "edge_type", "edge_weight"
    told = [option for option in meaningless if getattr(options, option)]
    told += ["task"] * (options.task not in (None, "classification"))
    if told:
        raise RkdError(f"--{told[0].replace('_', '-')} does not apply to the data set {name}.")


def _holds_tables(data: Any) -> bool:
    if isinstance(data, Mapping):
        return is_columns(data) or ("edge_index" not in data and bool(data.keys() & GRAPH_KEYS))
    if not isinstance(data, str | os.PathLike):
        return is_frame(data)
    path = located(data)
    if isinstance(path, Path) and (path / "edge_index.npy").is_file():
        return False
    return is_graph_folder(path) or is_glob(path) or (path.exists() and is_table(path))


@contextmanager
def _arrays(data: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A name for messages, and the arrays. Those of a folder stay on disk."""
    if not isinstance(data, str | os.PathLike):
        if not hasattr(data, "items") or hasattr(type(data), "dtype"):
            found = type(data).__name__
            raise RkdError(f"Expected a name, a path, a data frame or a PyG Data, not {found}.")
        yield "Data", arrays_of(data)
        return
    path = located(data)
    if isinstance(path, Path) and (path / "edge_index.npy").is_file():
        yield path.resolve().name, {file.stem: read_npy(file, "c") for file in path.glob("*.npy")}
    elif isinstance(path, Path) and path.is_file() and path.suffix.lower() == ".npz":
        with open_npz(path) as arrays:
            yield path.name, arrays
    else:
        problem = "has no nodes table" if path.is_dir() else "is not named as a table or an .npz"
        raise RkdError(
            f"{path} {problem if path.exists() else 'does not exist'}. Give a CSV, Parquet, "
            "Feather, JSON Lines or Excel table, a folder or glob of its parts, a folder with "
            "nodes and edges tables, a local .npz file, or one of: "
            f"{', '.join(_BUILT_IN)}."
        )
