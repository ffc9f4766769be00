"""A batch of input rows to a table of predictions."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array, softmax
from rkd.base.errors import RkdError
from rkd.data.tables.cells import as_text, whole_numbers
from rkd.data.tables.edges import read_edges
from rkd.data.tables.encode import encode
from rkd.data.tables.table import Cells, Table
from rkd.data.tables.tokens import TOKENS_COLUMN, TOKENS_FILE, TokenFile
from rkd.runtime.links import NO_LINKS, links_of_keys
from rkd.runtime.student import Student
from rkd.student.keys import node_keys


def _keys_of(text: Cells) -> Array:
    encoded = pc.dictionary_encode(text)
    keys = whole_numbers(encoded.dictionary).copy()
    keys[keys < 0] = node_keys(encoded.dictionary.filter(keys < 0).to_pylist())
    return np.take(keys, np.asarray(encoded.indices))


class _Neighbors:
    """An edge table, in both directions and without repeats or self-loops, as in training."""

    def __init__(self, path: Path, known: Array) -> None:
        ends = read_edges(path, lambda name: bool(node_keys([name])[0] in known), either_end=True)[
            1
        ]
        first, second = (_keys_of(ids) for ids in ends.values())
        nodes, others = np.r_[first, second], np.r_[second, first]
        order = np.lexsort((others, nodes))
        nodes, others = nodes[order], others[order]
        new = (np.diff(nodes, prepend=-1) != 0) | (np.diff(others, prepend=-1) != 0)
        self.nodes, self.others = (keys[new & (nodes != others)] for keys in (nodes, others))

    def links(self, ids: Cells) -> Array:
        keys = _keys_of(ids)
        start, stop = (np.searchsorted(self.nodes, keys, side) for side in ("left", "right"))
        offsets = np.r_[0, (stop - start).cumsum()]
        places = np.repeat(start - offsets[:-1], stop - start) + np.arange(offsets[-1])
        return links_of_keys(offsets, self.others[places])


class Scorer:
    """`folder` is where a `features.json` is looked for, if the rows need one and none is named."""

    def __init__(
        self,
        student: Student,
        folder: Path,
        edges: Path | None = None,
        features: Path | None = None,
        id_column: str | None = None,
    ) -> None:
        context, encoding = student.network.pool, student.encoding
        if edges and context is None:
            raise RkdError("--edges is for a context student; distil one with --student context.")
        self.student = student
        self.neighbors = _Neighbors(edges, context.keys) if edges and context else None
        self.id_column = id_column or (encoding.id_column if encoding else "id")
        self.needs_ids = bool(id_column or edges)
        self.columns = {column.name: column for column in encoding.columns} if encoding else {}
        if features and TOKENS_COLUMN not in self.columns:
            raise RkdError(f"--features is for a student that was trained with a {TOKENS_FILE}.")
        self.features, self.features_named = features or folder / TOKENS_FILE, bool(features)
        self.labels = pa.array(student.classes)

    def expected_columns(self) -> list[str]:
        return [self.id_column, *self.columns]

    @cached_property
    def _tokens(self) -> TokenFile:
        if not self.features.is_file():
            raise RkdError(
                f"This student needs each row's active features: give the table a "
                f"'{TOKENS_COLUMN}' column of lists, put {TOKENS_FILE} beside it, or pass "
                f"--features. There is no {self.features}."
            )
        return TokenFile(self.features)

    def score(self, batch: Any, first_row: int) -> pa.Table:
        """`batch` is a `Table` or a matrix. Rows without ids are numbered from `first_row`."""
        student, name = self.student, self.id_column
        is_table = isinstance(batch, Table)
        if is_table and (name in batch or self.needs_ids):
            ids = batch[name]
        else:
            ids = pa.array(np.arange(batch.rows if is_table else batch.shape[0]) + first_row)
        if is_table:
            tokens = self.columns.get(TOKENS_COLUMN)
            if (
                tokens
                and tokens.kind == "tokens"
                and (TOKENS_COLUMN not in batch or self.features_named)
            ):
                batch = self._tokens.joined(batch, as_text(batch, name), tokens.had_gaps)
            x = encode(batch, student.encoding, student.num_features, name)
        else:
            x = batch
        links = NO_LINKS
        if self.neighbors:
            links = self.neighbors.links(
                as_text(batch, name, ids) if is_table else ids.cast(pa.string())
            )
        logits = student.runtime.logits(x, links)
        columns = {"id": ids, "label": self.labels.take(logits.argmax(axis=1))}
        return pa.table(
            columns
            | {f"p_{label}": p for label, p in zip(student.classes, softmax(logits).T, strict=True)}
        )
