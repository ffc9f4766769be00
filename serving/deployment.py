"""The choices of `rkd repo`, and the tensors that follow from them."""

from dataclasses import dataclass
from typing import Literal

from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm, Precision
from rkd.export.onnx_graph import refuse_a_memory
from rkd.export.profiles import MAX_BATCH
from rkd.runtime.schema import Schema, schema_of
from rkd.student.network import Network

from .native.cpu import DEFAULT_CPU, NEEDS, Cpu
from .own_schemas import own_schemas

Backend = Literal["native", "python", "onnxruntime", "tensorrt"]


@dataclass(frozen=True)
class Deployment:
    backend: Backend
    inputs: InputForm = "dense"
    precision: Precision = "fp32"
    max_batch: int = MAX_BATCH
    gpu: bool = False
    instances: int = 1
    cpu: Cpu = DEFAULT_CPU

    def __post_init__(self) -> None:
        if self.own and (self.gpu or self.precision != "fp32"):
            raise RkdError(
                f"The {self.backend} backend runs in fp32 on the CPU; "
                "choose onnxruntime or tensorrt."
            )
        if self.backend == "tensorrt" and self.inputs == "columns":
            raise RkdError("TensorRT takes no raw columns; choose --backend native or onnxruntime.")
        if self.cpu not in NEEDS:
            raise RkdError(f"--cpu must be one of {', '.join(NEEDS)}, not {self.cpu!r}.")
        if not 0 < self.max_batch < 1 << 31 or not 0 < self.instances <= 1024:
            raise RkdError("--max-batch must be 1 to 2,147,483,647, and --instances 1 to 1,024.")

    @property
    def own(self) -> bool:
        """Whether the backend runs rkd's own kernels."""
        return self.backend in {"native", "python"}

    def schemas(self, network: Network) -> list[Schema]:
        """A schema for each form of input that the model takes. All have the same outputs."""
        if self.own:
            return own_schemas(network, remembers=self.backend == "native")
        refuse_a_memory(network)
        return [schema_of(network, self.inputs, doubles=self.backend != "tensorrt", tagged=True)]
