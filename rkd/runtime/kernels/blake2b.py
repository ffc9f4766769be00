"""BLAKE2b's compression function (RFC 7693), for one message or for several side by side.

`state` holds 8 words, `block` 16 and `sizes` one, each word as a row of `MESSAGES` lanes.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from ..layout import LANES
from .addresses import I64, primitive

MESSAGES = LANES // 2
ROW_BYTES = 8 * MESSAGES
BLOCK_BYTES = 128

_IV = [math.isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)]
_PARAMETERS = 0x01010008
"""No key, and a digest of 8 bytes."""
_SIGMA = (
    "0123456789abcdef",
    "ea489fd61c02b753",
    "b8c052fdae367194",
    "7931dcbe265a40f8",
    "905724afe1bc683d",
    "2c6a0b834d75fe19",
    "c51fed4a0763928b",
    "db7ec13950f4862a",
    "6fe9b308c2d714a5",
    "a2847615fb9e3cd0",
)
_ROUNDS = 12
_QUARTETS = ("048c", "159d", "26ae", "37bf", "05af", "16bc", "278d", "349e")
"""The words that a round mixes: four columns, and then four diagonals."""


def _compression(lanes: int) -> Any:
    kind = ir.VectorType(I64, lanes) if lanes > 1 else I64

    def constant(value: int) -> Any:
        return kind([value] * lanes if lanes > 1 else value)

    def emit(builder: Any, state: Any, block: Any, sizes: Any, first: Any, last: Any) -> None:
        def row(address: Any, number: int) -> Any:
            address = builder.add(address, I64(number * ROW_BYTES))
            return builder.inttoptr(address, kind.as_pointer())

        def turned(a: Any, b: Any, bits: int) -> Any:
            word = builder.xor(a, b)
            low, high = builder.lshr(word, constant(bits)), builder.shl(word, constant(64 - bits))
            return builder.or_(low, high)

        first, last = (builder.icmp_signed("!=", flag, I64(0)) for flag in (first, last))
        initial = map(constant, [_IV[0] ^ _PARAMETERS, *_IV[1:]])
        h = [
            builder.select(first, word, builder.load(row(state, n), align=8))
            for n, word in enumerate(initial)
        ]
        v = [*h, *map(constant, _IV)]
        v[12] = builder.xor(v[12], builder.load(row(sizes, 0), align=8))
        v[14] = builder.select(last, constant(_IV[6] ^ 2**64 - 1), v[14])
        for turn in range(_ROUNDS):
            order = iter(_SIGMA[turn % len(_SIGMA)])
            for a, b, c, d in ([int(digit, 16) for digit in four] for four in _QUARTETS):
                for wide, narrow in (32, 24), (16, 63):
                    message = builder.load(row(block, int(next(order), 16)), align=8)
                    v[a] = builder.add(builder.add(v[a], message), v[b])
                    v[d] = turned(v[d], v[a], wide)
                    v[c] = builder.add(v[c], v[d])
                    v[b] = turned(v[b], v[c], narrow)
        for n, word in enumerate(h):
            builder.store(builder.xor(word, builder.xor(v[n], v[n + 8])), row(state, n), align=8)

    return primitive(types.void)(emit)


compress_one, compress_all = _compression(1), _compression(MESSAGES)
"""Each takes `state, block, sizes, first, last`: the last two say which block this is."""
