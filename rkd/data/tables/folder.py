"""A graph as a user brings it: a node table, an edge table and perhaps `features.json`."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.data.graph import Graph, build_graph
from rkd.data.splits import SPLITS, complete_split, hidden_fifth
from rkd.student.encoding import Encoding
from rkd.student.head import Classes
from rkd.training.settings import Common

from .cells import as_numbers, as_text, positions_in
from .edges import read_edges
from .encode import NOT_FEATURES, encode
from .file import TableFile, find_table
from .fit import fit_columns
from .table import Cells, Table, plain_name
from .tokens import TOKENS_COLUMN, TOKENS_FILE, TokenFile

_SPLIT_WORDS = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validation", "dev"],
    "test": ["test", "testing"],
}


@dataclass(frozen=True)
class Columns:
    """What the user says about the node table."""

    id: str = "id"
    label: str = "label"
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    decimal: str | None = None
    label_required: bool = True

    @classmethod
    def of(cls, settings: Common, label_required: bool = True) -> "Columns":
        names = settings.id_column, settings.label_column, settings.categorical, settings.ignore
        return cls(*names, settings.decimal, label_required)


def read_folder(folder: Path, columns: Columns, seed: int, fold: int | None) -> Graph:
    """The encoding is fitted without the test nodes that `fold` hides."""
    table = TableFile(find_table(folder, "nodes"), [columns.id], columns.decimal).read()
    if not table.rows:
        raise RkdError(f"{table.source} has no rows.")
    ids = _ids(table, columns.id)
    y, classes = _labels(table, columns)
    if ids[-1].as_py().lower() in {"total", "totals", "grand total", "sum"} and y[-1] < 0:
        raise table.error(
            columns.id, f"the last row, {ids[-1].as_py()!r}, looks like a row of totals; remove it"
        )
    given = {split: nodes[y[nodes] >= 0] for split, nodes in _given_splits(table, ids).items()}
    splits = complete_split(y, given, seed)
    edge_index = _edge_index(find_table(folder, "edges"), ids, table.source)
    notes = []
    if (folder / TOKENS_FILE).exists():
        table = TokenFile(folder / TOKENS_FILE).joined(table, ids, allow_gaps=True)
        if gaps := table[TOKENS_COLUMN].null_count:
            if gaps == table.rows:
                raise RkdError(f"No id in {folder / TOKENS_FILE} is an id in {table.source}.")
            notes.append(f"{gaps:,} nodes are not in {TOKENS_FILE}, so have none of its features.")
    for name in (*columns.categorical, *columns.ignore):
        table[name]
    reserved = {*NOT_FEATURES, *map(plain_name, (columns.id, columns.label, *columns.ignore))}
    names = [name for name in table.names if name not in reserved]
    hidden = splits["test"][:0] if fold is None else hidden_fifth(splits["test"], fold)
    observed = np.setdiff1d(np.arange(table.rows), hidden)
    fitted, left_out = fit_columns(
        table, names, observed, set(map(plain_name, columns.categorical))
    )
    if not fitted:
        raise RkdError(" ".join([f"{table.source} has no feature columns.", *left_out]))
    encoding = Encoding(columns.id, fitted)
    masks = {split: np.isin(np.arange(table.rows), nodes) for split, nodes in splits.items()}
    x = encode(table, encoding, encoding.width)
    graph = build_graph(folder.resolve().name, x, edge_index, y, masks, seed)
    text_ids = ids.to_numpy(zero_copy_only=False)
    return replace(
        graph, head=Classes(classes), ids=text_ids, encoding=encoding, notes=(*notes, *left_out)
    )


def _ids(table: Table, name: str) -> Cells:
    if name not in table:
        raise RkdError(f"{table.source} has no column {name!r}; name its ids with --id-column.")
    ids = as_text(table, name)
    if (empty := pc.index(ids, "").as_py()) >= 0:
        raise table.error(name, f"the id in row {empty + 1} below the header is empty")
    if len(repeats := ids.filter(positions_in(ids, ids) != np.arange(len(ids)))):
        repeated = repeats[0].as_py()
        splits = as_text(table, "split").filter(pc.equal(ids, repeated)) if "split" in table else []
        overlap = ", so the splits overlap" if len(set(splits)) > 1 else ""
        raise table.error(name, f"id {repeated!r} is repeated{overlap}")
    return ids


def _labels(table: Table, columns: Columns) -> tuple[Array, list[str]]:
    name = columns.label
    if name not in table and not columns.label_required:
        return np.full(table.rows, -1), []
    if name not in table:
        listed = ", ".join(map(repr, [*table.names.values()][:12]))
        raise RkdError(
            f"{table.source} has no column {name!r}; name its labels with --label-column. "
            f"It has {listed}."
        )
    labels = as_text(table, name)
    present = pc.unique(labels.filter(pc.not_equal(labels, "")))
    check_limit("classes", len(present), f"{table.source}, column {name!r},")
    composed = [unicodedata.normalize("NFC", label) for label in present.to_pylist()]
    classes = sorted(set(composed))
    if len(classes) < 2 and columns.label_required:
        raise table.error(name, f"has fewer than two classes: {classes or 'it is empty'}")
    numbers = np.array([*map(classes.index, composed), -1])
    return numbers[positions_in(labels, present)], classes


def _given_splits(table: Table, ids: Cells) -> dict[str, Array]:
    masks = {s: as_numbers(table, f"{s}_mask") > 0 for s in SPLITS if f"{s}_mask" in table}
    if "split" in table:
        words = pc.utf8_lower(as_text(table, "split"))
        allowed = pa.array(["", *(word for group in _SPLIT_WORDS.values() for word in group)])
        if len(unknown := words.filter(positions_in(words, allowed) < 0)):
            raise table.error(
                "split",
                f"{unknown[0].as_py()!r} is not train, val, test or empty; splits cannot overlap",
            )
        for split, group in _SPLIT_WORDS.items():
            masks[split] = masks.get(split, False) | (positions_in(words, pa.array(group)) >= 0)
    if masks and len(shared := ids.filter(np.sum(list(masks.values()), axis=0) > 1)):
        raise RkdError(f"{table.source}: the split masks overlap, at id {shared[0].as_py()!r}.")
    return {split: np.flatnonzero(mask) for split, mask in masks.items() if mask.any()}


def _edge_index(path: Path, ids: Cells, nodes_source: str) -> Array:
    table, ends = read_edges(path, lambda name: pc.index(ids, name).as_py() >= 0)
    numbers = []
    for name, named in ends.items():
        numbers.append(positions_in(named, ids))
        if len(unknown := named.filter(numbers[-1] < 0)):
            problem = f"node {unknown[0].as_py()!r} is not in {nodes_source}"
            raise table.error(name, f"{problem} ({len(unknown):,} edges have an unknown end)")
    return np.stack(numbers)
