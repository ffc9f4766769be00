"""Some rows of a table, with columns found by name whatever their case and spacing."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

Cells: TypeAlias = Any  # a pyarrow.Array
_ROW_INDEX = re.compile(r"(unnamed: \d+|__index_level_\d+__)?")


def plain_name(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def is_named(name: object) -> bool:
    """False for the row numbers that pandas and R add when they save a table."""
    return not _ROW_INDEX.fullmatch(plain_name(name))


def check_distinct(source: str, names: Iterable[object]) -> None:
    seen = set()
    for name in filter(is_named, names):
        if plain_name(name) in seen:
            raise RkdError(f"{source} has more than one column named {str(name).strip()!r}.")
        seen.add(plain_name(name))


@dataclass(frozen=True)
class Conventions:
    """What is known, apart from the cells, of how a table writes numbers and dates.

    `decimal` and `dates` are the user's word, and `trained_decimal` the student's. `semicolons`
    between the columns hint at a decimal comma.
    """

    decimal: str | None = None
    dates: str | None = None
    trained_decimal: str | None = None
    semicolons: bool = False


@dataclass(frozen=True)
class Table:
    """`first` is the first chunk of the same file. It alone settles what a spelling means, so that
    a cell is read the same way in every chunk; `settled` keeps those findings.
    """

    source: str
    columns: Mapping[Any, Any]
    rows: int
    conventions: Conventions = field(default_factory=Conventions)
    first: "Table | None" = None
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> dict[str, Any]:
        """Each column's name as written, by its plain name."""
        return {plain_name(name): name for name in self.columns if is_named(name)}

    def __contains__(self, name: str) -> bool:
        return plain_name(name) in self.names

    def __getitem__(self, name: str) -> Cells:
        cells = _as_arrow(self.columns[self._key(name)])
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
        if pa.types.is_duration(cells.type):  # in seconds, whatever unit the library chose
            return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells

    def _key(self, name: str) -> Any:
        if name not in self:
            close = difflib.get_close_matches(plain_name(name), self.names, 8, cutoff=0)
            listed = ", ".join(repr(self.names[other]) for other in close)
            raise RkdError(f"{self.source} has no column {name!r}. Its columns include {listed}.")
        return self.names[plain_name(name)]

    def written(self, name: str) -> str:
        """The column's name as the table has it."""
        return str(self._key(name)).strip()

    def take(self, rows: Array, names: Iterable[str]) -> "Table":
        columns = {name: self[name].take(rows) for name in names}
        return replace(self, columns=columns, rows=len(rows), first=self.first or self)

    def trained_with(self, decimal: str | None) -> "Table":
        conventions = replace(self.conventions, trained_decimal=decimal)
        first = self.first and replace(self.first, conventions=conventions)
        return replace(self, conventions=conventions, first=first)

    def error(self, name: str, problem: str) -> RkdError:
        return RkdError(f"{self.source}, column {str(name).strip()!r}: {problem}.")


def _as_arrow(cells: Any) -> Any:
    """Values of mixed types become text, as in a CSV file, rather than take the first one's."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    if str(getattr(cells, "dtype", "object")) == "object":
        cells = list(cells)
        if len(set(map(type, cells)) - {type(None)}) > 1:
            return _as_written(cells)
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return _as_written(cells)


def _as_written(cells: Iterable[Any]) -> Cells:
    def written(cell: Any) -> str:
        return str(cell.tolist() if getattr(cell, "ndim", 0) else cell)

    return pa.array([None if cell is None else written(cell) for cell in cells], pa.large_string())
