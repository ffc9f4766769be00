"""Vectors of `LANES` floats as values in Numba, with + - * / and the functions here.

Numba's own vectoriser leaves short loops scalar, and cannot take logarithms or exponentials.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from rkd.base.jit import helper

from ..layout import LANES
from .addresses import I32, I64, WORD, call_llvm, primitive

F32 = ir.FloatType()
FLOATS, WORDS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
VECTOR_BYTES = 4 * LANES
Vector = Any

_MANTISSA_BITS, _EXPONENT_BITS = 23, 0x7F800000
_ROOT_HALF = 0x3F3504F3
"""The bits of the square root of a half."""
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
"""Adding this rounds a float to a whole number."""
_LN2, _LOG2E = math.log(2), 1 / math.log(2)
_LN2_HIGH = 0.693359375
"""Few enough bits that its whole multiples are exact."""
_LEAST_EXPONENT = -87.0


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("rkd.vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def spread(builder: Any, value: Any) -> Any:
    """IR for a scalar in every lane."""
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, I32(0)), empty, WORDS(None))


@lower_cast(types.Number, _VectorType)  # type: ignore[untyped-decorator]
def _from_number(context: Any, builder: Any, kind: Any, vector: Any, value: Any) -> Any:
    return spread(builder, context.cast(builder, value, kind, types.float32))


def _define(function: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        vectors = (context.cast(builder, value, kind, _VECTOR) for value, kind in pairs)
        return getattr(builder, instruction)(*vectors, flags=["contract"])

    type_callable(function)(lambda context: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for kinds in (_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _words(value: int) -> Any:
    return WORDS([value] * LANES)


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, FLOATS.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = WORDS(list(range(LANES)))
    return builder.icmp_signed("<", lanes, spread(builder, builder.trunc(count, I32)))


@primitive(_VECTOR)
def load(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address), align=1)


@primitive(types.void, WORD, _VECTOR)
def store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, _pointer(builder, address), align=1)


@primitive(_VECTOR, WORD, WORD, _VECTOR)
def load_some(builder: Any, address: Any, count: Any, rest: Any) -> Any:
    """Read no more than `count` floats, and take the other lanes from `rest`."""
    arguments = _pointer(builder, address), I32(1), _first_lanes(builder, count), rest
    return call_llvm(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *arguments)


@primitive(types.void, WORD, WORD, _VECTOR)
def store_some(builder: Any, address: Any, count: Any, vector: Any) -> None:
    arguments = vector, _pointer(builder, address), I32(1), _first_lanes(builder, count)
    call_llvm(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


@primitive(_VECTOR, _VECTOR)
def filled(builder: Any, number: Any) -> Any:
    return number


@primitive(_VECTOR, WORD, _VECTOR, _VECTOR)
def first_lanes(builder: Any, count: Any, first: Any, rest: Any) -> Any:
    return builder.select(_first_lanes(builder, count), first, rest)


@primitive(_VECTOR, *[_VECTOR] * 4)
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, which NaN is not."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive(_VECTOR, _VECTOR, _VECTOR)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """NaN in `a` stays."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _count(builder: Any, flags: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64))


@primitive(WORD, _VECTOR, _VECTOR)
def count_at_most(builder: Any, a: Any, b: Any) -> Any:
    return _count(builder, builder.fcmp_ordered("<=", a, b))


@primitive(WORD, _VECTOR)
def count_not_finite(builder: Any, vector: Any) -> Any:
    exponents = builder.and_(builder.bitcast(vector, WORDS), _words(_EXPONENT_BITS))
    return _count(builder, builder.icmp_signed("==", exponents, _words(_EXPONENT_BITS)))


@primitive(_VECTOR, _VECTOR)
def binade(builder: Any, vector: Any) -> Any:
    """The largest power of two that is no more than each size."""
    return builder.bitcast(
        builder.and_(builder.bitcast(vector, WORDS), _words(_EXPONENT_BITS)), FLOATS
    )


@primitive(_VECTOR, _VECTOR)
def lower_halves(builder: Any, vector: Any) -> Any:
    """Of a halved layer's two vectors of weights, which share their 32-bit words, the first."""
    return builder.bitcast(builder.shl(builder.bitcast(vector, WORDS), _words(16)), FLOATS)


@primitive(_VECTOR, _VECTOR)
def upper_halves(builder: Any, vector: Any) -> Any:
    return builder.bitcast(builder.and_(builder.bitcast(vector, WORDS), _words(-1 << 16)), FLOATS)


def _reduction(combine: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for step in (1 << n for n in range(LANES.bit_length() - 1)):
            partners = WORDS([lane ^ step for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return vector

    return primitive(_VECTOR, _VECTOR)(emit)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
"""The sum of the lanes, in every lane."""
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@primitive(_VECTOR, _VECTOR)
def _binary_exponent(builder: Any, vector: Any) -> Any:
    """The whole n for which vector / 2**n lies between the roots of a half and of two."""
    bits = builder.sub(builder.bitcast(vector, WORDS), _words(_ROOT_HALF))
    return builder.sitofp(builder.ashr(bits, _words(_MANTISSA_BITS)), FLOATS)


@primitive(_VECTOR, _VECTOR, _VECTOR)
def _times_two_to(builder: Any, vector: Any, exponent: Any) -> Any:
    shift = builder.shl(builder.fptosi(exponent, WORDS), _words(_MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(vector, WORDS), shift), FLOATS)


@helper
def exp_of_negative(x: Vector) -> Vector:
    """e**x for x <= 0, as 2**n times Taylor's series of what is left."""
    held = maximum(x, _LEAST_EXPONENT)
    n = held * _LOG2E + _ROUNDER - _ROUNDER
    r = held - n * _LN2_HIGH - n * (_LN2 - _LN2_HIGH)
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * tail)))
    return where_less(x, _LEAST_EXPONENT, 0, _times_two_to(series, n))


@helper
def log1p(x: Vector) -> Vector:
    """log(1 + x) for finite x >= 0, as n log 2 + 2 artanh(s)."""
    n = _binary_exponent(x + 1)
    rest = where_less(n, 1, x, _times_two_to(x + 1, 0 - n) - 1)
    s = rest / (rest + 2)
    t = s * s
    return n * _LN2 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9)))))


@helper
def all_finite(values: int, count: int) -> bool:
    others = count_not_finite(load_some(values + 4 * (count & -LANES), count & (LANES - 1), 0))
    for start in range(0, count & -LANES, LANES):
        others += count_not_finite(load(values + 4 * start))
    return bool(others == 0)
