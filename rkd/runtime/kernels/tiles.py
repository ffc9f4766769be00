"""The innermost loops of a layer, written out so that their sums stay in registers.

All arguments are integers: addresses, counts, and strides in bytes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils

from ..layout import LANES
from .addresses import I8, I32, I64, WORD, call_llvm, primitive
from .vectors import F32, FLOATS, VECTOR_BYTES, WORDS, spread

PANEL = 2 * LANES
"""Outputs are padded to a multiple of this, and computed this many or more at a time."""
MOST_PANELS = 8 if LANES == 16 else 6
"""As many as 32 or 16 registers can hold the sums of."""
COMPRESSES = LANES == 16 and bool(config.ENABLE_AVX)
"""AVX-512 can move a vector's chosen lanes to its front."""
_INDEPENDENT_SUMS = 8
"""Enough to hide the latency of a multiply-add."""


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, address: Any, index: Any, size: Any = 1) -> Any:
        index, size = (I64(n) if isinstance(n, int) else n for n in (index, size))
        return self.builder.add(address, self.builder.mul(index, size))

    def load(self, kind: Any, address: Any, offset: int = 0) -> Any:
        pointer = self.builder.inttoptr(self.offset(address, offset), kind.as_pointer())
        return self.builder.load(pointer, align=1)

    def store(self, value: Any, address: Any, offset: int = 0) -> None:
        pointer = self.builder.inttoptr(self.offset(address, offset), value.type.as_pointer())
        self.builder.store(value, pointer, align=1)

    def index(self, indices: Any, position: Any) -> Any:
        return self.builder.zext(self.load(I32, self.offset(indices, position, 4)), I64)

    def variables(self, values: Sequence[Any]) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, value) for value in values]

    def add_products(self, totals: Sequence[Any], factor: Any, vectors: Sequence[Any]) -> None:
        for total, vector in zip(totals, vectors, strict=True):
            terms = factor, vector, self.builder.load(total)
            summed = call_llvm(self.builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, *terms)
            self.builder.store(summed, total)

    def vectors(self, address: Any, count: int) -> list[Any]:
        return [self.load(FLOATS, address, n * VECTOR_BYTES) for n in range(count)]

    def halved_pair(self, address: Any) -> list[Any]:
        """Each 32-bit word holds the upper halves of two floats, one from each of two vectors."""
        builder, words = self.builder, self.load(WORDS, address)
        low = builder.shl(words, WORDS([16] * LANES))
        high = builder.and_(words, WORDS([-1 << 16] * LANES))
        return [builder.bitcast(half, FLOATS) for half in (low, high)]

    def fence(self) -> None:
        """Emits nothing, but stops LLVM hoisting so many loads that the sums spill to memory."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, start, stop, I64(step)) as (position, _):
            yield position


@primitive(types.void)
def sparse_tile(builder: Any, panels: Any, halved: Any, *arguments: Any) -> None:
    """out = start + sum(values[i] * weight[indices[i]]), over `panels` panels of outputs.

    The other arguments are `indices, values, count, weight, stride, start, out`.
    """
    done = builder.append_basic_block()
    choice = builder.switch(builder.add(builder.shl(panels, I64(1)), halved), done)
    for case in range(2, 2 * MOST_PANELS + 2):
        choice.add_case(I64(case), block := builder.append_basic_block())
        builder.position_at_end(block)
        _sparse_tile(_Emitter(builder), case // 2, bool(case % 2), arguments)
        builder.branch(done)
    builder.position_at_end(done)


def _sparse_tile(code: _Emitter, panels: int, halved: bool, arguments: Sequence[Any]) -> None:
    indices, values, count, weight, stride, start, out = arguments
    builder, width = code.builder, 2 * panels
    chains = max(1, _INDEPENDENT_SUMS // width)
    sums = [code.variables(code.vectors(start, width))]
    sums += [code.variables([FLOATS(None)] * width) for _ in range(chains - 1)]

    def add(totals: list[Any], position: Any) -> None:
        row = code.offset(weight, code.index(indices, position), stride)
        value = spread(builder, code.load(F32, code.offset(values, position, 4)))
        for panel in range(panels):
            weights = code.offset(row, panel, VECTOR_BYTES if halved else 2 * VECTOR_BYTES)
            pair = code.halved_pair(weights) if halved else code.vectors(weights, 2)
            code.add_products(totals[2 * panel : 2 * panel + 2], value, pair)
            code.fence()

    whole = builder.and_(count, I64(-chains))
    with code.loop(I64(0), whole, chains) as position:
        for chain, totals in enumerate(sums):
            add(totals, code.offset(position, chain))
    if chains > 1:
        with code.loop(whole, count) as position:
            add(sums[0], position)
    for column, (total, *others) in enumerate(zip(*sums, strict=True)):
        value = builder.load(total)
        for other in others:
            value = builder.fadd(value, builder.load(other))
        code.store(value, out, column * VECTOR_BYTES)


def dense_tile(rows: int, width: int) -> Any:
    """`rows` rows by a panel of `width` vectors, in registers, over the panel's inputs."""

    def emit(builder: Any, *arguments: Any) -> None:
        x, x_stride, inputs, count, blocks, start, start_stride, out, out_stride = arguments
        code = _Emitter(builder)
        starts = (code.offset(start, row, start_stride) for row in range(rows))
        sums = [code.variables(code.vectors(address, width)) for address in starts]
        pointers = [
            builder.inttoptr(code.offset(x, row, x_stride), F32.as_pointer()) for row in range(rows)
        ]
        with code.loop(I64(0), count) as position:
            column = code.index(inputs, position)
            block = code.vectors(code.offset(blocks, position, width * VECTOR_BYTES), width)
            for pointer, totals in zip(pointers, sums, strict=True):
                value = builder.load(builder.gep(pointer, [column]))
                code.add_products(totals, spread(builder, value), block)
            code.fence()
        for row, totals in enumerate(sums):
            for half, total in enumerate(totals):
                target = code.offset(out, row, out_stride)
                code.store(builder.load(total), target, half * VECTOR_BYTES)

    return primitive(types.void)(emit)


def scan(comparison: str, with_values: bool) -> Any:
    """List the positions where `x comparison 0`, or x is NaN, without a branch; return how many.

    `count` is a multiple of `LANES`. `set_bits[m]` lists the set bits of the byte m.
    Where the CPU `COMPRESSES`, it can list the values too.
    """
    lanes = 16 if COMPRESSES else 8
    floats, words = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)

    def emit(builder: Any, x: Any, count: Any, set_bits: Any, out: Any, values: Any) -> Any:
        code = _Emitter(builder)
        found, base = code.variables([I64(0), words(None)])
        with code.loop(I64(0), count, lanes) as start:
            group = code.load(floats, code.offset(x, start, 4))
            hits = builder.fcmp_unordered(comparison, group, floats(None))
            mask = builder.zext(builder.bitcast(hits, ir.IntType(lanes)), I64)
            if COMPRESSES:
                each, name = words(list(range(lanes))), "llvm.x86.avx512.mask.compress.v16"
                local = call_llvm(builder, f"{name}i32", words, each, each, hits)
                if with_values:
                    kept = call_llvm(builder, f"{name}f32", floats, group, group, hits)
                    code.store(kept, code.offset(values, builder.load(found), 4))
            else:
                local = code.load(ir.VectorType(I8, 8), code.offset(set_bits, mask, 8))
                local = builder.zext(local, words)
            listed = builder.add(local, builder.load(base))
            code.store(listed, code.offset(out, builder.load(found), 4))
            builder.store(builder.add(builder.load(found), builder.ctpop(mask)), found)
            builder.store(builder.add(builder.load(base), words([lanes] * lanes)), base)
        return builder.load(found)

    return primitive(WORD)(emit)
