"""`python -m rkd.serving.native.compile FOLDER` writes the backend's object files.

They are for the CPU in `NUMBA_CPU_NAME`, which Numba reads once, so this is a process of its own.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from llvmlite import binding

from rkd.runtime.kernels.build import object_code
from rkd.runtime.layout import CPU_NAME

from . import execution, loading
from .build import EMPTY_OBJECT
from .c_api import TRITON_FUNCTIONS
from .log_layout import SNAPSHOT_FUNCTION
from .startup import startup_in_ir

ENTRY_POINTS: dict[str, Callable[..., int]] = {
    "TRITONBACKEND_ModelInitialize": loading.initialize,
    "TRITONBACKEND_ModelFinalize": loading.finalize,
    "TRITONBACKEND_ModelInstanceExecute": execution.execute,
    SNAPSHOT_FUNCTION: loading.snapshot,
}


def write_objects(folder: Path) -> None:
    (folder / "backend.o").write_bytes(object_code(ENTRY_POINTS, pic=True))
    binding.initialize_native_asmparser()
    any_cpu = binding.Target.from_default_triple().create_target_machine(
        cpu="x86-64", reloc="pic", codemodel="small"
    )
    startup = binding.parse_assembly(startup_in_ir(TRITON_FUNCTIONS, CPU_NAME))
    (folder / "startup.o").write_bytes(any_cpu.emit_object(startup))
    (folder / EMPTY_OBJECT).write_bytes(any_cpu.emit_object(binding.parse_assembly("")))


if __name__ == "__main__":
    write_objects(Path(sys.argv[1]))
