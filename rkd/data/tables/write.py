"""Predictions as CSV that is safe to open in a spreadsheet."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .cells import is_text
from .table import Cells

_OPERAND = r"""[-+(\s]*(?:[\d.]+(?:e[-+]?\d+)?|\$?[a-z]{1,3}\$?\d+|"[^"]*")[)%\s]*"""
_ARITHMETIC = rf"{_OPERAND}(?:[-+*/^&=<>:]+{_OPERAND})+$"
_CALL = r".*(?:\pL[\w.]*\s*\(|[|!\[])"
"""Of a function, or of another file or program."""
_FORMULA = rf"(?is)^\s*(?:=.|[-+@](?:{_CALL}|{_ARITHMETIC}))"


def _as_literal(text: Cells) -> Cells:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(runs).as_py():
        return text
    return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _written(cells: Cells) -> Cells:
    if pa.types.is_boolean(cells.type):  # as such classes are named everywhere else
        return pc.if_else(cells, "True", "False")
    return _as_literal(cells.cast(pa.string())) if is_text(cells) else cells


def csv_bytes(table: pa.Table, header: bool, delimiter: str = ",") -> Any:
    columns = list(map(_written, table.columns))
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
