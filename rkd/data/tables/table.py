"""Some rows of a table, with columns found by name whatever their case and spacing."""

import datetime
import difflib
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student import plain_cells

Cells: TypeAlias = Any  # a pyarrow.Array
Carried: TypeAlias = Cells | list[Any]
"""Python's own values stay in a list wherever Arrow would change one to suit the others."""
_ARROW_KEEPS = str, int, float, datetime.date, list, set, np.ndarray, np.generic
_TEXTS = pa.string(), pa.large_string(), pa.string_view()
_UUID = pa.binary(16)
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

    `decimal` and `dates` are the user's word, and `likely_decimal` is for a table that shows no
    mark. `semicolons` between the columns hint at a decimal comma; it is None unless the table is
    a text file. `categories` are the plain names of the columns that pandas saved as such, and
    `untyped` of those that are text only for want of a type. A format that `quotes_numbers` may
    hold whole numbers as text, as exporters of JSON write them.
    """

    decimal: str | None = None
    dates: str | None = None
    likely_decimal: str | None = None
    semicolons: bool | None = None
    categories: frozenset[str] = frozenset()
    untyped: frozenset[str] = frozenset()
    quotes_numbers: bool = False
    has_header: bool = True


@dataclass(frozen=True)
class Table:
    """`first` is the first chunk of the same file. It alone shows how the file is written, and
    `settled` keeps those findings. `parts` counts the files that were read as this one table.
    """

    source: str
    columns: Mapping[Any, Any]
    rows: int
    conventions: Conventions = field(default_factory=Conventions)
    first: "Table | None" = None
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)
    parts: int = 1

    @cached_property
    def names(self) -> dict[str, Any]:
        """Each column's name as written, by its plain name."""
        return {plain_name(name): name for name in self.columns if is_named(name)}

    def __contains__(self, name: str) -> bool:
        return plain_name(name) in self.names

    def __getitem__(self, name: str) -> Cells:
        """To look at. Values of mixed types become text, and durations seconds."""
        cells = self.carried(name)
        if isinstance(cells, list):
            return pa.array(map(_written, cells), pa.large_string())
        if pa.types.is_duration(cells.type):
            return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
        return cells

    def carried(self, name: str) -> Carried:
        """To read: each cell as it was given."""
        cells = as_arrow(self.columns[self._key(name)])
        if isinstance(cells, list):
            return cells
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if cells.type == _UUID:
            texts = (cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist())
            return pa.array(texts, pa.large_string())
        return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells

    def is_categorical(self, name: str) -> bool:
        """Whether its type says so. Digits that are kept as text beside real numbers are codes."""
        known, kind = self.conventions, self._type(name)
        if pa.types.is_dictionary(kind) or plain_name(name) in known.categories:
            return True
        if kind not in _TEXTS or plain_name(name) in known.untyped or known.quotes_numbers:
            return False
        kinds = map(self._type, self.names)
        has_numbers = any(pa.types.is_integer(k) or pa.types.is_floating(k) for k in kinds)
        return has_numbers and bool(
            pc.all(pc.match_substring_regex(self[name], "^[0-9]*$")).as_py()
        )

    def _type(self, name: str) -> Any:
        return getattr(as_arrow(self.columns[self._key(name)]), "type", pa.null())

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
        columns = {name: _taken(self.carried(name), rows) for name in names}
        return replace(self, columns=columns, rows=len(rows), first=self.first or self)

    def error(self, name: str, problem: str) -> RkdError:
        return RkdError(f"{self.source}, column {str(name).strip()!r}: {problem}.")


def as_arrow(cells: Any) -> Any:
    """A column of any library as Arrow's, or else as a list."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if str(getattr(cells, "dtype", "object")).lower() == "object":
        cells = list(cells)
        kinds = set(map(type, cells)) - {type(None)}
        if len(kinds) > 1 and float in kinds:  # as pandas marks the gaps among objects
            cells = [None if type(cell) is float and cell != cell else cell for cell in cells]
            kinds = set(map(type, cells)) - {type(None)}
        if len(kinds) > 1 or not all(issubclass(kind, _ARROW_KEEPS) for kind in kinds):
            return cells
    elif hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return list(cells)


def _taken(cells: Carried, rows: Array) -> Carried:
    return [cells[row] for row in rows] if isinstance(cells, list) else cells.take(rows)


def _written(cell: Any) -> str | None:
    try:
        return None if cell is None else plain_cells.text(cell)
    except plain_cells.UnusualCell:
        return str(cell.tolist() if getattr(cell, "ndim", 0) else cell)
