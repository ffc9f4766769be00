"""Building and running TensorRT plans, strongly typed, for versions 10 and 11. Not yet run.

TensorRT reports most failures by returning False or None, so every result is checked.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from rkd.base.errors import RkdError, require
from rkd.base.files import atomic_file
from rkd.base.kinds import InputForm, Precision
from rkd.runtime.example_rows import Sample
from rkd.runtime.schema import Schema, schema_of
from rkd.runtime.student import Student

from .cuda_graphs import CudaGraphRunner, require_gpu
from .onnx_export import unchecked_onnx
from .parity import Parity, check_parity
from .profiles import MAX_BATCH, largest_widths, shape_profile


def _tensorrt() -> Any:
    require_gpu("TensorRT")
    return require("tensorrt", "gpu")


def _checked(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise RkdError(f"TensorRT could not {action}; its log above gives the reason.")
    return result


@lru_cache
def _logger() -> Any:
    """The process's one logger, with which TensorRT's own plugins have been registered.

    Building and loading both need them: a sparse table student has a ScatterElements that adds,
    which TensorRT runs as a plugin.
    """
    trt = _tensorrt()
    logger = trt.Logger(trt.Logger.WARNING)
    _checked(trt.init_libnvinfer_plugins(logger, ""), "register its plugins")
    return logger


def plan_origin() -> dict[str, str]:
    """A plan loads only under this TensorRT, to the fourth number, on this GPU architecture."""
    version = _tensorrt().__version__
    capability = ".".join(map(str, torch.cuda.get_device_capability()))
    return {
        "tensorrt": version,
        "gpu": torch.cuda.get_device_name(),
        "compute_capability": capability,
    }


def build_plan(model: bytes, profile: dict[str, Any]) -> bytes:
    trt, logger = _tensorrt(), _logger()
    builder = trt.Builder(logger)
    # The flag's value differs between versions. The graph alone sets the precision.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        errors = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
        raise RkdError(f"TensorRT could not parse the model: {errors}")
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    config.clear_flag(trt.BuilderFlag.TF32)
    for name, (smallest, usual, largest) in profile.items():
        shapes.set_shape(name, smallest, usual, largest)
    config.add_optimization_profile(shapes)
    cache_file = (
        user_cache_path("rkd") / "timing" / "-".join(plan_origin().values()).replace("/", "_")
    )
    cache = config.create_timing_cache(cache_file.read_bytes() if cache_file.exists() else b"")
    if cache is None or not config.set_timing_cache(cache, False):  # made on another device
        cache = config.create_timing_cache(b"")
        _checked(config.set_timing_cache(cache, False), "set a timing cache")
    plan = bytes(_checked(builder.build_serialized_network(network, config), "build the plan"))
    with atomic_file(cache_file) as partial:
        partial.write_bytes(bytes(config.get_timing_cache().serialize()))
    return plan


class TensorRtRunner(CudaGraphRunner):
    def __init__(self, plan: bytes, schema: Schema) -> None:
        self.runtime = _tensorrt().Runtime(_logger())
        super().__init__(schema)
        self.engine = _checked(self.runtime.deserialize_cuda_engine(plan), "load the plan")
        size = max(1, self.engine.device_memory_size_v2)
        self.scratch = torch.empty(size, dtype=torch.uint8, device="cuda")

    def bind(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Callable[[], None]:
        # A captured graph is tied to its context's state, so each shape gets its own context.
        # Calls never overlap, so the contexts share one buffer, sized for the largest shape.
        unallocated = _tensorrt().ExecutionContextAllocationStrategy.USER_MANAGED
        context = _checked(self.engine.create_execution_context(unallocated), "create a context")
        context.set_device_memory(self.scratch.data_ptr(), len(self.scratch))
        for name, tensor in inputs.items():
            _checked(
                context.set_input_shape(name, tuple(tensor.shape)),
                f"take {name} of shape {list(tensor.shape)}",
            )
        for name, tensor in (inputs | outputs).items():
            _checked(context.set_tensor_address(name, tensor.data_ptr()), f"bind {name}")

        def enqueue() -> None:
            _checked(context.execute_async_v3(self.stream.cuda_stream), "run the plan")

        return enqueue


def within_profile(student: Student, sample: Sample, schema: Schema) -> Sample:
    """The rows that a plan can take."""
    most, widths = largest_widths(student), sample.widths()
    fits = np.ones(len(sample), bool)
    for spec in schema.inputs:
        if isinstance(spec.width, str):
            fits &= widths[spec.width] <= most[spec.width]
    if not fits.any():
        raise RkdError(f"A TensorRT plan is refused: every row is beyond its limits, {most}.")
    return sample.pick(np.flatnonzero(fits))


def checked_plan(
    student: Student,
    sample: Sample,
    inputs: InputForm,
    precision: Precision,
    max_batch: int = MAX_BATCH,
    *,
    tag: int | None = None,
) -> tuple[bytes, Parity]:
    if inputs == "columns":
        raise RkdError("TensorRT takes neither text nor FP64; export --inputs dense or sparse.")
    _tensorrt()
    schema = schema_of(student.network, inputs, doubles=False, tagged=tag is not None)
    plan = build_plan(
        unchecked_onnx(student.network, sample, schema, precision, tag),
        shape_profile(student, inputs, max_batch),
    )
    with TensorRtRunner(plan, schema) as runner:
        rows, what = within_profile(student, sample, schema), f"The {precision} TensorRT plan"
        return plan, check_parity(
            runner, student.network, rows, precision == "fp32", what, max_batch
        )
