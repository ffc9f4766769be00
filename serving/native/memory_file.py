"""Writing a student's memory for the native backend: `memory.bin`, and its part of `plan.bin`."""

import hashlib
from pathlib import Path

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime import memory_layout as layout
from rkd.runtime.block import Block, Record
from rkd.runtime.memory_plan import pack_rules, record_sizes, scratch_bytes
from rkd.runtime.student import Student

from ..memory_tensors import input_names
from . import records
from .constants import PATH_WORDS
from .log_layout import ENTRY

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


def add_memory(model: Record, student: Student, folder: Path, label_words: int) -> None:
    assert student.memory and student.encoding
    recall, memory = student.memory.recall, student.memory.memory
    described, tensors = student.memory.described()
    state, shelves = np.zeros((), layout.STATE), np.zeros(len(record_sizes(memory)), layout.SHELF)
    for name in layout.CLOCKS:
        state[name] = described.get(name, layout.NEVER)
    state["waiting_count"], shelves["size"] = len(tensors["waiting"]), record_sizes(memory)
    held = [tensors[f"shelf.{number}"] for number in range(len(shelves))]
    body = [_words(state), np.array(list(map(len, held)), np.int64), *held, tensors["waiting"]]
    pack_rules(rules := Block(), recall)
    meaning = rules.joined().tobytes(), layout.STATE, records.IMAGE, student.encoding
    origin = _digest(
        *meaning, student.head.center, student.head.scale, described["fingerprint"], word_sum(body)
    )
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
    clock = max(float(state["last_event"]), float(state["last_label"]))
    record.set(labels_end=clock, gauges=np.zeros(records.GAUGES, np.int64))
    record.set(folder=np.zeros(PATH_WORDS, np.int64), fingerprint=described["fingerprint"])
    _describe_log(record, student, label_words)
    model.set(memory=record)


def _describe_log(record: Record, student: Student, label_words: int) -> None:
    assert student.memory and student.encoding
    encoding, memory, first = student.encoding, student.memory.memory, records.FIRST_COLUMN
    tables = record.block.records(records.LOGGED_TABLE, len(encoding.timed))
    for number, (table, own) in enumerate(zip(tables, encoding.timed, strict=True)):
        columns, fed = own.columns, student.memory.fed(number)
        hashings = [_digest(c.entity or c.name, c.folding) * (c.kind == "link") for c in columns]
        table.set(
            first_column=first,
            column_count=len(columns),
            links=len(own.links),
            order=np.array(sorted(range(len(columns)), key=lambda n: columns[n].name), np.int64),
            hashings=np.array(hashings, np.int64),
            has_ids=fed[layout.NAMED] > fed[layout.MADE_UP] == layout.NEVER,
            end=fed[layout.LAST],
        )
        first += len(columns) + 1
    names = [sorted(columns) for _, columns in input_names(encoding)]
    record.set(
        format=_digest(
            ENTRY.names, names, student.head.task, student.classes, record["fingerprint"]
        ),
        tables=tables[0],
        table_count=len(tables),
        class_count=len(student.classes),
        label_words=label_words,
        outputs=memory.outputs.astype(np.int64),
        centers=memory.label_center.astype(np.float64),
        largest=memory.largest_label,
    )
