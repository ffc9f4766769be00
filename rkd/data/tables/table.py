"""Some rows of a table, with columns found by name whatever their case and spacing."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import pyarrow as pa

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
class Table:
    """`decimal` is the file's decimal mark where known; `semicolons` hints at a comma."""

    source: str
    columns: Mapping[Any, Any]
    rows: int
    decimal: str | None = None
    semicolons: bool = False

    @cached_property
    def names(self) -> dict[str, Any]:
        return {plain_name(name): name for name in self.columns if is_named(name)}

    def __contains__(self, name: str) -> bool:
        return plain_name(name) in self.names

    def __getitem__(self, name: str) -> Cells:
        if name not in self:
            close = difflib.get_close_matches(plain_name(name), self.names, 8, cutoff=0)
            listed = ", ".join(repr(self.names[other]) for other in close)
            raise RkdError(f"{self.source} has no column {name!r}. Its columns include {listed}.")
        cells = self.columns[self.names[plain_name(name)]]
        try:
            if not isinstance(cells, pa.Array | pa.ChunkedArray):
                cells = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, TypeError) as error:
            raise self.error(name, f"cannot be read as one kind of value ({error})") from None
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells

    def error(self, name: str, problem: str) -> RkdError:
        return RkdError(f"{self.source}, column {str(name).strip()!r}: {problem}.")


def table_of_frame(frame: Any) -> Table:
    """A pandas, Polars or Arrow frame, or a dict of columns."""
    names = list(
        frame if isinstance(frame, dict) else getattr(frame, "column_names", frame.columns)
    )
    check_distinct("The data frame", names)
    columns = {name: frame[name] for name in names}
    lengths = {len(cells) if hasattr(cells, "__len__") else -1 for cells in columns.values()}
    if len(lengths) != 1 or -1 in lengths or any(isinstance(c, str) for c in columns.values()):
        raise RkdError("Each column must be a list or array, and all of one length.")
    return Table("The data frame", columns, lengths.pop())
