"""The split that a table gives for itself: a `split` column, or a mask column for each part."""

import numpy as np
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from .cells import among, as_text, valueless
from .numbers import as_numbers
from .table import Cells, Table

_WORDS = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validation", "dev"],
    "test": ["test", "testing"],
}
_MASKS = {f"{word}_mask": split for split, words in _WORDS.items() for word in words}
SPLIT_COLUMNS = ("split", *_MASKS)


def given_splits(table: Table, ids: Cells) -> dict[str, Array]:
    """The rows of each part that has any."""
    masks = {split: np.zeros(table.rows, bool) for split in _WORDS}
    for name, split in _MASKS.items():
        if name in table:
            masks[split] |= as_numbers(table, name) > 0
    if "split" in table:
        words = pc.utf8_lower(as_text(table, "split"))
        known = valueless(words)
        for split, group in _WORDS.items():
            masks[split] |= among(words, group)
            known |= among(words, group)
        if len(unknown := words.filter(~known)):
            raise table.error(
                "split",
                f"{unknown[0].as_py()!r} is not train, val, test or empty; splits cannot overlap",
            )
    if len(shared := ids.filter(np.sum(list(masks.values()), axis=0) > 1)):
        raise RkdError(f"{table.source}: the split masks overlap, at id {shared[0].as_py()!r}.")
    return {split: np.flatnonzero(mask) for split, mask in masks.items() if mask.any()}
