"""Writing a student's memory for the native backend: `memory.bin`, and its part of `plan.bin`."""

import hashlib
from pathlib import Path

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime import memory_layout as layout
from rkd.runtime.block import Block, Record
from rkd.runtime.memory_plan import pack_rules, record_sizes, scratch_bytes
from rkd.runtime.student import Student

from . import records

_WORDS_AT_ONCE = 1 << 20


def word_sum(parts: list[Array]) -> int:
    """Of these int64 arrays end to end, as a signed word. See `records.IMAGE`."""
    total, first = np.zeros(1, np.uint64), 0
    for part in parts:
        for start in range(0, part.size, _WORDS_AT_ONCE):
            words = part.ravel()[start : start + _WORDS_AT_ONCE].view(np.uint64)
            places = np.arange(first, first := first + len(words), dtype=np.uint64)
            total += ((words ^ words >> 32) * (2 * places + 1)).sum(keepdims=True)
    return int((total * records.CHECKSUM_FACTOR).view(np.int64)[0])


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "little")


def _words(record: Array) -> Array:
    return record.reshape(1).view(np.int64)


def add_memory(model: Record, student: Student, folder: Path) -> None:
    assert student.memory and student.encoding
    recall, memory = student.memory.recall, student.memory.memory
    described, tensors = student.memory.described()
    state, shelves = np.zeros((), layout.STATE), np.zeros(len(tensors) - 1, layout.SHELF)
    for name in layout.CLOCKS:
        state[name] = described[name]
    state["waiting_count"], shelves["size"] = len(tensors["waiting"]), record_sizes(memory)
    held = [tensors[f"shelf.{number}"] for number in range(len(shelves))]
    body = [_words(state), np.array(list(map(len, held)), np.int64), *held, tensors["waiting"]]
    pack_rules(rules := Block(), recall)
    meaning = rules.joined().tobytes(), layout.STATE, records.IMAGE, student.encoding
    origin = _digest(*meaning, student.head.center, student.head.scale, word_sum(body))
    header = np.zeros((), records.IMAGE)
    header["size"], header["origin"] = header.nbytes + sum(part.nbytes for part in body), origin
    header["checksum"] = word_sum([_words(header)[1:], *body])
    with (folder / records.MEMORY_FILE).open("wb") as file:
        for part in (header, *body):
            part.tofile(file)
    record = model.block.record(records.MEMORY).set(
        origin=origin,
        state=np.zeros(1, layout.STATE),
        shelves=shelves,
        shelf_count=len(shelves),
        scratch=np.zeros(scratch_bytes(memory), np.uint8),
    )
    model.set(memory=record)
