"""A `Recall` packed for the kernels. `memory_layout` describes its records."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.student.memory import (
    HALF_LIVES,
    KEPT_BY_AN_INSTANT,
    LARGEST_QUANTITY,
    RATINGS,
    Memory,
    Subject,
)
from rkd.student.operations import Recall
from rkd.student.other_tables import LARGEST_AMOUNT, EventTable, Lookup

from . import memory_layout as layout
from .block import Block, Record

_WIDEST_VECTOR = 16
_HEADER = np.array((0, layout.NEVER), layout.HEADER).tobytes()


def pack_rules(block: Block, recall: Recall) -> Record:
    memory, rules = recall.memory, block.record(layout.RULES)
    subjects = block.records(layout.SUBJECT, len(memory.subjects))
    listed = [
        (n, one, place) for n, one in enumerate(memory.subjects) for place in range(len(one.roles))
    ]
    roles = block.records(layout.ROLE, len(listed))
    for record, subject in zip(subjects, memory.subjects, strict=True):
        _pack_subject(record, memory, subject)
    for record, (number, subject, place) in zip(roles, listed, strict=True):
        first, second = (layout.FIRST_KEY + key if key >= 0 else 0 for key in subject.roles[place])
        record.set(
            subject=number, place=place, first=first, second=second, sign=subject.signs[place]
        )
    _pack_entries(rules, memory, len(memory.feature_weights), memory.categories)
    _pack_tracks(rules, memory, memory.half_lives, memory.graces[0])
    _pack_other_tables(rules, memory)
    floats = {"feature_weights": memory.feature_weights, "number_weights": memory.number_weights}
    floats |= {"low": recall.low, "high": recall.high}
    rules.set(**{name: array.astype(np.float32) for name, array in floats.items()})
    same = "rated logistic dated label_width base label_scale lateness ahead end"
    return rules.set(
        **{name: getattr(memory, name) for name in same.split()},
        entry_bytes=8 * entry_words(memory),
        largest=LARGEST_QUANTITY,
        outputs=len(memory.outputs),
        subject_count=len(subjects),
        subjects=subjects[0],
        role_count=len(roles),
        roles=roles[0],
        rating_rates=_vector(1 / memory.rating_times),
        width=len(memory.readings),
        kept=recall.kept.astype(np.int32),
        kept_count=recall.width,
        label_center=memory.label_center[0],
        label_grace=memory.graces[1],
        ids_shelf=len(record_sizes(memory)) - 2,
    )


def _pack_entries(
    rules: Record, table: Memory | EventTable, features: int, categories: Array
) -> None:
    keys, slots = table.links + len(categories), np.zeros(features, np.int32)
    for key, (start, stop) in enumerate(categories, layout.FIRST_KEY + table.links):
        slots[start:stop] = key
    slots[table.numbers] = layout.FIRST_KEY + keys + np.arange(len(table.numbers))
    rules.set(links=table.links, keys=keys, numbers=len(table.numbers), slots=slots)
    rules.set(**{name: array.astype(np.float32) for name, array in vars(table.scaling).items()})


def _pack_tracks(rules: Record, memory: Memory, half_lives: Array, grace: float) -> None:
    rules.set(
        rates=_vector(np.log(2) / half_lives),
        steps=_vector(np.r_[np.zeros(HALF_LIVES), 1 - KEPT_BY_AN_INSTANT, 1]),
        unit=half_lives[0],
        event_grace=grace,
        lifetime=memory.lifetime,
        oldest=memory.oldest,
    )


def _pack_other_tables(rules: Record, memory: Memory) -> None:
    block, shelf = rules.block, len(memory.subjects)
    tables = block.records(layout.EVENT_TABLE, len(memory.tables))
    for record, table in zip(tables, memory.tables, strict=True):
        own = block.record(layout.RULES)
        links = table.remembered_by
        zeros = np.zeros(table.features)
        _pack_entries(own, table, table.features, np.empty((0, 2), int))
        _pack_tracks(own, memory, table.half_lives, table.grace)
        own.set(feature_weights=zeros, number_weights=zeros)
        record.set(
            rules=own.set(largest=LARGEST_AMOUNT, delay=table.delay),
            width=table.width,
            usual=table.usual.astype(np.float32),
            joined=table.joined.astype(np.int32),
            blank=np.frombuffer(_HEADER + _blank_track(table.width), np.uint8),
            first_shelf=shelf,
            shelf_count=len(links),
            remembered_by=links.astype(np.int32),
            heard=np.c_[shelf + links.searchsorted(table.heard[:, 0]), table.heard[:, 1]].astype(
                np.int32
            ),
            heard_count=len(table.heard),
        )
        shelf += len(links)
    lookups = block.records(layout.LOOKUP, len(memory.lookups))
    for own_shelf, (record, lookup) in enumerate(zip(lookups, memory.lookups, strict=True), shelf):
        record.set(shelf=own_shelf, width=len(lookup.gap), gap=lookup.gap.astype(np.float32))
        record.set(places=lookup.places.astype(np.int32), place_count=len(lookup.places))
    rules.set(tables=tables[0] if tables else 0, table_count=len(tables))
    rules.set(lookups=lookups[0] if lookups else 0, lookup_count=len(lookups))


def entry_words(memory: Memory) -> int:
    own = memory.links + len(memory.categories) + len(memory.numbers) + len(memory.outputs)
    others = (table.links + len(table.numbers) + len(memory.outputs) for table in memory.tables)
    return layout.FIRST_KEY + max([own, *others])


def event_record_bytes(width: int) -> int:
    """For a table of events whose tracks are so wide."""
    return len(_HEADER + _blank_track(width))


def lookup_record(lookup: Lookup) -> np.dtype[Any]:
    return np.dtype([*layout.HEADER.descr, ("amounts", "f4", lookup.gap.shape)], align=True)


def record_sizes(memory: Memory) -> list[int]:
    """In bytes, for each shelf."""
    ids = _whole_words(layout.HEADER.itemsize + 4 * (memory.label_width - 1))
    return [
        *(len(_blank(memory, subject)[0]) for subject in memory.subjects),
        *(event_record_bytes(one.width) for one in memory.tables for _ in one.remembered_by),
        *(lookup_record(lookup).itemsize for lookup in memory.lookups),
        ids,
        ids,
    ]


def scratch_bytes(memory: Memory) -> int:
    roles = sum(len(subject.roles) for subject in memory.subjects)
    floats = 2 * len(memory.numbers) + memory.label_width + len(memory.readings)
    return 8 * roles + 4 * (floats + 2 * _WIDEST_VECTOR)


def _whole_words(size: int) -> int:
    return size + -size % 8


def _vector(values: Array) -> Array:
    return np.pad(values.astype(np.float32), (0, _WIDEST_VECTOR - len(values)))


def _blank_track(width: int) -> bytes:
    start = np.array((layout.NEVER, layout.NEVER, -layout.NEVER, -layout.NEVER, 0), layout.TRACK)
    size = _whole_words(layout.TRACK.itemsize + width * (4 + layout.HORIZON_BYTES))
    return start.tobytes().ljust(size, b"\0") if width else b""


def _blank(memory: Memory, subject: Subject) -> tuple[bytes, int, int]:
    """A record that has heard nothing, where its tracks start, and the size of a role's."""
    header = _HEADER + bytes(16 * bool(subject.roles[0, 1] >= 0))
    tracks = _blank_track(memory.event_width(subject)) + _blank_track(memory.label_width)
    rating = np.r_[np.zeros(RATINGS), subject.priors].astype(np.float32).tobytes()
    whole = header + tracks * len(subject.roles) + 2 * (np.float64(layout.NEVER).tobytes() + rating)
    return whole, len(header), len(tracks)


def _pack_subject(record: Record, memory: Memory, subject: Subject) -> None:
    blank, tracks_at, role_bytes = _blank(memory, subject)
    record.set(size=len(blank), blank=np.frombuffer(blank, np.uint8), tracks_at=tracks_at)
    record.set(role_count=len(subject.roles), role_bytes=role_bytes)
    record.set(event_width=memory.event_width(subject), numbers=subject.numbers.astype(np.int32))
    record.set(rating_at=len(blank) - layout.RATING_BYTES, priors=_vector(subject.priors))
