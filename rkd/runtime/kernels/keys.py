"""`rkd.student.keys` on UTF-8 bytes.

Hashing several texts at once takes little longer than one, so they wait in a queue: `QUEUE_WORDS`
zeroed words. A key reaches its `target` address no later than the next `flush`.
"""

import numpy as np

from rkd.base.jit import helper
from rkd.student.keys import FIRST_HASHED_KEY, NO_NODE
from rkd.student.spelling import VERBATIM

from .addresses import bytes_at, clear, longs_at, stack_words
from .blake2b import BLOCK_BYTES, MESSAGES, ROW_BYTES, compress_all, compress_one
from .build import separate
from .spelling import MINUS, POINT, ZERO, past_digits, past_zeros, trimmed

# A queue is a block, and then a row of sizes, a row of targets, the state, and the number waiting.
_SIZES, _TARGETS, _STATE, _WAITING = (row * ROW_BYTES for row in (16, 17, 18, 26))
QUEUE_WORDS = _WAITING // 8 + 1
_MOST_DIGITS = 19


@separate
def _compress_one(queue: int, first: bool, last: bool) -> None:
    compress_one(queue + _STATE, queue, queue + _SIZES, first, last)


@helper
def _deliver(queue: int) -> None:
    for lane in range(longs_at(queue + _WAITING)[0]):
        digest = longs_at(queue + _STATE)[lane]
        longs_at(longs_at(queue + _TARGETS)[lane])[0] = FIRST_HASHED_KEY + digest % FIRST_HASHED_KEY
    longs_at(queue + _WAITING)[0] = 0
    clear(queue, _SIZES)


@separate
def flush(queue: int) -> None:
    waiting = longs_at(queue + _WAITING)[0]
    if waiting == 1:
        _compress_one(queue, True, True)
    elif waiting:
        compress_all(queue + _STATE, queue, queue + _SIZES, True, True)
    if waiting:
        _deliver(queue)


@separate
def queue_hash(queue: int, zeros: int, text: int, size: int, target: int) -> None:
    """The key of a text with that many `0` before it."""
    total = zeros + size
    if total > BLOCK_BYTES:
        flush(queue)
    lane = longs_at(queue + _WAITING)[0]
    longs_at(queue + _WAITING)[0], longs_at(queue + _TARGETS)[lane] = lane + 1, target
    block = bytes_at(queue + 8 * lane)
    for start in range(0, max(total, 1), BLOCK_BYTES):
        stop = longs_at(queue + _SIZES)[lane] = min(total, start + BLOCK_BYTES)
        for place in range(start, stop):
            byte = bytes_at(text)[place - zeros] if place >= zeros else ZERO
            block[(place - start >> 3) * ROW_BYTES + (place & 7)] = byte
        if total > BLOCK_BYTES:
            _compress_one(queue, start == 0, stop == total)
            clear(queue, _SIZES)
    if total > BLOCK_BYTES:
        _deliver(queue)
    elif lane + 1 == MESSAGES:
        flush(queue)


@separate
def queue_node_key(queue: int, text: int, size: int, digits: int, target: int) -> None:
    """`digits` is the encoding's `id_digits`, or 0. Empty text is no node."""
    text, size = trimmed(text, size)
    here, zeros = bytes_at(text), 0
    longs_at(target)[0] = NO_NODE
    if not size:
        return
    sign = int(here[0] == MINUS)
    point = past_digits(text, sign, size)
    if sign < point < size - 1 and here[point] == POINT and digits != VERBATIM:
        size = point if past_zeros(text, point + 1, size) == size else size
    if point == size and not sign:
        if digits > 0:
            skipped = past_zeros(text, 0, size - 1)
            text, size, zeros = text + skipped, size - skipped, max(digits - size + skipped, 0)
        if not zeros and size <= _MOST_DIGITS and (size == 1 or bytes_at(text)[0] != ZERO):
            number = 0
            for place in range(size - 1):
                number = 10 * number + bytes_at(text)[place] - ZERO
            whole = np.uint64(number) * np.uint64(10) + np.uint64(bytes_at(text)[size - 1] - ZERO)
            if not whole >> np.uint64(63):
                longs_at(target)[0] = whole
                return
    queue_hash(queue, zeros, text, size, target)


@helper
def node_key(text: int, size: int, digits: int) -> int:
    queue, key = stack_words(QUEUE_WORDS), stack_words(1)
    queue_node_key(queue, text, size, digits, key)
    flush(queue)
    return int(longs_at(key)[0])
