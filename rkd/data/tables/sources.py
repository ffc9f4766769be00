"""Where tables come from: each is a path, a glob, an address, or a frame in memory."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from rkd.base.errors import RkdError

from .file import TableFile
from .frames import is_columns, is_frame, typed_table
from .layout import Layout
from .remote import Location, Remote, located
from .storage import find_table, is_graph_folder, root_of, tables_named
from .table import Conventions, Table
from .tokens import TOKENS_FILE

PathOrFrame: TypeAlias = Any
GRAPH_KEYS = "nodes", "edges", "events", "lookup"
"""Of the mapping that stands for a graph's folder. The last two hold other tables, by name."""
_ONE_TABLE = "the table"


def is_stored(source: PathOrFrame) -> bool:
    """Whether it is somewhere else than in memory."""
    return isinstance(source, str | os.PathLike | Remote)


def read_table(
    source: PathOrFrame,
    name: str = _ONE_TABLE,
    expected: Iterable[str] = (),
    conventions: Conventions | None = None,
    is_data: Callable[[Layout], bool] | None = None,
    *,
    is_spare: Callable[[str], bool] = lambda name: False,
) -> Table:
    """The whole of a file, a folder of parts or a frame. A frame is read as its Parquet file is.

    Messages call a frame `name`, and a file by its path. The rest is as `TableFile` takes it.
    """
    if is_stored(source):
        return TableFile(located(source), expected, conventions, is_data, is_spare=is_spare).read()
    if not (is_frame(source) or is_columns(source)):
        raise RkdError(f"{name} must be a path or a data frame, not {type(source).__name__}.")
    return typed_table(source, name, conventions or Conventions())


@dataclass(frozen=True)
class GraphSource:
    """A graph's tables, not yet read. `name` is the graph's, and messages say `place`."""

    name: str
    place: str
    nodes: PathOrFrame
    edges: PathOrFrame | None = None
    tokens: Location | None = None
    events: Mapping[str, PathOrFrame] | None = None
    lookups: Mapping[str, PathOrFrame] | None = None

    @classmethod
    def of(cls, data: Any, has_links: bool) -> "GraphSource":
        """From one table, a graph's folder, or a mapping. Only links excuse a folder its edges."""
        if isinstance(data, Mapping) and not is_columns(data):
            if "nodes" not in data or data.keys() - set(GRAPH_KEYS):
                found = ", ".join(map(repr, data))
                raise RkdError(f"Expected the tables 'nodes' and perhaps 'edges', not {found}.")
            own = cls("the graph", "the graph", data["nodes"], data.get("edges"))
            own = own if "edges" in data else cls.of(data["nodes"], has_links)
            return replace(own, events=data.get("events"), lookups=data.get("lookup"))
        if not is_stored(data):
            return cls(_ONE_TABLE, _ONE_TABLE, data)
        path = located(data)
        if not is_graph_folder(path):
            return cls(root_of(path).resolve().name, str(path), path)
        has_edges = not has_links or tables_named(path, "edges")
        return cls(
            path.resolve().name,
            str(path),
            find_table(path, "nodes"),
            find_table(path, "edges") if has_edges else None,
            path / TOKENS_FILE if (path / TOKENS_FILE).exists() else None,
        )

    @property
    def nodes_name(self) -> str:
        """What messages call a frame of nodes."""
        return _ONE_TABLE if self.edges is None else "the nodes table"
