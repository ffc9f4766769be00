"""Applying an encoding: a table in, feature rows and link keys out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array, Csr, Matrix
from rkd.base.errors import RkdError
from rkd.runtime.columns import FEWEST_ENCODED, plain_encoded
from rkd.student.encoding import DENSE_KINDS, Column, Encoding, time_of
from rkd.student.keys import NO_NODE
from rkd.student.time_cells import ORDERS

from .cells import as_ids, as_text, distinct_text, is_text, keys_of, to_numpy, valueless
from .frames import table_of
from .links import link_keys
from .lists import as_lists, as_vectors, list_lengths
from .numbers import as_written_in
from .splits import SPLIT_COLUMNS
from .table import Table, plain_name
from .values import values_of

NOT_FEATURES = ("id", "label", *SPLIT_COLUMNS)
_PLAIN_IDS = 10**18
"""A whole number below this is its own key."""
_MOST_DENSE_ONE_HOTS = 128
"""With more features of categories, tokens and text, a chunk is encoded as a sparse matrix."""


@dataclass(frozen=True)
class Encoded:
    """`x` is `[rows, features]` and `link_keys` int64 `[rows, links]`.

    `unseen` counts, by column, the categories that training never saw.
    """

    x: Matrix
    link_keys: Array
    unseen: Counter[str]


def encode_rows(rows: Any, encoding: Encoding | None, num_features: int) -> tuple[Matrix, Array]:
    """The features and link keys of rows in any container that `table_of` takes."""
    columns = encoding.columns if encoding else []
    table = table_of(rows, [c.name for c in columns if c.kind in ("vector", "tokens")])
    encoded = encode(table, encoding, num_features)
    return encoded.x, encoded.link_keys


def encode(
    table: Table, encoding: Encoding | None, num_features: int, roles: Sequence[str] = ()
) -> Encoded:
    """With no encoding, the features are the columns in order, but for those with other `roles`."""
    if encoding is None:
        x = _in_order(table, num_features, roles)
        return Encoded(x, np.empty((table.rows, 0), np.int64), Counter())
    dense, listed, unseen = [], [], Counter[str]()
    for column in encoding.columns if table.rows else ():
        start = encoding.slices[column.name].start
        if column.kind in DENSE_KINDS:
            dense.append((start, column.dense(typed_values(table, column))))
        elif column.kind != "link":
            rows, places, values = _entries(table, column)
            listed.append((rows, start + places, values))
            if column.kind == "category":
                unseen[column.name] = table.rows - len(rows)
    keys = [link_keys(table, link) for link in encoding.links if table.rows]
    by_link = np.array(keys, np.int64).reshape(len(encoding.links), table.rows)
    one_hots = sum(c.width for c in encoding.columns if c.kind not in DENSE_KINDS)
    join = _sparsely if one_hots > _MOST_DENSE_ONE_HOTS and table.rows else _densely
    return Encoded(join(dense, listed, (table.rows, encoding.width)), by_link.T, unseen)


_Blocks = list[tuple[int, Array]]
_Entries = tuple[Array, Array, Array]
"""The rows, features and values of some cells that are not 0."""


def _densely(dense: _Blocks, listed: list[_Entries], shape: tuple[int, int]) -> Array:
    by_feature = np.zeros(shape[::-1], np.float32)  # as the columns come, then turned once
    for start, block in dense:
        by_feature[start : start + block.shape[1]] = block.T
    for rows, features, values in listed:
        by_feature[features, rows] = values
    return np.ascontiguousarray(by_feature.T)


def _sparsely(dense: _Blocks, listed: list[_Entries], shape: tuple[int, int]) -> Matrix:
    import scipy.sparse as sp

    for start, block in dense:
        rows, places = block.nonzero()
        listed = [*listed, (rows, start + places, block[rows, places])]
    rows, features, values = map(np.concatenate, zip(*listed, strict=True))
    return sp.csr_array((values, (rows.astype(np.int32), features.astype(np.int32))), shape)


def typed_values(table: Table, column: Column) -> Array:
    """For a number, a time or a vector. The user's word on a whole table overrules the column's."""
    if column.kind == "vector":
        return as_vectors(table, column.name, column.width)
    if column.kind == "number":
        return values_of(table, as_written_in(table, column))
    told = table.conventions.dates
    return values_of(table, replace(column, dates=ORDERS[told]) if told else column)


def times_of(table: Table, encoding: Encoding) -> Array:
    """float64 `[rows]`, with NaN for a gap."""
    return time_of(*(typed_values(table, column) for column in encoding.time_columns))


def ids_of(table: Table, encoding: Encoding) -> Array | None:
    """The keys of the rows' ids, with `NO_NODE` for a gap, if the table has the id column."""
    if not encoding.id_column or encoding.id_column not in table:
        return None
    cells = table[encoding.id_column]
    if pa.types.is_signed_integer(cells.type) and encoding.id_digits in (0, 1) and len(cells):
        numbers = to_numpy(cells.fill_null(-1)).astype(np.int64)
        if numbers.min() >= 0 and numbers.max() < _PLAIN_IDS:
            return numbers
    gaps = to_numpy(pc.equal(as_text(table, encoding.id_column), ""))
    return np.where(gaps, NO_NODE, keys_of(as_ids(table, encoding.id_column, encoding.id_digits)))


def _entries(table: Table, column: Column) -> _Entries:
    if column.kind == "text":
        return _text_entries(table, column)
    rows = np.arange(table.rows)
    if column.kind == "category":
        texts, items = distinct_text(table, column.name)
        places = np.array(list(map(column.place, texts)), np.int64)[items]
    elif (joined := _joined_tokens(table, column)) is not None:
        return _entries_of(joined)
    else:
        lists = as_lists(table, column.name)
        texts, items = distinct_text(table, column.name, lists.flatten())
        places = np.array(list(map(column.place, texts)), np.int64)[items]
        rows = np.repeat(rows, list_lengths(lists))
        once = np.unique((rows * column.width + places)[places >= 0])
        rows, places = np.divmod(once, column.width)
    known = places >= 0
    return rows[known], places[known], np.ones(known.sum(), np.float32)


def _entries_of(x: Csr) -> _Entries:
    return np.repeat(np.arange(x.shape[0], dtype=np.int32), np.diff(x.indptr)), x.indices, x.data


def _joined_tokens(table: Table, column: Column) -> Csr | None:
    """By the kernel, which reads tokens in text with no brackets, and knows only ASCII's spaces."""
    if table.rows < FEWEST_ENCODED or isinstance(cells := table.carried(column.name), list):
        return None
    if not is_text(cells) or not pc.all(pc.ascii_is_printable(cells)).as_py():
        return None
    text = as_text(table, column.name, cells)
    found = plain_encoded(pc.if_else(valueless(text), "", text), column)
    return found[0] if found else None


def _text_entries(table: Table, column: Column) -> _Entries:
    if table.rows >= FEWEST_ENCODED and (
        found := plain_encoded(as_text(table, column.name), column)
    ):
        return _entries_of(found[0])
    texts, places = distinct_text(table, column.name)
    distinct = list(map(column.entries, texts))
    each = [distinct[place] for place in places.tolist()]
    return (
        np.repeat(np.arange(table.rows), list(map(len, each))),
        np.fromiter(chain.from_iterable(each), np.int64),
        np.fromiter(chain.from_iterable(map(dict.values, each)), np.float32),
    )


def _in_order(table: Table, num_features: int, roles: Sequence[str]) -> Array:
    names = [name for name in table.names if name not in (*NOT_FEATURES, *map(plain_name, roles))]
    if len(names) != num_features:
        raise RkdError(
            f"{table.source} has {len(names)} feature columns; this student expects {num_features}."
        )
    columns = (Column(name, "number", 1) for name in names)
    by_feature = np.stack([typed_values(table, column) for column in columns], dtype=np.float32)
    if len(gaps := np.flatnonzero(np.isnan(by_feature).any(axis=1))):
        raise table.error(
            names[gaps[0]],
            "has an empty or NaN cell, and this student was trained on arrays with none",
        )
    return np.ascontiguousarray(by_feature.T)
