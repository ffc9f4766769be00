"""Which columns hold numbers, and how each writes them: its decimal mark, unit and signs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.student.encoding import Column
from rkd.student.number_cells import DISPUTED, DURATION, amount_of
from rkd.student.spelling import SPACES

from .cells import as_text, is_text, matches, spread, to_numpy, valueless
from .table import Cells, Table, plain_name
from .values import by_kernel, share_of, values_of

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2_000, 200


def as_numbers(table: Table, name: str) -> Array:
    """float64, with NaN where missing, of a column that no student has conventions for."""
    first, key = table.first or table, ("number", plain_name(name))
    if key not in table.settled:
        table.settled[key] = replace(number_column(first, name), unit=None)
    return values_of(table, table.settled[key])


def are_plain_numbers(text: Cells) -> bool:
    """Whether the kernel reads every cell, which is quick to find out."""
    return not np.isinf(by_kernel(text, _unmarked("."))).any()


def numeric_share(text: Cells, decimal: str | None = None) -> float:
    """The share of the cells that are not missing which read as numbers or truth values."""

    def is_number(cell: str) -> bool:
        amount = amount_of(cell)
        return amount is not None and (decimal is None or decimal in amount.values)

    return share_of(text, _unmarked(decimal), is_number)


def number_column(table: Table, name: str) -> Column:
    """With the conventions that the column shows, and nothing of its features."""
    cells, column = table[name], Column(name, "number", 1, unit="")
    if pa.types.is_duration(getattr(table.carried(name), "type", pa.null())):
        return replace(column, unit=DURATION)
    if not is_text(cells):
        return replace(column, decimal=table.conventions.decimal)
    plain, others = _by_mark(cells)
    amounts = [amount for amount in map(amount_of, _texts(others)) if amount]
    if len(units := sorted({amount.unit for amount in amounts} - {""})) > 1:
        raise table.error(
            name, f"mixes the units {units[0]!r} and {units[1]!r}. Give every amount in one unit"
        )
    sides = {amount.side for amount in amounts}
    # A statement may mark only its credits, which are then the amounts of the other sign.
    only_credits = sides - {""} == {"cr"} and (
        "" in sides or len(others) < (~valueless(cells)).sum()
    )
    negative = None if sides <= {""} else "cr" if only_credits else "dr"
    decimal = _decimal(table, name, _marks(plain, others))
    return replace(column, decimal=decimal, unit="".join(units), negative=negative)


def _decimal(table: Table, name: str, shown: dict[str, str]) -> str | None:
    """By the user's word, or else the column's cells, or else the other columns."""
    known = table.conventions
    if len(shown) > 1 or (known.decimal and shown.keys() - {known.decimal}):
        examples = " and ".join(map(repr, shown.values()))
        told = f", but --decimal is {known.decimal!r}" * bool(known.decimal)
        raise table.error(name, f"mixes decimal marks: it has {examples}{told}")
    if known.decimal or shown:
        return known.decimal or next(iter(shown))
    if len(marks := table_marks(table) or {known.likely_decimal} - {None}) == 1:
        return marks.pop()
    if not known.semicolons:
        return None
    return "," if matches(table[name], ",").any() else DISPUTED


def as_written_in(table: Table, column: Column) -> Column:
    """A student's column, with the user's mark, or with none where a file speaks against its own.

    That changes no cell's meaning: `1,234` is then refused, where it would have been misread.
    """
    known, key = table.conventions, ("mark", plain_name(column.name))
    if known.decimal or known.semicolons is None:
        return replace(column, decimal=known.decimal) if known.decimal else column
    if key not in table.settled:
        cells, mark = (table.first or table)[column.name], column.decimal
        may_differ = known.semicolons or mark == ","
        if is_text(cells) and (may_differ or pc.any(pc.match_substring(cells, ",")).as_py()):
            shown = marks_shown(cells)
            if mark == ",":
                mark = DISPUTED if "." in shown else mark
            elif known.semicolons and shown != {"."}:
                mark = DISPUTED
            elif mark == "." and "," in shown:
                mark = None
        table.settled[key] = replace(column, decimal=mark)
    found: Column = table.settled[key]
    return found


def marks_shown(text: Cells) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return set(_marks(*_by_mark(text)))


def table_marks(table: Table) -> set[str]:
    """The marks that the columns of numbers show in their first rows."""
    if ("marks", "") not in table.settled:
        columns = (table[name] for name in list(table.names)[:_SAMPLE_COLUMNS])
        texts = (as_text(table, "", cells[:_SAMPLE_ROWS]) for cells in columns if is_text(cells))
        shown = [marks_shown(text) for text in texts if numeric_share(text) == 1]
        table.settled["marks", ""] = set().union(*shown)
    return set(table.settled["marks", ""])


def _unmarked(decimal: str | None) -> Column:
    return Column("", "number", 1, decimal=decimal)


def _by_mark(text: Cells) -> tuple[dict[str, Cells], Cells]:
    """The plain numbers that have each decimal mark, and the cells that are not plain numbers."""
    pointed = np.isfinite(by_kernel(text, _unmarked(".")))
    points = pointed & to_numpy(pc.match_substring(text, ".").fill_null(False))
    rest = text.filter(~pointed).drop_null()
    rest = rest.filter(~valueless(rest)) if len(rest) else rest
    commas = np.isfinite(by_kernel(rest, _unmarked(",")))
    return {".": text.filter(points), ",": rest.filter(commas)}, rest.filter(~commas)


def _marks(plain: dict[str, Cells], others: Cells) -> dict[str, str]:
    """For each mark that is shown, a cell that shows it."""
    shown: dict[str, str] = {}
    for cells in (*plain.values(), others):
        for cell in _texts(cells):
            if (amount := amount_of(cell)) and len(amount.values) == 1:
                shown.setdefault(next(iter(amount.values)), cell)
                if cells is not others:
                    break
    return shown


def _texts(cells: Cells) -> Iterator[str]:
    return (cell.as_py().strip(SPACES) for cell in pc.unique(spread(cells, _SAMPLE_ROWS)))
