"""`features.json`: each node's active features, joined to a table as one more column."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rkd.base.errors import RkdError
from rkd.student.spelling import canonical_id

from .cells import positions_in
from .remote import Location
from .table import Cells, Table

TOKENS_FILE, TOKENS_COLUMN = "features.json", "features"


def _whole(written: str) -> float:
    """`3.0` is feature 3."""
    number = float(written)
    return int(number) if number.is_integer() else number


class TokenFile:
    def __init__(self, path: Location, digits: int = 0) -> None:
        self.path = path
        try:
            entries: Any = json.loads(
                path.read_bytes(), object_pairs_hook=tuple, parse_float=_whole
            )
        except ValueError as error:
            raise RkdError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(entries, tuple):
            raise RkdError(f'{path} must map each id to a list, as in {{"a": [3, 17]}}.')
        ids = [canonical_id(key.strip(), digits) for key, _ in entries]
        for key, count in Counter(ids).most_common(1):
            if count > 1:
                raise RkdError(f"{path} lists id {key!r} more than once.")
        for key, tokens in entries:
            if not isinstance(tokens, list) or not all(
                type(token) is str or (type(token) is int and token >= 0) for token in tokens
            ):
                raise RkdError(
                    f"{path}: id {key!r} has {str(tokens)[:60]}; each id needs a list of feature "
                    "ids, as text or whole numbers from 0."
                )
        self.ids = pa.array(ids, pa.large_string())
        lists = [list(map(str, tokens)) for _, tokens in entries]
        self.lists = pa.array(lists, pa.large_list(pa.large_string()))

    def joined(self, table: Table, ids: Cells, allow_gaps: bool) -> Table:
        if TOKENS_COLUMN in table:
            raise table.error(TOKENS_COLUMN, f"clashes with {self.path}; keep one of them")
        rows = positions_in(ids, self.ids)
        absent = ids.filter(rows < 0)
        if len(absent) and not allow_gaps:
            raise RkdError(
                f"{self.path} has no entry for id {absent[0].as_py()!r} of {table.source}. "
                "Give it [] if it has no features."
            )
        lists = self.lists.take(pa.array(rows, mask=rows < 0))
        return replace(table, columns={**table.columns, TOKENS_COLUMN: lists})
