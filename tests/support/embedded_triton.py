"""`python embedded_triton.py CORE REPOSITORY MODEL ROW` prints the logits of one row of features.

It embeds Triton through the in-process C API, and keeps the library `CORE` out of the global
namespace, as Python does with the libraries of its extension modules.
"""

import ctypes
import json
import os
import queue
import sys

WORD = ctypes.c_int64
FP32, ALLOCATE_ARGUMENTS = 11, 10
core, repository, model, row = sys.argv[1:]
triton = ctypes.CDLL(core, os.RTLD_LOCAL)
assert not hasattr(ctypes.CDLL(None), "TRITONSERVER_ErrorNew")
triton.TRITONSERVER_ErrorMessage.restype = ctypes.c_char_p
buffers, responses = [], queue.Queue()


def call(name, *arguments):
    function = getattr(triton, f"TRITONSERVER_{name}")
    function.restype = WORD
    if error := function(*(WORD(one) if type(one) is int else one for one in arguments)):
        print(triton.TRITONSERVER_ErrorMessage(WORD(error)), file=sys.stderr)
        os._exit(1)


def new(name, *arguments):
    call(f"{name}New", ctypes.byref(made := WORD()), *arguments)
    return made


@ctypes.CFUNCTYPE(WORD, *[WORD] * ALLOCATE_ARGUMENTS)
def allocate(allocator, name, size, memory, device, user, buffer, *more):
    buffers.append((ctypes.c_float * (size // 4))())
    WORD.from_address(buffer).value = ctypes.addressof(buffers[-1])
    ctypes.c_uint32.from_address(more[1]).value = 0  # in host memory
    return 0


ignore = ctypes.CFUNCTYPE(WORD)(lambda: 0)
respond = ctypes.CFUNCTYPE(None, WORD)(responses.put)
options = new("ServerOptions")
call("ServerOptionsSetModelRepositoryPath", options, repository.encode())
call("ServerOptionsSetLogInfo", options, 0)
server, row = new("Server", options), json.loads(row)
request = new("InferenceRequest", server, model.encode(), -1)
features, shape = (ctypes.c_float * len(row))(*row), (WORD * 2)(1, len(row))
call("InferenceRequestAddInput", request, b"features", FP32, shape, 2)
call("InferenceRequestAppendInputData", request, b"features", features, 4 * len(row), 0, 0)
call("InferenceRequestAddRequestedOutput", request, b"logits")
call("InferenceRequestSetReleaseCallback", request, ignore, 0)
allocator = new("ResponseAllocator", allocate, ignore, 0)
call("InferenceRequestSetResponseCallback", request, allocator, 0, respond, 0)
call("ServerInferAsync", server, request, 0)
call("InferenceResponseError", responses.get(timeout=60))
print(list(*buffers), flush=True)
os._exit(0)  # Triton's threads are still running
