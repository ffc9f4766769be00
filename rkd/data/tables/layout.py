"""How a text file is laid out, from its first lines: the delimiter, the header and any titles."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rkd.student.plain_cells import NUMBER

from .table import plain_name

SAMPLE_LINES = 100
"""So many lines of a file show its layout."""
DELIMITERS = ";\t,|"
SPACES = " "
"""As a delimiter: any run of spaces, with no quoting."""
_COMMENT = re.compile(r"[#%]")
_NETWORKX = re.compile(r"(\S+) (\S+) (\{.*\})\s*")


@dataclass(frozen=True)
class Layout:
    """`header` is the row on lines `start` to `stop`; it is `named` if it has an expected name."""

    delimiter: str
    header: list[str]
    start: int = 0
    stop: int = 0
    named: bool = False
    agreeing: int = 0
    """How many rows from there on are as wide as it."""


def layout_of(lines: list[str], expected: set[str]) -> Layout:
    """The delimiter that explains the lines best."""
    if lines and all(map(_NETWORKX.fullmatch, lines)):
        return Layout(SPACES, lines[0].split(maxsplit=2), stop=1)
    layouts = [layout_with(lines, delimiter, expected) for delimiter in DELIMITERS]
    best = max(layouts, key=lambda one: (one.named, len(one.header) > 1, one.agreeing))
    if len(best.header) == 1 and not best.named:
        spaced = layout_with(lines, SPACES, expected)
        return spaced if spaced.agreeing >= best.agreeing - 1 and len(spaced.header) > 1 else best
    return best


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    limit = csv.field_size_limit()
    csv.field_size_limit(max(limit, length))
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _rows(lines: list[str], delimiter: str) -> list[tuple[list[str], int, int]]:
    """Each row that is not empty, with the lines that it starts and stops at."""
    if delimiter == SPACES:
        return [
            (line.lstrip("# ").split(), n, n + 1) for n, line in enumerate(lines) if line.strip()
        ]
    reader, rows, start = csv.reader(lines, delimiter=delimiter), [], 0
    for row in reader:
        if any(map(str.strip, row)):
            rows.append(([row[0].removeprefix("# "), *row[1:]], start, reader.line_num))
        start = reader.line_num
    return rows


def layout_with(lines: list[str], delimiter: str, expected: set[str]) -> Layout:
    """Find the header below any titles. A comment is the header only if it has an expected name."""
    with _cells_up_to(sum(map(len, lines))):
        rows = _rows(lines, delimiter)
    data = [n for n, (_, start, _) in enumerate(rows) if not _COMMENT.match(lines[start])]
    data = data or list(range(len(rows)))
    widths = Counter(len(rows[n][0]) for n in reversed(data))
    width = widths.most_common(1)[0][0] if data else 0
    filled = [sum(map(bool, map(str.strip, row))) for row, _, _ in rows]
    named = [n for n, (row, _, _) in enumerate(rows) if expected & set(map(plain_name, row))]
    named = [n for n in named if len(rows[n][0]) == width] or [n for n in named if n in data]
    least = min(width, max(2, max((filled[n] for n in data), default=0) - 1))
    full = [n for n in data if len(rows[n][0]) == width and filled[n] >= least]
    if not named and not full:
        return Layout(delimiter, [])
    first = (named or full)[0]
    header, start, stop = rows[first]
    agreeing = sum(len(row) == len(header) for row, _, _ in rows[first:])
    return Layout(delimiter, header, start, stop, bool(named), agreeing)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell.strip().replace(",", ".")))


def are_column_numbers(row: list[str]) -> bool:
    """Whether it is the header that pandas gives to columns without names."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return cells == [str(number) for number in range(len(cells))]


def has_backslashed_quote(text: str, delimiter: str) -> bool:
    """Whether a quoted cell has `\\"` inside, which standard CSV would write as `""`."""
    end = re.escape(delimiter)
    return bool(re.search(rf'(?m)(?:^|{end})"[^"\n]*\\"[^{end}"\r\n]', text))
