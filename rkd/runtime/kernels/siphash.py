"""SipHash-2-4 of one word (Aumasson and Bernstein, 2012), which hides a linked value's key."""

from typing import Any

from rkd.base.jit import helper
from rkd.student.keys import FIRST_HASHED_KEY, NO_NODE

from .build import separate

_START = tuple(
    int.from_bytes(text) for text in (b"somepseu", b"dorandom", b"lygenera", b"tedbytes")
)
_LENGTH_WORD = 8 << 56


@helper
def _turned(word: int, bits: int) -> int:
    return word << bits | word >> 64 - bits & (1 << bits) - 1


@helper
def _rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _turned(b, 13) ^ a, _turned(d, 16) ^ c
        a, c = _turned(a, 32) + d, c + b
        b, d = _turned(b, 17) ^ c, _turned(d, 21) ^ a
        c = _turned(c, 32)
    return a, b, c, d


@separate
def hidden(state: Any, key: int) -> int:
    """The key under which a memory holds a linked value. Only its secret leads there."""
    if key == NO_NODE:
        return NO_NODE
    low, high = state.secret_low, state.secret_high
    a, b, c, d = low ^ _START[0], high ^ _START[1], low ^ _START[2], high ^ _START[3]
    a, b, c, d = _rounds(2, a, b, c, d ^ key)
    a, b, c, d = _rounds(2, a ^ key, b, c, d ^ _LENGTH_WORD)
    a, b, c, d = _rounds(4, a ^ _LENGTH_WORD, b, c ^ 0xFF, d)
    return FIRST_HASHED_KEY | (a ^ b ^ c ^ d) & FIRST_HASHED_KEY - 1
