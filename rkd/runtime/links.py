"""Superseded by `Student.logits_with`."""

from rkd.base.arrays import Array
from rkd.student.neighbors import Neighbors

NO_LINKS = None


def links_of_keys(offsets: Array, keys: Array) -> Neighbors:
    return Neighbors(offsets, keys, keys * 0, keys * 0 + 1)
