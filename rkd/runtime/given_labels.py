"""The labels that a user passes with new nodes, as a head's `y`."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.head import Classes, Head, Labels
from rkd.student.number_cells import number
from rkd.student.spelling import GAPS, text_of


def as_list(values: Any) -> list[Any]:
    """From any library's array or column. Text or a number by itself is a list of one."""
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method):
            values = getattr(values, method)()
            break
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def y_of(head: Head, labels: Any) -> Array:
    """One label a node: a class, a list of names or names joined in a text, a number, or a gap."""
    cells = [None if type(cell).__name__ == "NAType" else cell for cell in as_list(labels)]
    if not isinstance(head, Classes | Labels):
        y = np.array([number(cell) for cell in cells], np.float64)
        if np.isinf(y).any():
            raise RkdError("A label is infinite.")
        return y

    def place(cell: Any) -> int:
        found = head.place(cell)
        if found < 0 and text_of(cell) not in GAPS:
            raise RkdError(f"The label {cell!r} is not one of this student's {head.names!r:.200}.")
        return found

    if isinstance(head, Classes):
        return np.array([place(cell) for cell in cells], np.int64)
    y = np.full((len(cells), head.width), np.nan, np.float32)
    for row, cell in zip(y, cells, strict=True):
        names = as_list(cell)
        if isinstance(cell, str):
            names = [name for text in cell.split("|") for name in head.listed_in(text)]
        if given := set(map(place, names)) - {-1}:
            row[:] = np.isin(np.arange(head.width), list(given))
    return y
