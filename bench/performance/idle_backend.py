"""A native Triton backend that does nothing, which shows what transport alone costs."""

import tempfile
from pathlib import Path

from llvmlite import binding

from rkd.runtime.kernels.addresses import clear, longs_at, stack_words
from rkd.runtime.kernels.build import object_code
from rkd.serving.native import c_api as c
from rkd.serving.native.build import EMPTY_OBJECT, link
from rkd.serving.native.c_api import c_string
from rkd.serving.native.constants import DATATYPE_CODES, FINAL_RESPONSE, RELEASE_ALL

_FP32 = DATATYPE_CODES["FP32"]


def do_nothing_library(classes: int) -> bytes:
    """It answers each request with one row of zero logits, and reads no input."""

    def execute(instance: int, requests: int, count: int) -> int:
        for number in range(count & 0xFFFFFFFF):
            request, out, now = longs_at(requests)[number], stack_words(7), c.nanoseconds()
            response, output, data, shape = out, out + 8, out + 16, out + 40
            longs_at(shape)[0], longs_at(shape)[1] = 1, classes
            c.response_new(response, request)
            c.response_output(longs_at(response)[0], output, c_string("logits"), _FP32, shape, 2)
            c.output_buffer(longs_at(output)[0], data, 4 * classes, out + 24, out + 32)
            clear(longs_at(data)[0], 4 * classes)
            c.response_send(longs_at(response)[0], FINAL_RESPONSE, 0)
            c.report_request(instance, request, 1, now, now, now, now)
            c.request_release(request, RELEASE_ALL)
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        code = object_code({"TRITONBACKEND_ModelInstanceExecute": execute}, pic=True)
        Path(scratch, "nothing.o").write_bytes(code)
        machine = binding.Target.from_default_triple().create_target_machine(reloc="pic")
        Path(scratch, EMPTY_OBJECT).write_bytes(machine.emit_object(binding.parse_assembly("")))
        return link(Path(scratch))
