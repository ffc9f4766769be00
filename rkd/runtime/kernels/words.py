"""The columns that are looked up by spelling: categories, tokens and text."""

import math
from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.student.spelling import UNSPACED_SCRIPTS

from .. import layout
from .addresses import bytes_at, doubles_at, floats_at, ints_at, part, record_at
from .build import separate
from .spelling import SPACE, ZERO, folded, is_digit, lowered, past_digits

_spelling_at, _SPELLING_BYTES = record_at(layout.SPELLING), layout.SPELLING.itemsize
_LOWER_A, _LOWER_Z = b"az"
_BETWEEN, _LETTER, _WORD = range(3)
"""A character parts words, joins its neighbours in one, or is one by itself."""
_MOST_DIGITS = 9
_UNSPACED = np.array(UNSPACED_SCRIPTS).ravel()


@separate
def find(column: Any, text: int, size: int) -> int:
    """The feature of exactly this text, or -1."""
    here, hashed = bytes_at(text), 0
    for place in range(size):
        hashed = (hashed + here[place]) * layout.HASH_FACTOR
    bucket, starts = hashed >> 32 & column.buckets - 1, ints_at(part(column, column.starts))
    for number in range(starts[bucket], starts[bucket + 1]):
        spelling = _spelling_at(part(column, column.spellings) + number * _SPELLING_BYTES)
        if spelling.hash == hashed and spelling.size == size:
            known, place = bytes_at(part(column, column.text) + spelling.start), 0
            while place < size and known[place] == here[place]:
                place += 1
            if place == size:
                return int(spelling.place)
    return -1


@separate
def place_of(column: Any, text: int, size: int, buffer: int) -> int:
    """`Column.place`."""
    place = find(column, text, size) if column.buckets else -1
    if place >= 0:
        return place
    size = folded(text, size, buffer, True)
    if column.buckets:
        return find(column, buffer, size)
    if not 0 < size <= _MOST_DIGITS or past_digits(buffer, 0, size) < size:
        return -1
    number = 0
    for place in range(size):
        number = 10 * number + bytes_at(buffer)[place] - ZERO
    return number if number < column.width else -1


@helper
def _character(text: int, left: int, folding: int) -> tuple[int, int]:
    """The bytes of the first character, and what it is to `spelling.terms`."""
    here = bytes_at(text)
    first = lowered(here[0])
    if first < 0x80:
        return 1, _LETTER if is_digit(first) or _LOWER_A <= first <= _LOWER_Z else _BETWEEN
    size = 2 if first < 0xE0 else 3
    if not 0xC0 <= first < 0xF0 or size > left:
        return 1, _BETWEEN
    code = first & 0x1F
    for place in range(1, size):
        code = code << 6 | here[place] & 0x3F
    for first_code in range(0, len(_UNSPACED) if folding != layout.ASCII else 0, 2):
        if _UNSPACED[first_code] <= code <= _UNSPACED[first_code + 1]:
            return size, _WORD
    if 0xC0 <= code <= 0x1FFF or 0xAC00 <= code <= 0xD7AF:
        return size, _LETTER
    return size, _WORD if 0x3040 <= code <= 0x9FFF else _BETWEEN


@separate
def list_terms(column: Any, text: int, size: int, buffer: int, indices: int) -> int:
    """List the known words and pairs, with repeats, and give their number: at most `size`.

    `buffer` takes the words with a space between them, so that a pair is one run of bytes.
    """
    out, listed = bytes_at(buffer), ints_at(indices)
    place, used, found, previous = 0, 0, 0, -1
    while place < size:
        start, (step, kind) = used, _character(text + place, size - place, column.folding)
        if kind == _BETWEEN:
            place += step
            continue
        while True:
            for byte in range(step):
                out[used + byte] = lowered(bytes_at(text)[place + byte])
            place, used = place + step, used + step
            if kind == _WORD or place == size:
                break
            step, kind = _character(text + place, size - place, column.folding)
            if kind != _LETTER:
                break
        for begin in (start, previous):
            listed[found] = find(column, buffer + begin, used - begin) if begin >= 0 else -1
            found += listed[found] >= 0
        out[used], used, previous = SPACE, used + 1, start
    return found


@helper
def count_repeats(indices: int, values: int, count: int, places: int) -> int:
    """Keep each listed feature once, with how often it came. `places` has room for all features."""
    listed, counts, place, found = ints_at(indices), floats_at(values), ints_at(places), 0
    for position in range(count):
        place[listed[position]] = -1
    for position in range(count):
        feature = listed[position]
        if place[feature] < 0:
            place[feature], listed[found], counts[found] = found, feature, 0
            found += 1
        counts[place[feature]] += 1
    return found


@helper
def weigh_terms(column: Any, indices: int, values: int, count: int) -> None:
    """Counts become TF-IDF weights, scaled to length 1."""
    weights, terms, squares = doubles_at(part(column, column.weights)), floats_at(values), 0.0
    for position in range(count):
        often = 1.0 if terms[position] == 1 else 1 + math.log(np.float64(terms[position]))
        weight = terms[position] = often * weights[ints_at(indices)[position]]
        squares += weight * weight
    for position in range(count):
        terms[position] /= math.sqrt(squares)
