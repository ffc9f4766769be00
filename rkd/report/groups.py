"""`--report-by`: the scores for each value of a column."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.data.tables.cells import as_text, to_numpy
from rkd.data.tables.table import Table

from .figures import Figures

_MOST_VALUES = 30
_FEWEST_ROWS = 30
"""A rarer value's scores would say little, and its name might identify someone."""


@dataclass(frozen=True)
class Groups:
    """`places` has each row's place among the `values`, which are Arrow text; a gap is empty."""

    column: str
    values: Any
    places: Array

    @classmethod
    def in_tables(cls, tables: Iterable[Table], column: str) -> "Groups":
        texts = pa.concat_arrays([as_text(table, column) for table in tables])
        coded = pc.dictionary_encode(texts)
        return cls(column, coded.dictionary, to_numpy(coded.indices))

    def of(self, rows: Array) -> "Groups":
        return replace(self, places=self.places[rows])

    def scores(self, models: Mapping[str, Callable[[Array], Figures]]) -> dict[str, Any]:
        """For the commonest values, and under None for the rest. `models` measure some rows."""
        sizes = np.bincount(self.places)
        named = np.argsort(-sizes, kind="stable")[:_MOST_VALUES]
        named = named[sizes[named] >= _FEWEST_ROWS]
        groups = {self.values[place].as_py(): self.places == place for place in named.tolist()}
        groups[None] = ~np.isin(self.places, named)
        values = [
            {"value": value} | {model: on(rows).brief() for model, on in models.items()}
            for value, own in groups.items()
            if len(rows := np.flatnonzero(own))
        ]
        return {"column": self.column, "values": values}
