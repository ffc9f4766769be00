"""The columns that are looked up by spelling: categories, tokens and text."""

import math
import string
from typing import Any

import numpy as np

from rkd.base.jit import helper
from rkd.student.spelling import UNSPACED_SCRIPTS

from .. import layout
from .addresses import (
    I32,
    I64,
    WORD,
    bytes_at,
    cell_at,
    doubles_at,
    floats_at,
    ints_at,
    longs_at,
    part,
    prefetch,
    primitive,
    record_at,
    stack_words,
)
from .build import separate
from .spelling import SPACE, ZERO, folded, lowered, past_digits
from .unicode import unified

_spelling_at, _SPELLING_BYTES = record_at(layout.SPELLING), layout.SPELLING.itemsize
_CELL_BYTES = layout.CELL.itemsize
_IN_A_WORD = (string.ascii_letters + string.digits).encode()
_ASCII_LETTERS = np.array([ord(chr(n).lower()) * (n in _IN_A_WORD) for n in range(256)], np.uint8)
"""Each byte in lower case, or 0 unless it is an ASCII letter or digit."""
_QUEUED, _TERM_WORDS = 48, 3
"""So many terms are looked up together. Each has its hash, its address and its size."""
_QUEUE_WORDS = _QUEUED * _TERM_WORDS
_BETWEEN, _LETTER, _WORD = range(3)
"""A character parts words, joins its neighbours in one, or is one by itself."""
_MOST_DIGITS = 9
_FULL = layout.FOLDINGS.index("full")
_UNSPACED = np.array(UNSPACED_SCRIPTS).ravel()


@primitive(WORD)
def _four_bytes(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, I32.as_pointer()), align=1), I64)


@helper
def _are_same(one: int, other: int, size: int) -> bool:
    if size < 4:
        differences = 0
        for place in range(size):
            differences |= bytes_at(one)[place] ^ bytes_at(other)[place]
        return not differences
    # Up to 16 bytes take the same four steps, which overlap, so that no branch is guessed wrong.
    last = size - 4
    for start in range(0, size, 16):
        differences = 0
        for step in range(0, 16, 4):
            place = min(start + step, last)
            differences |= _four_bytes(one + place) ^ _four_bytes(other + place)
        if differences:
            return False
    return True


@helper
def _bucket(column: Any, hashed: int) -> int:
    """The address of the number of its first spelling, which that of the next bucket's follows."""
    return int(part(column, column.starts) + 4 * (hashed >> 32 & column.buckets - 1))


@helper
def _find_hashed(column: Any, hashed: int, text: int, size: int) -> int:
    bucket = ints_at(_bucket(column, hashed))
    for number in range(bucket[0], bucket[1]):
        spelling = _spelling_at(part(column, column.spellings) + number * _SPELLING_BYTES)
        known = part(column, column.text) + spelling.start
        if spelling.hash == hashed and spelling.size == size and _are_same(known, text, size):
            return int(spelling.place)
    return -1


@separate
def find(column: Any, text: int, size: int) -> int:
    """The feature of exactly this text, or -1."""
    hashed = 0
    for place in range(size):
        hashed = (hashed + bytes_at(text)[place]) * layout.HASH_FACTOR
    return _find_hashed(column, hashed, text, size)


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
    """The bytes of a character that is no ASCII letter or digit, and what it is to `terms`."""
    here = bytes_at(text)
    first = here[0]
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


@helper
def _next_word(
    text: int, end: int, folding: int, buffer: int, pair: int
) -> tuple[int, int, int, int]:
    """Write it to `buffer`, and give the text after it, its size, its hash, and `pair` hashed on
    through it. The size is 0 if no word is left.
    """
    out, size, own = bytes_at(buffer), 0, 0
    while text < end:
        letter = _ASCII_LETTERS[bytes_at(text)[0]]
        if letter:
            out[size], text, size = letter, text + 1, size + 1
            own, pair = (own + letter) * layout.HASH_FACTOR, (pair + letter) * layout.HASH_FACTOR
            continue
        step, kind = 1, _BETWEEN
        if bytes_at(text)[0] >= 0x80:
            step, kind = _character(text, end - text, folding)
        if size and kind != _LETTER:
            text += step * (kind == _BETWEEN)
            break
        for place in range(0 if kind == _BETWEEN else step):
            out[size] = byte = lowered(bytes_at(text)[place])
            own, pair = (own + byte) * layout.HASH_FACTOR, (pair + byte) * layout.HASH_FACTOR
            size += 1
        text += step
        if kind == _WORD:
            break
    return text, size, own, pair


@helper
def _queue_term(column: Any, term: int, hashed: int, text: int, size: int) -> int:
    longs_at(term)[0], longs_at(term)[1], longs_at(term)[2] = hashed, text, size
    prefetch(_bucket(column, hashed))
    return term + 8 * _TERM_WORDS


@separate
def _list_queued(column: Any, queue: int, end: int, indices: int) -> int:
    """A large vocabulary is not in the cache, so each step is asked for before any is awaited."""
    spellings, kept, found = part(column, column.spellings), queue, 0
    for term in range(queue, end, 8 * _TERM_WORDS):
        hashed, text, size = longs_at(term)[0], longs_at(term)[1], longs_at(term)[2]
        bucket = ints_at(_bucket(column, hashed))
        prefetch(spellings + bucket[0] * _SPELLING_BYTES)
        longs_at(kept)[0], longs_at(kept)[1], longs_at(kept)[2] = hashed, text, size
        kept += 8 * _TERM_WORDS * (bucket[0] < bucket[1])
    for term in range(queue, kept, 8 * _TERM_WORDS):
        first = ints_at(_bucket(column, longs_at(term)[0]))[0]
        spelling = _spelling_at(spellings + first * _SPELLING_BYTES)
        prefetch(part(column, column.text) + spelling.start)
        prefetch(part(column, column.weights) + 8 * spelling.place)
    for term in range(queue, kept, 8 * _TERM_WORDS):
        place = _find_hashed(column, longs_at(term)[0], longs_at(term)[1], longs_at(term)[2])
        ints_at(indices)[found] = place
        found += place >= 0
    return found


@separate
def list_terms(column: Any, text: int, size: int, buffer: int, indices: int) -> int:
    """List the known words and pairs, with repeats, and give their number: at most `size`.

    `buffer` takes the words with a space between them, so that a pair is one run of bytes.
    """
    queue = term = stack_words(_QUEUE_WORDS)
    end, found, previous, pair = text + size, 0, 0, 0
    while True:
        text, size, own, pair = _next_word(text, end, column.folding, buffer, pair)
        if not size or term > queue + 8 * (_QUEUE_WORDS - 2 * _TERM_WORDS):
            found, term = found + _list_queued(column, queue, term, indices + 4 * found), queue
        if not size:
            return found
        term = _queue_term(column, term, own, buffer, size)
        if previous:
            term = _queue_term(column, term, pair, previous, buffer + size - previous)
        bytes_at(buffer)[size], pair = SPACE, (own + SPACE) * layout.HASH_FACTOR
        previous, buffer = buffer, buffer + size + 1


@helper
def write_words(cells: int, count: int, buffer: int, scratch: int) -> int:
    """Write `spelling.words` of each cell of text, with a space after each word.

    A cell's size becomes the bytes written so far. Gives 1 to leave them all to the reference.
    """
    used = 0
    for row in range(count):
        cell = cell_at(cells + row * _CELL_BYTES)
        text, size = unified(cell.value, cell.size, scratch)
        if size < 0:
            return 1
        end = text + size
        while size:
            text, size, _, _ = _next_word(text, end, _FULL, buffer + used, 0)
            bytes_at(buffer)[used + size] = SPACE
            used += size + (size > 0)
        cell.size = used
    return 0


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
    length = math.sqrt(squares)
    for position in range(count):
        terms[position] /= length
