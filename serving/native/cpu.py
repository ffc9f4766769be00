"""The CPUs that a library is built for, and the check that refuses any other.

The names are the x86-64 psABI's levels: v2 has SSE4.2, v3 AVX2 and FMA, and v4 AVX-512.
"""

from typing import Literal, NamedTuple

from .constants import UNSUPPORTED

Cpu = Literal["x86-64-v2", "x86-64-v3", "x86-64-v4"]
DEFAULT_CPU: Cpu = "x86-64-v3"
DEFAULT_FEATURES = "avx2", "bmi2", "f16c", "fma", "lzcnt", "movbe"
CHECK = "check_cpu"


def _bits(*places: int) -> int:
    return sum(1 << place for place in places)


class Needs(NamedTuple):
    """The bits that must be set in three results of CPUID, and in the register XCR0."""

    basic: int
    extended: int
    structured: int = 0
    saved_state: int = 0
    """The vector registers that the operating system must preserve."""


_V2 = Needs(basic=_bits(0, 9, 13, 19, 20, 23), extended=_bits(0))
_V3 = Needs(_V2.basic | _bits(12, 22, 27, 28, 29), _bits(0, 5), _bits(3, 5, 8), _bits(1, 2))
_V4 = _V3._replace(
    structured=_V3.structured | _bits(16, 17, 28, 30, 31), saved_state=_bits(1, 2, 5, 6, 7)
)
NEEDS: dict[str, Needs] = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


def lanes(cpu: str) -> int:
    """The floats in the kernels' vectors."""
    return 16 if cpu == "x86-64-v4" else 8


def check_in_ir(cpu: str) -> str:
    """The function `CHECK`, which gives a Triton error or 0, and runs on any x86-64 CPU.

    It is LLVM IR because Numba would compile it for the very CPU that may be missing.
    """
    needs = NEEDS[cpu]
    message = (
        f"This model was built for {cpu} CPUs, and this one is older. "
        "Publish it again with a lower --cpu."
    )
    registers, lines = "{i32, i32, i32, i32}", []
    for name, leaf, register in (
        ("basic", 1, 2),
        ("extended", 1 << 31 | 1, 2),
        ("structured", 7, 1),
    ):
        lines += [
            f'%{name}.all = call {registers} asm "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},0,2"'
            f"(i32 {leaf}, i32 0)",
            f"%{name} = extractvalue {registers} %{name}.all, {register}",
            *_require(name, getattr(needs, name)),
        ]
    if needs.saved_state:  # bit 27 of `basic` has said that the instruction exists
        lines += [
            '%state = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)',
            *_require("state", needs.saved_state),
        ]
    body = "\n".join(lines)
    return f"""
        @older_cpu = internal constant [{len(message) + 1} x i8] c"{message}\\00"
        define internal i64 @{CHECK}() {{
        {body}
            ret i64 0
        refuse:
            %text = ptrtoint [{len(message) + 1} x i8]* @older_cpu to i64
            %error = call i64 @TRITONSERVER_ErrorNew(i64 {UNSUPPORTED}, i64 %text)
            ret i64 %error
        }}"""


def _require(value: str, bits: int) -> list[str]:
    return [
        f"%{value}.kept = and i32 %{value}, {bits}",
        f"%{value}.ok = icmp eq i32 %{value}.kept, {bits}",
        f"br i1 %{value}.ok, label %after.{value}, label %refuse",
        f"after.{value}:",
    ]
