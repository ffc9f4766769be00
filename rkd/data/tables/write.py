"""Predictions as CSV that is safe to open in a spreadsheet."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .cells import is_text
from .table import Cells


def _as_literal(text: Cells) -> Cells:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(text, r"^\s*[=+\-@]|^[\t\r]")
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, r"^[+-]\d+(\.\d+)?$"))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def csv_bytes(table: pa.Table, header: bool, delimiter: str = ",") -> Any:
    columns = [_as_literal(c.cast(pa.string())) if is_text(c) else c for c in table.columns]
    sink = pa.BufferOutputStream()
    if header:
        names = (
            name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))
            for name in table.column_names
        )
        sink.write((delimiter.join(names) + "\n").encode())
    csv.write_csv(
        pa.table(columns, table.column_names),
        sink,
        csv.WriteOptions(include_header=False, delimiter=delimiter),
    )
    return sink.getvalue()
