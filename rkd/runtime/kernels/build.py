"""Freestanding Numba functions as an object file of C functions."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rkd.base.jit import FREESTANDING

from ..layout import CPU_FEATURES, CPU_NAME

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Numba calls status = f(&result, &exception, arguments), where C calls result = f(arguments).
_AS_C = """
declare i32 @"{inner}"(i64*, i8*, {arguments})
define i64 @{symbol}({arguments}) {{
  %result = alloca i64
  %exception = alloca i8, i32 8
  call i32 @"{inner}"(i64* %result, i8* %exception, {arguments})
  %value = load i64, i64* %result
  ret i64 %value
}}
"""


_separate: dict[str, Callable[[], str]] = {}
"""What gives the LLVM IR of each `separate` function, by its symbol."""


def separate(function: _Function) -> _Function:
    """Like `helper`, but never inlined, and linked only by `object_code`.

    Numba optimises and compiles a helper again within every function above it, which for the large
    ones would more than double the wait for the first answer on a machine.
    """
    dispatcher = numba.njit(**FREESTANDING)(function)

    def typer(context: Any, *given: Any) -> Any:
        kinds = tuple(numba.int64 if isinstance(kind, types.Integer) else kind for kind in given)
        dispatcher.compile(kinds)
        compiled = dispatcher.overloads[kinds]
        _separate[compiled.fndesc.mangled_name] = partial(dispatcher.inspect_llvm, kinds)

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            casts = zip(cgutils.unpack_tuple(builder, packed[0]), given, kinds, strict=True)
            values = [context.cast(builder, *each) for each in casts]
            return context.call_internal(builder, compiled.fndesc, compiled.signature, values)

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), generate

    return cast(_Function, intrinsic(typer))


def kernel_code(kernel: str) -> bytes:
    module, function = kernel.split(".")
    entry = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    return object_code({kernel: entry}, pic=False)


def object_code(entries: Mapping[str, Callable[..., int]], *, pic: bool) -> bytes:
    """Each entry takes and returns 64-bit integers, and is exported under its key.

    The code is for `layout.CPU_NAME`. With `pic` it can be linked into a shared library; without,
    it can be loaded into this process.
    """
    module, *others = (_as_c(symbol, function) for symbol, function in entries.items())
    for other in others:
        module.link_in(other)
    while wanted := [f.name for f in module.functions if f.is_declaration and f.name in _separate]:
        for symbol in wanted:
            module.link_in(binding.parse_assembly(_separate[symbol]()))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in entries:
            value.linkage = "internal"
    style = {"reloc": "pic", "codemodel": "small"} if pic else {"jit": True}
    machine = binding.Target.from_triple(module.triple).create_target_machine(
        cpu=CPU_NAME, features=CPU_FEATURES, opt=3, **style
    )
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return bytes(machine.emit_object(module))


def _as_c(symbol: str, function: Callable[..., int]) -> binding.ModuleRef:
    kinds = (numba.int64,) * len(inspect.signature(function).parameters)
    dispatcher = numba.njit(numba.int64(*kinds), **FREESTANDING)(function)
    module = binding.parse_assembly(dispatcher.inspect_llvm(kinds))
    inner = dispatcher.overloads[kinds].fndesc.mangled_name
    arguments = ", ".join(f"i64 %a{n}" for n in range(len(kinds)))
    shim = binding.parse_assembly(_AS_C.format(symbol=symbol, inner=inner, arguments=arguments))
    shim.triple, shim.data_layout = module.triple, module.data_layout
    module.link_in(shim)
    return module
