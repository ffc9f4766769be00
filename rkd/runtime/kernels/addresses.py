"""Raw memory and C calls for Numba. Pointers travel as 64-bit addresses."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .. import layout

WORD = types.int64
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def primitive(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)`, which writes LLVM IR, a function that kernels can call.

    The arguments are converted to `kinds`, or without those to 64-bit integers.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                casts = zip(values, given, kinds or [WORD] * len(given), strict=True)
                value = emit(builder, *(context.cast(builder, *cast) for cast in casts))
                return context.get_dummy_value() if result is types.void else value

            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(typer)

    return decorate


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _pointer(kind: Any, target: Any) -> Any:
    def typer(context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(target))

        return target(kind), generate

    return intrinsic(typer)


def record_at(dtype: np.dtype[Any]) -> Any:
    """A function from an address to the record there, whose fields are attributes."""
    return _pointer(WORD, numba.from_dtype(dtype))


bytes_at, ints_at, longs_at, floats_at, doubles_at = (
    _pointer(WORD, types.CPointer(kind))
    for kind in (types.uint8, types.int32, types.int64, types.float32, types.float64)
)
plan_at, layer_at, request_at, cell_at = map(
    record_at, (layout.PLAN, layout.LAYER, layout.REQUEST, layout.CELL)
)


@intrinsic  # type: ignore[untyped-decorator]
def part(context: Any, record: Any, offset: Any) -> Any:
    """The address that is `offset` bytes from a record."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(builder.ptrtoint(arguments[0], I64), arguments[1])

    return WORD(record, WORD), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def stack_words(context: Any, count: Any) -> Any:
    """The address of a constant number of zeroed 8-byte words, which last until the return."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.ArrayType(I64, count.literal_value)
        with builder.goto_entry_block():
            slot = builder.alloca(words)
        builder.store(words(None), slot)
        return builder.ptrtoint(slot, I64)

    return WORD(count), generate


def c_function(name: str, arity: int, result: Any = WORD) -> Any:
    """A C function whose arguments are all pointers or integers."""
    return types.ExternalFunction(name, result(*[WORD] * arity))


@primitive(WORD)
def call_at(builder: Any, address: Any, *arguments: Any) -> Any:
    """Call the C function at an address."""
    kind = ir.FunctionType(I64, [I64] * len(arguments))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@primitive(types.void)
def prefetch(builder: Any, address: Any) -> None:
    read, keep, data = I32(0), I32(3), I32(1)
    arguments = builder.inttoptr(address, I8.as_pointer()), read, keep, data
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)


@primitive(types.void)
def clear(builder: Any, address: Any, size: Any) -> None:
    cgutils.memset(builder, builder.inttoptr(address, I8.as_pointer()), size, 0)


@primitive(types.void)
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointers = (builder.inttoptr(address, I8.as_pointer()) for address in (target, source))
    cgutils.raw_memcpy(builder, *pointers, size, 1)


@primitive(types.boolean)
def try_lock(builder: Any, address: Any) -> Any:
    """Take the lock that is the word at an address, if it is free."""
    before = builder.atomic_rmw(
        "xchg", builder.inttoptr(address, I64.as_pointer()), I64(1), "acquire"
    )
    return builder.icmp_signed("==", before, I64(0))


@primitive(types.void)
def unlock(builder: Any, address: Any) -> None:
    builder.store_atomic(I64(0), builder.inttoptr(address, I64.as_pointer()), "release", 8)


malloc = c_function("malloc", 1)
free = c_function("free", 1, types.void)
