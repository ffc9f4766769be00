"""The native backend's library in this process, with every buffer against a guard page.

Python stands in for Triton's C API, to send what Triton never would and to fail on demand. That
says nothing of Triton itself: test_triton.py runs the same library in the real server.
"""

import ctypes
import inspect
import itertools
import mmap
import subprocess
from dataclasses import dataclass, field

import numpy as np
from llvmlite import binding

from rkd.serving.native.constants import DATATYPE_CODES
from rkd.serving.protocol import DTYPES, request_of

WORD = ctypes.c_int64
ALLOCATORS = {
    "malloc": "Malloc",
    "aligned_alloc": "AlignedXalloc",
    "free": "Free",
    "calloc": "Calloc",
    "realloc": "Realloc",
}
DATATYPE_NAMES = {code: name for name, code in DATATYPE_CODES.items()}
libc = ctypes.CDLL(None)
libc.mprotect.argtypes = WORD, WORD, ctypes.c_int


def put(address, value, kind=WORD):
    if address:
        kind.from_address(address).value = value


def put32(address, value):
    put(address, value, ctypes.c_uint32)


@dataclass
class Input:
    datatype: str
    shape: tuple
    pieces: list
    size: int


@dataclass
class Call:
    inputs: dict
    wanted: list
    outputs: dict = field(default_factory=dict)
    error: str | None = None
    responses: int = 0
    releases: int = 0


def inputs_of(tensors):
    described, data = request_of(tensors)
    return {
        name: Input(datatype, shape, [part], len(part))
        for (name, datatype, shape), part in zip(described, data, strict=True)
    }


class Api:
    """Public methods are C functions. Of those that can fail, call number `fail_at` does."""

    def __init__(self):
        self.blocks, self.errors, self.objects, self.lent = {}, {}, {}, []
        self.handles, self.guard_before = itertools.count(1), False
        self.calls, self.fail_at, self.state, self.version = 0, None, 0, (1, 19)

    def _guarded(self, size):
        inner = size + -size % mmap.PAGESIZE
        memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
        first = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
        ctypes.memset(first, 0xFF, inner)  # NaN, or -1, for whatever reads before it writes
        for guard in (first - mmap.PAGESIZE, first + inner):
            libc.mprotect(guard, mmap.PAGESIZE, 0)
        return memory, first if self.guard_before else first + inner - size

    def _lend(self, data):
        memory, address = self._guarded(len(data))
        ctypes.memmove(address, data, len(data))
        self.lent.append(memory)
        return address

    def _handle(self, value):
        self.objects[handle := next(self.handles)] = value
        return handle

    def _fails(self):
        self.calls += 1
        return self.calls == self.fail_at

    def _error(self, text="injected"):
        self.errors[handle := next(self.handles)] = text
        return handle

    def Malloc(self, size):
        if self._fails() or size > 1 << 30:
            return 0
        memory, address = self._guarded(size)
        self.blocks[address] = memory, size
        return address

    def Calloc(self, count, size):
        if address := self.Malloc(count * size):
            ctypes.memset(address, 0, count * size)
        return address

    def Realloc(self, old, size):
        if (address := self.Malloc(size)) and old:
            ctypes.memmove(address, old, min(size, self.blocks[old][1]))
            self.Free(old)
        return address

    def AlignedXalloc(self, alignment, size):
        return self.Malloc(size)

    def Free(self, address):
        if address:
            self.blocks.pop(address)[0].close()

    def TRITONSERVER_ErrorNew(self, code, text):
        return self._error(ctypes.string_at(text).decode())

    def TRITONSERVER_ErrorDelete(self, error):
        del self.errors[error]

    def TRITONSERVER_ErrorMessage(self, error):
        return self._lend(self.errors[error].encode() + b"\0")

    def TRITONSERVER_LogMessage(self, level, file, line, text):
        pass

    def TRITONBACKEND_ApiVersion(self, major, minor):
        put32(major, self.version[0]), put32(minor, self.version[1])

    def TRITONBACKEND_ModelConfig(self, model, version, message):
        if not (block := self.Malloc(1)):  # so that a message which is never deleted shows
            return self._error()
        return put(message, block)

    def TRITONSERVER_MessageSerializeToJson(self, message, text, size):
        put(text, self._lend(b"{}")), put(size, 2)

    def TRITONSERVER_MessageDelete(self, message):
        self.Free(message)

    def TRITONBACKEND_ModelRepository(self, model, kind, folder):
        put(folder, self._lend(bytes(self.objects[model].parent) + b"\0"))

    def TRITONBACKEND_ModelVersion(self, model, version):
        put(version, int(self.objects[model].name))

    def TRITONBACKEND_ModelName(self, model, name):
        put(name, self._lend(self.objects[model].parent.name.encode() + b"\0"))

    def TRITONSERVER_ParameterNew(self):
        """It gives none, so there are no metrics."""

    def TRITONBACKEND_ModelSetState(self, model, state):
        self.state = state

    def TRITONBACKEND_ModelState(self, model, state):
        put(state, self.state)

    def TRITONBACKEND_ModelInstanceModel(self, instance, model):
        put(model, instance)

    def TRITONBACKEND_RequestInputCount(self, request, count):
        put32(count, len(self.objects[request].inputs))

    def TRITONBACKEND_RequestInput(self, request, name, found):
        given = self.objects[request].inputs.get(ctypes.string_at(name).decode())
        return put(found, self._handle(given)) if given else self._error("no such input")

    def TRITONBACKEND_InputProperties(self, given, name, datatype, shape, rank, size, buffers):
        given = self.objects[given]
        put32(datatype, DATATYPE_CODES[given.datatype]), put32(rank, len(given.shape))
        put(shape, self._lend(np.int64(given.shape).tobytes()))
        put(size, given.size), put32(buffers, len(given.pieces))

    def TRITONBACKEND_InputBuffer(self, given, number, data, size, memory, device):
        piece = self.objects[given].pieces[number]
        put(data, self._lend(piece)), put(size, len(piece))

    def TRITONBACKEND_RequestOutputCount(self, request, count):
        put32(count, len(self.objects[request].wanted))

    def TRITONBACKEND_RequestOutputName(self, request, number, name):
        put(name, self._lend(self.objects[request].wanted[number].encode() + b"\0"))

    def TRITONBACKEND_ResponseNew(self, response, request):
        put(response, request)

    def TRITONBACKEND_ResponseOutput(self, response, output, name, datatype, shape, rank):
        described = [DATATYPE_NAMES[datatype], tuple((WORD * rank).from_address(shape))]
        self.objects[response].outputs[ctypes.string_at(name).decode()] = described
        put(output, self._handle(described))

    def TRITONBACKEND_OutputBuffer(self, output, buffer, size, memory, device):
        self.objects[output] += [address := self._lend(b"\xff" * size), size]
        put(buffer, address)

    def TRITONBACKEND_ResponseSend(self, response, flags, error):
        call = self.objects[response]
        call.responses += 1
        call.error = self.errors[error] if error else None
        call.outputs = {} if error else {n: _array(*parts) for n, parts in call.outputs.items()}

    def TRITONBACKEND_RequestRelease(self, request, flags):
        self.objects[request].releases += 1

    def TRITONBACKEND_ModelInstanceReportStatistics(self):
        pass

    def TRITONBACKEND_ModelInstanceReportBatchStatistics(self):
        pass


def _array(datatype, shape, address, size):
    data = ctypes.string_at(address, size)
    if datatype != "BYTES":
        return np.frombuffer(data, DTYPES[datatype]).reshape(shape)
    texts = []
    while data:
        length = int.from_bytes(data[:4], "little")
        texts.append(data[4 : 4 + length])
        data = data[4 + length :]
    return np.array(texts, object).reshape(shape)


def shared_library(path, ir):
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_default_triple().create_target_machine(
        reloc="pic", codemodel="small"
    )
    path.with_suffix(".o").write_bytes(machine.emit_object(binding.parse_assembly(ir)))
    subprocess.run(["ld", "-shared", "-o", path, path.with_suffix(".o")], check=True)
    return path


class GuardedBackend:
    """One for each process, since the C functions that it defines are global."""

    def __init__(self, library, scratch):
        self.api, self._callbacks, self.faults = Api(), [], []
        names = [name for name in vars(Api) if not name.startswith("_")]
        words = ", ".join(f"i64 %a{n}" for n in range(7))
        jumps = "".join(
            f"@at_{name} = global ptr null\ndefine i64 @{name}({words}) {{\n"
            f"%f = load ptr, ptr @at_{name}\n%r = call i64 %f({words})\nret i64 %r }}\n"
            for name in names
        )
        stubs = ctypes.CDLL(shared_library(scratch / "stubs.so", jumps), ctypes.RTLD_GLOBAL)
        for name in names:
            WORD.in_dll(stubs, f"at_{name}").value = self._callback(name)
        for real, ours in ALLOCATORS.items():  # names of the same length, so nothing moves
            library = library.replace(f"\0{real}\0".encode(), f"\0{ours}\0".encode())
        (scratch / "backend.so").write_bytes(library)
        self.library = ctypes.CDLL(scratch / "backend.so")
        assert self.enter("Initialize", 0) is None

    def _callback(self, name):
        method = getattr(self.api, name)
        arity = len(inspect.signature(method).parameters)
        can_fail = name.startswith("TRITONBACKEND") and not name.endswith(("Send", "Release"))

        def call(*arguments):
            try:
                if can_fail and self.api._fails():
                    return self.api._error()
                return method(*arguments) or 0
            except Exception as fault:  # such as a second free, which C would not pass on
                self.faults.append(fault)
                return 0

        self._callbacks.append(ctypes.CFUNCTYPE(WORD, *[WORD] * arity)(call))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    def enter(self, name, *arguments, library=None):
        """Call an entry point, and give its error's text or None."""
        function = getattr(library or self.library, f"TRITONBACKEND_{name}")
        function.restype, function.argtypes = WORD, [WORD] * len(arguments)
        error = function(*arguments)
        text = self.api.errors.pop(error) if error else None
        assert not self.faults and not self.api.errors
        self.api.lent.clear()
        self.api.objects.clear()
        return text

    def load(self, version_folder):
        self.unload()
        return self.enter("ModelInitialize", self.api._handle(version_folder))

    def unload(self):
        fail_at, self.api.fail_at = self.api.fail_at, None
        assert self.enter("ModelFinalize", 0) is None
        assert not self.api.blocks
        self.api.state, self.api.calls, self.api.fail_at = 0, 0, fail_at

    def execute(self, *calls, grows=False):
        """Each call must be released once, and leave no memory behind unless a memory `grows`."""
        held = len(self.api.blocks)
        handles = np.int64([self.api._handle(call) for call in calls])
        junk_above = 0x7EAD << 32
        error = self.enter("ModelInstanceExecute", 1, handles.ctypes.data, junk_above | len(calls))
        assert [call.releases for call in calls] == [error is None] * len(calls)
        assert len(self.api.blocks) == held or grows
        return calls[0]
