"""An edge table's two ends."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from rkd.base.errors import RkdError

from .cells import as_text
from .file import TableFile
from .table import Cells, Table


def read_edges(
    path: Path, is_node: Callable[[str], bool], either_end: bool = False
) -> tuple[Table, dict[str, Cells]]:
    """`source` and `target`, else the first two columns, as text by column name.

    A first row that `is_node` recognises, at both ends or at `either_end`, is an edge.
    """
    table = TableFile(path, ("source", "target")).read()
    named = "source" in table and "target" in table
    names = ["source", "target"] if named else [*table.names.values()][:2]
    if len(names) < 2:
        raise RkdError(f"{path} needs two columns, the ids at each end of an edge.")
    ends = {name: as_text(table, name) for name in names}
    recognised = (any if either_end else all)(is_node(name.strip()) for name in names)
    if not named and path.suffix.lower() != ".parquet" and recognised:
        if [name.strip() for name in names] == ["0", "1"]:
            raise RkdError(
                f"{path} starts with 0 and 1, which could be an edge or pandas' column numbers. "
                "Start it with the header source,target."
            )
        for name, ids in ends.items():
            ends[name] = pa.concat_arrays([pa.array([name.strip()], ids.type), ids])
    return table, ends
