"""An edge table: which columns are its two ends, its types and its weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.relations import EdgeList
from rkd.student.network import Network
from rkd.student.spelling import canonical, canonical_id

from .cells import as_ids, distinct_text, whole_numbers
from .layout import SPACES, Layout, are_column_numbers, is_number
from .numbers import as_numbers
from .sources import PathOrFrame, read_table
from .table import Cells, Conventions, Table, plain_name

EDGE_OPTIONS = ("source_column", "target_column", "edge_type", "edge_weight")
_END_NAMES = (
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("start", "end"),
    ("head", "tail"),
    ("u", "v"),
    ("1", "2"),
)
"""Found whatever their case and punctuation, and with `node` or `id` around them: `:START_ID`."""


@dataclass(frozen=True)
class EdgeTable:
    """`source` and `target` name the columns of the ends, and `ends` holds their ids.

    `types` is each edge's place in `type_names`.
    """

    table: Table
    source: str
    target: str
    ends: tuple[Cells, Cells]
    type_names: list[str] | None
    types: Array | None
    weights: Array | None
    unused: list[str]

    def listed(self, ends: Array) -> EdgeList:
        """With `[2, E]` node numbers for the ids."""
        return EdgeList(ends, self.type_names, self.types, self.weights)


def trained_options(options: DataOptions, network: Network) -> DataOptions:
    """The student's names for the columns that `options` leave at their defaults."""
    encoding = network.encoding
    if encoding is None:
        return options
    trained: dict[str, Any] = {
        "id_column": encoding.id_column or DataOptions.id_column,
        "label_column": encoding.label_column,
        "time_column": encoding.time_column,
        "label_time": encoding.label_time,
        "unlabelled": tuple(encoding.unlabelled),
        "link": tuple(link.name for link in encoding.links),
        **encoding.edge_columns,
    }
    unset = {k: v for k, v in trained.items() if getattr(options, k) == getattr(DataOptions, k)}
    return replace(options, **unset)


def read_edges(
    edges: PathOrFrame, options: DataOptions, digits: int, are_nodes: Callable[[list[str]], bool]
) -> EdgeTable:
    """A first row whose first two cells `are_nodes` is an edge, not a header."""

    def is_data(layout: Layout) -> bool:
        ends = [canonical_id(cell.strip(), digits) for cell in layout.header[:2]]
        bare = layout.delimiter == SPACES or layout.start > 0
        if are_column_numbers(layout.header) and not bare:
            if layout.header[0].strip() and are_nodes(["0", "1"]):
                raise RkdError(
                    f"{edges} starts with 0 and 1, which could be an edge or pandas' column "
                    "numbers. Start it with the header source,target."
                )
            return False
        return all(map(is_number, ends)) or are_nodes(ends)

    told = [getattr(options, key) for key in EDGE_OPTIONS]
    expected = ["source", "target", *(name for name in told if name and not is_number(name))]
    end_names = {"", *(name for pair in _END_NAMES for name in pair)}
    table = read_table(
        edges,
        "the edges table",
        expected,
        Conventions(likely_decimal=options.decimal),
        is_data,
        is_spare=lambda name: _bare_name(name) not in end_names,
    )
    source, target = _end_columns(table, options)
    ends = as_ids(table, source, digits), as_ids(table, target, digits)
    if not table.conventions.has_header and len(table.names) > 2 and not options.source_column:
        _check_first_column(table, ends[0], as_ids(table, "3", digits), are_nodes)
    type_names, types = _types(table, options.edge_type) if options.edge_type else (None, None)
    weights = _weights(table, options.edge_weight) if options.edge_weight else None
    used = {plain_name(name) for name in (source, target, *told) if name}
    unused = [table.written(name) for name in table.names if name not in used]
    return EdgeTable(table, source, target, ends, type_names, types, weights, unused)


def _bare_name(name: str) -> str:
    """Less Neo4j's `(Group)` and the field before its `:START_ID`, punctuation, `node` and `id`."""
    name = re.sub(r"\(.*\)$|^.*:(?=(start|end)_id)", "", name)
    return re.sub(r"[\W_]|node|vertex|id", "", name)


def _end_columns(table: Table, options: DataOptions) -> tuple[str, str]:
    source, target = options.source_column, options.target_column
    others = {plain_name(name) for name in (options.edge_type, options.edge_weight) if name}
    names = [name for name in table.names if name not in others]
    bare = {_bare_name(name): name for name in sorted(names, key=len, reverse=True)}
    usual = next(((bare[a], bare[b]) for a, b in _END_NAMES if a in bare and b in bare), None)
    # pandas' column numbers start a place earlier.
    if table.conventions.has_header and "0" in names:
        usual = None
    if len(names) < 2:
        raise RkdError(f"{table.source} needs two columns, the ids at each end of an edge.")
    if not (source and target):
        pair = usual or names
        if len(pair) > 2:
            listed = ", ".join(repr(table.written(name)) for name in names[:12])
            raise RkdError(
                f"{table.source} has the columns {listed}. Say which two are the ends of an edge "
                "with --source-column and --target-column."
            )
        left = [name for name in pair if name != plain_name(source or target or "")]
        source, target = source or left[0], target or left[-1]
    if plain_name(source) == plain_name(target):
        raise RkdError(f"--source-column and --target-column are both {source!r}.")
    return table.written(source), table.written(target)


def _check_first_column(
    table: Table, first: Cells, third: Cells, are_nodes: Callable[[list[str]], bool]
) -> None:
    counting = len(first) > 2 and (np.diff(whole_numbers(first)) == 1).all()
    if counting and len(others := third.unique()) > 1 and are_nodes(others[:2].to_pylist()):
        raise RkdError(
            f"{table.source} has no header, and its first column could be row numbers. Give the "
            "ends' places, counting from 1, with --source-column and --target-column."
        )


def _types(table: Table, name: str) -> tuple[list[str], Array]:
    """`NA` can be a type, so only an empty cell is a gap."""
    texts, places = distinct_text(table, name)
    if "" in texts:
        raise table.error(name, "has an empty cell; every edge needs a type")
    spellings = [canonical(text) or text for text in texts]
    names = sorted(set(spellings))
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[text] for text in spellings], np.int64)[places]


def _weights(table: Table, name: str) -> Array:
    weights = as_numbers(table, name)
    if len(bad := weights[~(weights >= 0)]):
        held = "a gap" if np.isnan(bad[0]) else bad[0]
        raise table.error(name, f"has {held}; every edge needs a weight of 0 or more")
    return weights
