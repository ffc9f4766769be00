"""An input file, with its edges, as chunks of what a student takes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.data.array_labels import read_array_labels
from rkd.data.matrix_files import features_in, open_npz, read_matrix
from rkd.data.options import DataOptions
from rkd.data.tables.cells import as_ids, keys_of
from rkd.data.tables.edges import trained_options
from rkd.data.tables.encode import Encoded, encode
from rkd.data.tables.file import TableFile
from rkd.data.tables.labels import read_labels
from rkd.data.tables.remote import Location
from rkd.data.tables.rows import check_no_totals
from rkd.data.tables.storage import find_table, is_glob, is_graph_folder, tables_named
from rkd.data.tables.table import Cells, Conventions, Table, plain_name
from rkd.data.tables.tokens import TOKENS_COLUMN, TOKENS_FILE, TokenFile
from rkd.runtime.encoder import CompiledEncoding
from rkd.student.network import Network
from rkd.student.operations import Heard

from .neighbors import EdgeIndex, joined

_CHUNK_CELLS = 1 << 20
"""A chunk has at most so many outputs, or features of an array."""
_MOST_TEXT_ROWS = 16_384
"""Larger chunks of text need fresh memory from the system each time, which is slow."""
_FEWEST_COMPILED_ROWS = 2_000
"""Fewer are encoded sooner than SciPy, which holds the compiled encoder's rows, is imported."""


@dataclass
class Tally:
    """`counts` has the rows and neighbours; `unseen` the unseen categories, by column."""

    counts: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.unseen.update(other.unseen)


@dataclass(frozen=True)
class Chunk:
    """`ids` is an Arrow array, and `y` is in the head's form if labels were asked for and found.

    `neighbors` is what the rows hear. A memory's rows hear nothing until `Events` plays them.
    """

    ids: Cells
    x: Matrix
    neighbors: Heard
    y: Array | None
    tally: Tally
    link_keys: Array | None = None
    named: bool = False
    """Whether `ids` are the table's own, and not the rows' numbers."""


@dataclass(frozen=True)
class RawChunk:
    """A `Table` or a matrix, the number of its first row, and the share of the input up to it."""

    rows: Any
    start: int
    done: float


class Reader:
    """Iterate for the chunks; `shares` and `summary` then say how well the student knew them."""

    def __init__(
        self,
        network: Network,
        source: Location,
        edges: Location | None = None,
        features: Location | None = None,
        options: DataOptions | None = None,
        labels: bool = False,
    ) -> None:
        options, pool, encoding = options or DataOptions(), network.pool, network.encoding
        self.takes_edges = bool(pool and not pool.relations[0].link)
        if edges and not self.takes_edges:
            raise RkdError(
                "--edges is for a context student that was trained with edges; distil one with "
                "--student context."
            )
        if (options.events or options.lookup) and not network.recall:
            raise RkdError("--events and --lookup are for a student that was distilled with them.")
        if is_graph_folder(source):
            if self.takes_edges and not edges and tables_named(source, "edges"):
                edges = find_table(source, "edges")
            source = find_table(source, "nodes")
        self.network, self.source, self.edges, self.labels = network, source, edges, labels
        self.needs_ids = bool(edges) or options.id_column != DataOptions.id_column
        self.options = trained_options(options, network)
        self.digits = encoding.id_digits if encoding else 0
        self.columns = {column.name: column for column in encoding.columns} if encoding else {}
        if features and TOKENS_COLUMN not in self.columns:
            raise RkdError(f"--features is for a student that was trained with a {TOKENS_FILE}.")
        self.features = features
        self.index = EdgeIndex(edges, pool, self.options, self.digits) if edges and pool else None
        self.tally = Tally()

    def __iter__(self) -> Iterator[Chunk]:
        self.tally = Tally()
        for batch in self.batches():
            chunk = self.chunk(batch.rows, batch.start)
            self.tally.add(chunk.tally)
            yield chunk

    def most_rows(self, extra_outputs: int) -> int:
        """In a chunk, if each row is given so many numbers beside its logits."""
        rows = max(1, _CHUNK_CELLS // (self.network.head.width + extra_outputs))
        has_text = any(column.kind == "text" for column in self.columns.values())
        return min(rows, _MOST_TEXT_ROWS) if has_text else rows

    def batches(self, extra_outputs: int = 0) -> Iterator[RawChunk]:
        """At least one."""
        size = self.most_rows(extra_outputs)
        if self.source.suffix.lower() in {".npy", ".npz"}:
            if not isinstance(self.source, Path) or is_glob(self.source):
                raise RkdError(f"Arrays are read only from one local file, not {self.source}.")
            x = read_matrix(self.source)
            count, size = max(1, x.shape[0]), min(size, max(256, 4 * _CHUNK_CELLS // x.shape[1]))
            for start in range(0, count, size):
                yield RawChunk(x[start : start + size], start, min(1.0, (start + size) / count))
            return
        options = self.options
        conventions = Conventions(options.decimal, options.dates)
        label = plain_name(options.label_column) if self.labels else None
        file = TableFile(
            self.source,
            [options.id_column, *self.columns],
            conventions,
            is_spare=lambda name: bool(self.columns) and name != label,
            known_by=None if self.labels else options.id_column,
        )
        tables = file.batches(size)
        start, table = 0, next(tables)
        for following in tables:
            yield RawChunk(table, start, file.done)
            start, table = start + table.rows, following
        check_no_totals(table, options.id_column)
        self.tally.counts["empty_rows"] = file.empty_rows
        yield RawChunk(table, start, 1.0)

    def chunk(self, rows: Any, start: int = 0) -> Chunk:
        """Any thread may call this. Rows without ids are numbered from `start`."""
        network, name = self.network, self.options.id_column
        is_table = isinstance(rows, Table)
        count = rows.rows if is_table else rows.shape[0]
        named = is_table and (name in rows or self.needs_ids)
        ids = rows[name] if named else pa.array(np.arange(count) + start)
        x = rows
        y = None
        link_keys = np.empty((count, 0), np.int64)
        tally = Tally(Counter(rows=count))
        if is_table:
            label = self.options.label_column
            encoded = self._compiled(rows) or encode(
                self._with_tokens(rows), network.encoding, network.num_features, (name, label)
            )
            x, link_keys, tally.unseen = encoded.x, encoded.link_keys, encoded.unseen
            if self.labels and label in rows:
                y = read_labels(rows, label, network.head, self.options.unlabelled)
        elif self.labels and self._array_labels is not None:
            y = self._array_labels[start : start + count]
        neighbors = None
        if network.pool and (self.index or link_keys.shape[1]):
            heard = None
            if self.index:
                keys = keys_of(as_ids(rows, name, self.digits)) if named else ids.to_numpy()
                heard = self.index.of(keys)
            neighbors, counts = joined(network.pool, heard, link_keys)
            tally.counts.update(counts)
        return Chunk(ids, x, neighbors, y, tally, link_keys, named)

    def _compiled(self, table: Table) -> Encoded | None:
        """Text and links, unlike the other columns, cannot be encoded quickly by Arrow."""
        encoding, kinds = self.network.encoding, {column.kind for column in self.columns.values()}
        if not encoding or table.rows < _FEWEST_COMPILED_ROWS or not kinds & {"text", "link"}:
            return None
        if (found := self._encoder.encode(table)) is None:
            return None
        x, unseen = found[0], Counter[str]()
        if names := [name for name, column in self.columns.items() if column.kind == "category"]:
            given = np.zeros(encoding.width, np.int64)
            np.add.at(given, x.indices, 1)  # unlike bincount, this makes no 64-bit copy
            unseen.update({n: table.rows - int(given[encoding.slices[n]].sum()) for n in names})
        return Encoded(*found, unseen)

    @cached_property
    def _encoder(self) -> CompiledEncoding:
        assert self.network.encoding is not None
        return CompiledEncoding(self.network.encoding)

    @cached_property
    def _array_labels(self) -> Array | None:
        if not isinstance(self.source, Path) or self.source.suffix.lower() != ".npz":
            return None
        with open_npz(self.source) as arrays:
            if "y" not in arrays:
                return None
            count = features_in(self.source.name, arrays).shape[0]
            return read_array_labels(self.source.name, arrays["y"], count, self.network.head)

    def _with_tokens(self, table: Table) -> Table:
        tokens = self.columns.get(TOKENS_COLUMN)
        if not tokens or tokens.kind != "tokens" or (TOKENS_COLUMN in table and not self.features):
            return table
        ids = as_ids(table, self.options.id_column, self.digits)
        return self._tokens.joined(table, ids, tokens.had_gaps)

    @cached_property
    def _tokens(self) -> TokenFile:
        path = self.features or self.source.parent / TOKENS_FILE
        if not path.is_file():
            raise RkdError(
                f"This student needs each row's active features: give the table a "
                f"'{TOKENS_COLUMN}' column of lists, put {TOKENS_FILE} beside it, or pass "
                f"--features. There is no {path}."
            )
        return TokenFile(path, self.digits)

    def shares(self) -> dict[str, Any]:
        """Each is None where it does not apply. `unseen_by_column` has every category column."""
        counts, unseen = self.tally.counts, self.tally.unseen
        rows = counts["rows"]

        def share(part: int, whole: int) -> float | None:
            return part / whole if whole else None

        return {
            "rows": rows,
            "unseen_categories": share(unseen.total(), rows * len(unseen)),
            "unseen_by_column": {name: share(count, rows) for name, count in unseen.items()},
            "neighbors_found": share(counts["neighbors_found"], counts["neighbors"]),
            "rows_with_neighbors": share(
                counts["rows_with_neighbors"], rows * ("neighbors" in counts)
            ),
        }

    def summary(self) -> list[str]:
        shares, lines = self.shares(), []
        if empty := self.tally.counts["empty_rows"]:
            lines.append(
                f"Empty rows: {empty:,}. With no id column each is answered as a row of gaps, so "
                "that every row keeps its number."
            )
        if shares["unseen_categories"] is not None:
            lines.append(f"Unseen categories: {shares['unseen_categories']:.1%} of their cells")
            name, count = self.tally.unseen.most_common(1)[0]
            lines[-1] += f", most in {name!r} ({count / shares['rows']:.1%})." if count else "."
        if shares["rows_with_neighbors"] is not None:
            lines.append(
                f"Neighbours found: {shares['neighbors_found'] or 0:.1%} of the "
                f"{self.tally.counts['neighbors']:,} named; {shares['rows_with_neighbors']:.1%} of "
                "rows have one."
            )
        if self.index and self.index.of_unknown_type:
            lines.append(
                f"{self.index.of_unknown_type:,} edges are of types that training never had, and "
                "were left out."
            )
        return lines
