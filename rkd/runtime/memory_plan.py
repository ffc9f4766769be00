"""A `Recall` packed for the kernels. `memory_layout` describes its records."""

import numpy as np

from rkd.base.arrays import Array
from rkd.student.memory import HALF_LIVES, KEPT_BY_AN_INSTANT, RATINGS, Memory, Subject
from rkd.student.operations import Recall

from . import memory_layout as layout
from .block import Block, Record

_WIDEST_VECTOR = 16


def pack_rules(block: Block, recall: Recall) -> Record:
    memory, rules = recall.memory, block.record(layout.RULES)
    keys, features = memory.links + len(memory.categories), len(memory.feature_weights)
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
    slots = np.zeros(features, np.int32)
    for key, (start, stop) in enumerate(memory.categories, layout.FIRST_KEY + memory.links):
        slots[start:stop] = key
    slots[memory.numbers] = layout.FIRST_KEY + keys + np.arange(len(memory.numbers))
    floats = vars(memory.scaling) | {"low": recall.low, "high": recall.high}
    floats |= {"feature_weights": memory.feature_weights, "number_weights": memory.number_weights}
    rules.set(**{name: array.astype(np.float32) for name, array in floats.items()})
    same = (
        "links rated logistic dated label_width base label_scale lateness ahead end lifetime oldest"
    )
    return rules.set(
        **{name: getattr(memory, name) for name in same.split()},
        entry_bytes=8 * entry_words(memory),
        keys=keys,
        numbers=len(memory.numbers),
        outputs=len(memory.outputs),
        subject_count=len(subjects),
        subjects=subjects[0],
        role_count=len(roles),
        roles=roles[0],
        slots=slots,
        rates=_vector(np.log(2) / memory.half_lives),
        steps=_vector(np.r_[np.zeros(HALF_LIVES), 1 - KEPT_BY_AN_INSTANT, 1]),
        rating_rates=_vector(1 / memory.rating_times),
        width=len(memory.readings),
        kept=recall.kept.astype(np.int32),
        kept_count=recall.width,
        label_center=memory.label_center[0],
        unit=memory.half_lives[0],
        event_grace=memory.graces[0],
        label_grace=memory.graces[1],
    )


def entry_words(memory: Memory) -> int:
    keys = memory.links + len(memory.categories)
    return layout.FIRST_KEY + keys + len(memory.numbers) + len(memory.outputs)


def record_sizes(memory: Memory) -> list[int]:
    """In bytes, for each shelf."""
    ids = _whole_words(layout.HEADER.itemsize + 4 * (memory.label_width - 1))
    return [*(len(_blank(memory, subject)[0]) for subject in memory.subjects), ids, ids]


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
    header = np.array((0, layout.NEVER), layout.HEADER).tobytes()
    header += bytes(16 * bool(subject.roles[0, 1] >= 0))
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
