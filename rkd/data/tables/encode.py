"""Applying an encoding: a table in, feature rows out."""

import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array, Csr, Matrix, to_dense
from rkd.base.errors import RkdError
from rkd.student.encoding import Column, Encoding

from .cells import (
    as_lists,
    as_numbers,
    as_text,
    is_numeric,
    list_lengths,
    positions_in,
    whole_numbers,
)
from .table import Cells, Table, plain_name, table_of_frame

NOT_FEATURES = ("id", "label", "split", "train_mask", "val_mask", "test_mask")
_MOST_DENSE_ONE_HOTS = 128


def encode_frame(frame: Any, encoding: Encoding | None, num_features: int) -> Matrix:
    return encode(table_of_frame(frame), encoding, num_features)


def encode(
    table: Table, encoding: Encoding | None, num_features: int, id_column: str = "id"
) -> Matrix:
    """`[rows, num_features]`, sparse if mostly one-hot. With no encoding, columns go in order."""
    if encoding is None:
        return _in_order(table, num_features, id_column)
    blocks = [_ENCODERS[column.kind](table, column) for column in encoding.columns]
    one_hots = sum(block.shape[1] for block in blocks if not isinstance(block, np.ndarray))
    if one_hots > _MOST_DENSE_ONE_HOTS:
        import scipy.sparse as sp

        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    by_feature = [to_dense(block).T for block in blocks]
    return np.ascontiguousarray(np.concatenate(by_feature).T)


def _in_order(table: Table, num_features: int, id_column: str) -> Array:
    names = [name for name in table.names if name not in (*NOT_FEATURES, plain_name(id_column))]
    if len(names) != num_features:
        raise RkdError(
            f"{table.source} has {len(names)} feature columns; this student expects {num_features}."
        )
    by_feature = np.stack([as_numbers(table, name) for name in names])
    if len(gaps := np.flatnonzero(np.isnan(by_feature).any(axis=1))):
        raise table.error(
            names[gaps[0]],
            "has an empty or NaN cell, and this student was trained on arrays with none",
        )
    return np.ascontiguousarray(by_feature.T)


def _number(table: Table, column: Column) -> Array:
    values = as_numbers(table, column.name)
    missing = np.isnan(values)
    if missing.any():
        values = np.where(missing, np.float32(column.fill[0]), values)
    return np.stack([values, missing], axis=1) if column.width == 2 else values[:, None]


def lists_of(table: Table, name: str) -> Cells:
    if (lists := as_lists(table, name)) is None:
        raise table.error(name, "must hold a list in each cell, such as [1, 2, 3]")
    return lists


def vectors_of(table: Table, name: str, width: int) -> Array:
    """`[rows, width]`, with NaN where a list or a number in it is missing."""
    lists = lists_of(table, name)
    lengths = list_lengths(lists)
    if len(odd := lengths[(lengths != width) & (lengths > 0)]):
        raise table.error(name, f"has a list of {odd[0]} numbers where {width} are expected")
    vectors = np.full((table.rows, width), np.nan, np.float32)
    inside = Table(table.source, {}, table.rows, decimal=".")
    vectors[lengths > 0] = as_numbers(inside, name, lists.flatten()).reshape(-1, width)
    return vectors


def _vector(table: Table, column: Column) -> Array:
    vectors = vectors_of(table, column.name, column.width)
    return np.where(np.isnan(vectors), np.array(column.fill, np.float32), vectors)


def _one_hot(rows: Array, positions: Array, shape: tuple[int, int]) -> Csr:
    import scipy.sparse as sp

    known = (positions >= 0) & (positions < shape[1])
    cells = rows[known].astype(np.int32), positions[known].astype(np.int32)
    return sp.csr_array((np.ones(known.sum(), bool), cells), shape).astype(np.float32)


def _loosely(text: str, numeric: bool) -> str:
    """Whatever its case or Unicode form; and a data frame's reader turns "007" into 7."""
    text = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    return text.lstrip("0") or text[-1:] if numeric else text


def _category(table: Table, column: Column) -> Csr:
    """A cell with no exact match takes the one category that it loosely matches, if any."""
    text, numeric = as_text(table, column.name), is_numeric(table[column.name])
    positions = positions_in(text, pa.array(column.values))
    if (unmatched := positions < 0).any():
        loose: dict[str, int] = {}
        for position, value in enumerate(column.values):
            key = _loosely(value, numeric)
            loose[key] = -1 if key in loose else position
        others = text.filter(unmatched).dictionary_encode()
        found = [loose.get(_loosely(value, numeric), -1) for value in others.dictionary.to_pylist()]
        positions = positions.copy()
        positions[unmatched] = np.take(found, others.indices)
    return _one_hot(np.arange(table.rows), positions, (table.rows, column.width))


def _tokens(table: Table, column: Column) -> Csr:
    lists = lists_of(table, column.name)
    text = as_text(table, column.name, lists.flatten())
    positions = (
        positions_in(text, pa.array(column.values)) if column.values else whole_numbers(text)
    )
    rows = np.repeat(np.arange(table.rows), list_lengths(lists))
    return _one_hot(rows, positions, (table.rows, column.width))


_ENCODERS = {"number": _number, "vector": _vector, "category": _category, "tokens": _tokens}
