"""Freestanding Numba functions as an object file of C functions."""

import importlib
import inspect
from collections.abc import Callable, Mapping

import numba
from llvmlite import binding

from rkd.base.jit import FREESTANDING

from ..layout import CPU_FEATURES, CPU_NAME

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
