"""What the commands have in common."""

from pathlib import Path
from typing import Any

from cyclopts import Parameter

FLATTENED = Parameter(name="*")
SWITCH = Parameter(negative=())
LIST = Parameter(consume_multiple=True)


def save_json(path: Path | None, value: Any) -> None:
    from rkd.base.files import write_json

    if path:
        write_json(path, value)
