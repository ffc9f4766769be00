"""`spelling.unified` on UTF-8 bytes, from tables of what it does to each character."""

import unicodedata

import numpy as np

from rkd.base.arrays import Array
from rkd.base.jit import helper
from rkd.student.spelling import LAST_UNIFIED, unified_character

from .addresses import bytes_at
from .build import separate

_BLOCK = 64
_FURTHEST_MOVE = 128
"""Bytes. No script has so many accents on a letter, and sorting more would take quadratic time."""


def _tables() -> tuple[Array, Array, Array]:
    """Each block's start among the entries, the entries, and the UTF-8 of the new forms.

    A character's entry has its new form's start from bit 12 and its size from bit 8, or 0 if it
    stays; below those is its combining class, by which Unicode orders accents.
    """
    entries, forms = np.zeros(LAST_UNIFIED + 1, np.int32), bytearray()
    for code in range(len(entries)):
        form = unified_character(character := chr(code))
        entries[code] = unicodedata.combining(character)
        if form != character:
            entries[code] |= len(forms) << 12 | len(form.encode()) << 8
            forms += form.encode()
    blocks, places = np.unique(entries.reshape(-1, _BLOCK), axis=0, return_inverse=True)
    return (_BLOCK * places.ravel()).astype(np.int32), blocks.ravel(), np.array(forms, np.uint8)


_STARTS, _ENTRIES, _FORMS = _tables()


@separate
def _entry(text: int, left: int) -> tuple[int, int]:
    """The first character's size and entry. A byte that starts no character stays as it is."""
    here = bytes_at(text)
    size = 1 if here[0] < 0xC2 else 2 if here[0] < 0xE0 else 3 if here[0] < 0xF0 else 4
    if size == 1 or size > left:
        return 1, 0
    code = here[0] & 0x7F >> size
    for place in range(1, size):
        if here[place] & 0xC0 != 0x80:
            return 1, 0
        code = code << 6 | here[place] & 0x3F
    if code > LAST_UNIFIED:
        return size, 0
    return size, int(_ENTRIES[_STARTS[code // _BLOCK] + code % _BLOCK])


@helper
def _order_accents(text: int, size: int) -> bool:
    """An insertion sort of each letter's accents. False if one has too far to go."""
    here, place, run, highest = bytes_at(text), 0, 0, 0
    while place < size:
        step, entry = _entry(text + place, size - place)
        rank = entry & 0xFF
        if not rank:
            run, highest = place + step, 0
        elif rank >= highest:
            highest = rank
        elif place - run > _FURTHEST_MOVE:
            return False
        else:
            target = run
            passed, other = _entry(text + target, size - target)
            while other & 0xFF <= rank:
                target += passed
                passed, other = _entry(text + target, size - target)
            for _ in range(step):
                last = here[place + step - 1]
                for moved in range(place + step - 1, target, -1):
                    here[moved] = here[moved - 1]
                here[target] = last
        place += step
    return True


@separate
def unified(text: int, size: int, buffer: int) -> tuple[int, int]:
    """ASCII as it is, and other text in `buffer`. The size is -1 if it is left to the reference."""
    here, out, bits = bytes_at(text), bytes_at(buffer), 0
    for place in range(size):
        bits |= here[place]
    if bits < 0x80:
        return text, size
    place, used = 0, 0
    while place < size:
        step, entry = _entry(text + place, size - place)
        count = entry >> 8 & 0xF
        for byte in range(count if count else step):
            out[used] = _FORMS[(entry >> 12) + byte] if count else here[place + byte]
            used += 1
        place += step
    return buffer, used if _order_accents(buffer, used) else -1
