"""The functions of Triton and of the C library that the backend calls.

Pointers, counts and enumerations all travel as one 64-bit word. Out-parameters narrower than that
are written into zeroed words. Triton's functions return an error object, or 0.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from rkd.base.jit import helper
from rkd.runtime.kernels.addresses import (
    WORD,
    bytes_at,
    c_function,
    copy,
    free,
    longs_at,
    malloc,
    stack_words,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.spelling import WHOLE_BYTES, written

from .constants import INTERNAL, INVALID_ARGUMENT, LOG_ERROR, OUT_OF_MEMORY

_MONOTONIC_CLOCK, _FROM_THE_END = 1, 2
_NUMBER_WORDS, _MESSAGE_WORDS = WHOLE_BYTES // 8 + 1, 64
_LINK_BYTES = 16
"""Before each of a request's allocations: the address of the one before, and alignment."""
TRITON_FUNCTIONS: dict[str, int] = {}
"""The number of arguments of each, for `startup`."""


def _c(name: str, arguments: int, result: Any = WORD) -> Any:
    if name.startswith("TRITON"):
        TRITON_FUNCTIONS[name] = arguments
        binding.add_symbol(name, 1)  # Numba links what it compiles, though we never run that copy
    return c_function(name, arguments, result)


aligned_alloc = _c("aligned_alloc", 2)
strlen, strcmp, memmem = _c("strlen", 1), _c("strcmp", 2, types.int32), _c("memmem", 4)
fopen, fread, fclose = _c("fopen", 2), _c("fread", 4), _c("fclose", 1, types.int32)
put, sched_yield = _c("stpcpy", 2), _c("sched_yield", 0, types.int32)
fseek, _ftell = _c("fseek", 3, types.int32), _c("ftell", 1)
fwrite, getenv, memcmp = _c("fwrite", 4), _c("getenv", 1), _c("memcmp", 3, types.int32)
open_file, close = _c("open", 3, types.int32), _c("close", 1, types.int32)
pread, pwrite, lseek = _c("pread", 4), _c("pwrite", 4), _c("lseek", 3)
ftruncate = _c("ftruncate", 2, types.int32)
mmap = _c("mmap", 6)
munmap = _c("munmap", 2, types.int32)
fflush, fileno = _c("fflush", 1, types.int32), _c("fileno", 1, types.int32)
fdatasync = _c("fdatasync", 1, types.int32)
_clock_gettime = _c("clock_gettime", 2, types.int32)

error_new = _c("TRITONSERVER_ErrorNew", 2)
_error_delete = _c("TRITONSERVER_ErrorDelete", 1, types.void)
_error_message = _c("TRITONSERVER_ErrorMessage", 1)
_log_message = _c("TRITONSERVER_LogMessage", 4)
metric_family_new = _c("TRITONSERVER_MetricFamilyNew", 4)
metric_new = _c("TRITONSERVER_MetricNew", 4)
_c("TRITONSERVER_MetricSet", 1)
metric_set = types.ExternalFunction("TRITONSERVER_MetricSet", WORD(WORD, types.float64))
parameter_new = _c("TRITONSERVER_ParameterNew", 3)
parameter_delete = _c("TRITONSERVER_ParameterDelete", 1, types.void)
model_name = _c("TRITONBACKEND_ModelName", 2)
api_version = _c("TRITONBACKEND_ApiVersion", 2)
message_json = _c("TRITONSERVER_MessageSerializeToJson", 3)
message_delete = _c("TRITONSERVER_MessageDelete", 1)
model_config = _c("TRITONBACKEND_ModelConfig", 3)
model_repository = _c("TRITONBACKEND_ModelRepository", 3)
model_version = _c("TRITONBACKEND_ModelVersion", 2)
model_state = _c("TRITONBACKEND_ModelState", 2)
model_set_state = _c("TRITONBACKEND_ModelSetState", 2)
instance_model = _c("TRITONBACKEND_ModelInstanceModel", 2)
request_input_count = _c("TRITONBACKEND_RequestInputCount", 2)
request_input = _c("TRITONBACKEND_RequestInput", 3)
request_output_count = _c("TRITONBACKEND_RequestOutputCount", 2)
request_output_name = _c("TRITONBACKEND_RequestOutputName", 3)
request_release = _c("TRITONBACKEND_RequestRelease", 2)
input_properties = _c("TRITONBACKEND_InputProperties", 7)
input_buffer = _c("TRITONBACKEND_InputBuffer", 6)
response_new = _c("TRITONBACKEND_ResponseNew", 2)
response_output = _c("TRITONBACKEND_ResponseOutput", 6)
response_send = _c("TRITONBACKEND_ResponseSend", 3)
output_buffer = _c("TRITONBACKEND_OutputBuffer", 5)
report_request = _c("TRITONBACKEND_ModelInstanceReportStatistics", 7)
report_batch = _c("TRITONBACKEND_ModelInstanceReportBatchStatistics", 6)


def _c_string(context: Any, literal: Any) -> Any:
    """The address of a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        constant = context.insert_const_string(builder.module, literal.literal_value)
        return builder.ptrtoint(constant, ir.IntType(64))

    return (WORD(literal), generate) if isinstance(literal, types.StringLiteral) else None


c_string = intrinsic(prefer_literal=True)(_c_string)


@helper
def nanoseconds() -> int:
    """On the clock of Triton's statistics."""
    time = stack_words(2)
    _clock_gettime(_MONOTONIC_CLOCK, time)
    return int(longs_at(time)[0] * 1_000_000_000 + longs_at(time)[1])


@helper
def size_of(file: int) -> int:
    """Of an open file, which is then read from its start; or -1."""
    size = -1 if fseek(file, 0, _FROM_THE_END) else _ftell(file)
    return -1 if fseek(file, 0, 0) else int(size)


@helper
def put_number(end: int, number: int) -> int:
    """Like `put`, which adds to a C string at its `end` and gives the new end."""
    text, size = written(number, stack_words(_NUMBER_WORDS))
    copy(end, text, size)
    bytes_at(end)[size] = 0
    return end + size


@helper
def discard(error: int) -> None:
    if error:
        _error_delete(error)


@helper
def log(error: int) -> None:
    """For an error that no response can carry."""
    if error:
        discard(_log_message(LOG_ERROR, c_string("rkd"), 0, _error_message(error)))
        _error_delete(error)


@helper
def out_of_memory() -> int:
    return int(error_new(INTERNAL, c_string(OUT_OF_MEMORY)))


@helper
def refusal(text: int) -> int:
    return int(error_new(INVALID_ARGUMENT, text))


@separate
def row_refusal(row: int, text: int) -> int:
    """`text` is one of the backend's own sentences."""
    message = stack_words(_MESSAGE_WORDS)
    put(put(put_number(put(message, c_string("Row ")), row), c_string(" is refused. ")), text)
    return refusal(message)


@helper
def allocate(pool: int, size: int) -> int:
    """Memory that lasts until `release(pool)`, or 0. `pool` is the address of a zeroed word."""
    block = malloc(_LINK_BYTES + size) if size >= 0 else 0
    if not block:
        return 0
    longs_at(block)[0], longs_at(pool)[0] = longs_at(pool)[0], block
    return block + _LINK_BYTES


@helper
def release(pool: int) -> None:
    while longs_at(pool)[0]:
        block = longs_at(pool)[0]
        longs_at(pool)[0] = longs_at(block)[0]
        free(block)
