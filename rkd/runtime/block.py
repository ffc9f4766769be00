"""Laying records and arrays end to end in one block of bytes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rkd.base.arrays import Array

CACHE_LINE = 64


class Block:
    def __init__(self) -> None:
        self._parts: list[tuple[int, Array]] = []
        self.size = 0

    def add(self, array: Array) -> int:
        """Reserve the next cache lines for an array, which is read only by `joined`."""
        self._parts.append((start := self.size, array))
        self.size += array.nbytes + -array.nbytes % CACHE_LINE
        return start

    def records(self, dtype: np.dtype[Any], count: int) -> list["Record"]:
        start = self.add(table := np.zeros(count, dtype))
        return [Record(self, start + n * dtype.itemsize, table[n : n + 1]) for n in range(count)]

    def record(self, dtype: np.dtype[Any]) -> "Record":
        return self.records(dtype, 1)[0]

    def joined(self) -> Array:
        spacious = np.zeros(self.size + CACHE_LINE, np.uint8)
        block = spacious[-spacious.ctypes.data % CACHE_LINE :][: self.size]
        for start, part in self._parts:
            block[start : start + part.nbytes].view(part.dtype).reshape(part.shape)[...] = part
        return block


@dataclass(frozen=True)
class Record:
    block: Block
    start: int
    fields: Array

    def __getitem__(self, name: str) -> int:
        return int(self.fields[name][0])

    def set(self, **values: "float | Array | Record") -> Self:
        """A field that is given an array or a record holds its offset from this record."""
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value = self.block.add(value) - self.start
            self.fields[name] = value.start - self.start if isinstance(value, Record) else value
        return self
