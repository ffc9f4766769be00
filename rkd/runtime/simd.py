"""The innermost loops as explicit vector code, which Numba's own vectoriser cannot produce.

All arguments are integers: addresses, counts, and strides in bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
PANEL = 2 * LANES
"""Outputs are padded to a multiple of this, and computed this many or more at a time."""

_I8, _I32, _I64, _F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _WORDS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_VECTOR_BYTES = 4 * LANES


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, address: Any, index: Any, size: Any = 1) -> Any:
        index, size = (_I64(n) if isinstance(n, int) else n for n in (index, size))
        return self.builder.add(address, self.builder.mul(index, size))

    def load(self, kind: Any, address: Any, offset: int = 0) -> Any:
        pointer = self.builder.inttoptr(self.offset(address, offset), kind.as_pointer())
        return self.builder.load(pointer, align=1)

    def store(self, value: Any, address: Any, offset: int = 0) -> None:
        pointer = self.builder.inttoptr(self.offset(address, offset), value.type.as_pointer())
        self.builder.store(value, pointer, align=1)

    def index(self, indices: Any, position: Any) -> Any:
        return self.builder.zext(self.load(_I32, self.offset(indices, position, 4)), _I64)

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        empty = ir.VectorType(value.type, lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, value, _I32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_I32, lanes)(None))

    def variables(self, values: Sequence[Any]) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, value) for value in values]

    def add_products(self, totals: Sequence[Any], factor: Any, vectors: Sequence[Any]) -> None:
        signature = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        fma = cgutils.get_or_insert_function(self.builder.module, signature, name)
        for total, vector in zip(totals, vectors, strict=True):
            summed = self.builder.call(fma, [factor, vector, self.builder.load(total)])
            self.builder.store(summed, total)

    def vectors(self, address: Any, count: int) -> list[Any]:
        return [self.load(_FLOATS, address, n * _VECTOR_BYTES) for n in range(count)]

    def halved_pair(self, address: Any) -> list[Any]:
        """Each 32-bit word holds the upper halves of two floats, one from each of two vectors."""
        builder, words = self.builder, self.load(_WORDS, address)
        low = builder.shl(words, _WORDS([16] * LANES))
        high = builder.and_(words, _WORDS([-1 << 16] * LANES))
        return [builder.bitcast(half, _FLOATS) for half in (low, high)]

    def fence(self) -> None:
        """Emits nothing, but stops LLVM hoisting so many loads that the sums spill to memory."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, start, stop, _I64(step)) as (position, _):
            yield position


def _kernel(emit: Callable[..., Any]) -> Any:
    """A Numba intrinsic that takes one tuple of integers and returns an integer."""

    def typer(context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            result = emit(_Emitter(builder), *cgutils.unpack_tuple(builder, packed[0]))
            return _I64(0) if result is None else result

        return types.int64(types.UniTuple(types.int64, len(arguments))), generate

    return intrinsic(typer)


def sparse_tile(panels: int, halved: bool) -> Any:
    """out = start + sum(values[i] * weight[indices[i]]) over `panels * PANEL` columns."""
    width = 2 * panels
    chains = max(1, 8 // width)  # eight independent sums hide the latency of a multiply-add

    def emit(code: _Emitter, *arguments: Any) -> None:
        indices, values, count, weight, stride, start, out = arguments
        builder = code.builder
        sums = [code.variables(code.vectors(start, width))]
        sums += [code.variables([_FLOATS(None)] * width) for _ in range(chains - 1)]

        def add(totals: list[Any], position: Any) -> None:
            row = code.offset(weight, code.index(indices, position), stride)
            value = code.splat(code.load(_F32, code.offset(values, position, 4)))
            for panel in range(panels):
                weights = code.offset(row, panel, _VECTOR_BYTES if halved else 2 * _VECTOR_BYTES)
                pair = code.halved_pair(weights) if halved else code.vectors(weights, 2)
                code.add_products(totals[2 * panel : 2 * panel + 2], value, pair)
                code.fence()

        whole = builder.and_(count, _I64(-chains))
        with code.loop(_I64(0), whole, chains) as position:
            for chain, totals in enumerate(sums):
                add(totals, code.offset(position, chain))
        if chains > 1:
            with code.loop(whole, count) as position:
                add(sums[0], position)
        for column, (total, *others) in enumerate(zip(*sums, strict=True)):
            value = builder.load(total)
            for other in others:
                value = builder.fadd(value, builder.load(other))
            code.store(value, out, column * _VECTOR_BYTES)

    return _kernel(emit)


def dense_tile(rows: int) -> Any:
    """`rows` rows by one panel, held in registers, over the inputs that the panel lists."""

    def emit(code: _Emitter, *arguments: Any) -> None:
        x, x_stride, inputs, count, blocks, bias, out, out_stride = arguments
        sums = [code.variables(code.vectors(bias, 2)) for _ in range(rows)]
        pointers = [
            code.builder.inttoptr(code.offset(x, row, x_stride), _F32.as_pointer())
            for row in range(rows)
        ]
        with code.loop(_I64(0), count) as position:
            column = code.index(inputs, position)
            block = code.vectors(code.offset(blocks, position, 2 * _VECTOR_BYTES), 2)
            for pointer, totals in zip(pointers, sums, strict=True):
                value = code.builder.load(code.builder.gep(pointer, [column]))
                code.add_products(totals, code.splat(value), block)
        for row, totals in enumerate(sums):
            for half, total in enumerate(totals):
                target = code.offset(out, row, out_stride)
                code.store(code.builder.load(total), target, half * _VECTOR_BYTES)

    return _kernel(emit)


def scan(comparison: str) -> Any:
    """List the positions where `x comparison 0`, or x is NaN, without a branch; return how many.

    `count` is a multiple of 8. `positions[m]` lists the set bits of the byte m.
    """
    floats, words = ir.VectorType(_F32, 8), ir.VectorType(_I32, 8)

    def emit(code: _Emitter, x: Any, count: Any, positions: Any, out: Any) -> Any:
        builder = code.builder
        found, base = code.variables([_I64(0), words(None)])
        with code.loop(_I64(0), count, 8) as start:
            group = code.load(floats, code.offset(x, start, 4))
            hits = builder.fcmp_unordered(comparison, group, floats(None))
            mask = builder.zext(builder.bitcast(hits, _I8), _I64)
            local = code.load(ir.VectorType(_I8, 8), code.offset(positions, mask, 8))
            listed = builder.add(builder.zext(local, words), builder.load(base))
            code.store(listed, code.offset(out, builder.load(found), 4))
            builder.store(builder.add(builder.load(found), builder.ctpop(mask)), found)
            builder.store(builder.add(builder.load(base), words([8] * 8)), base)
        return builder.load(found)

    return _kernel(emit)


def pointer_to(kind: Any) -> Any:
    """An intrinsic that makes an address indexable."""

    def typer(context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return intrinsic(typer)


floats_at, ints_at, longs_at = map(pointer_to, (types.float32, types.int32, types.int64))
