"""Results as Markdown tables, and as files that a stopped sweep resumes from."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.files import write_json
from rkd.report.machine import describe_machine


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in cells
    )


def mean_and_deviation(fractions: Sequence[float]) -> str:
    if not fractions:
        return ""
    return f"{100 * np.mean(fractions):.1f}" + (
        f" ± {100 * np.std(fractions, ddof=1):.1f}" if len(fractions) > 1 else ""
    )


class Results:
    """A file for each measurement, so that sweeps can stop, resume and run side by side."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, key: Sequence[object]) -> Path:
        return self.folder / ("_".join(map(str, key)).replace("/", "-").replace(" ", "-") + ".json")

    def get(self, *key: object) -> Any:
        return json.loads(self._path(key).read_bytes()) if self._path(key).exists() else None

    def put(self, value: dict[str, Any], *key: object) -> None:
        write_json(self._path(key), value | describe_machine())
