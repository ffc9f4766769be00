"""What the commands have in common."""

import importlib
from pathlib import Path
from typing import Any

from cyclopts import Parameter

FLATTENED = Parameter(name="*")
SWITCH = Parameter(negative=())
LIST = Parameter(consume_multiple=True)


def lazily(name: str) -> Any:
    """`export`, `serving` and `bench` import `rkd`, so the command line reaches them by name."""
    return importlib.import_module(f"rkd.{name}")


def save_json(path: Path | None, value: Any) -> None:
    from rkd.base.files import write_json

    if path:
        write_json(path, value)
