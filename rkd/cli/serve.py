"""`rkd repo` and `rkd serve`."""

from pathlib import Path
from typing import Annotated, Literal

from rkd.base.kinds import Inputs, Precision

from .shared import SWITCH, lazily


def repo(
    run: Path,
    /,
    *,
    out: Path,
    name: str | None = None,
    backend: Literal["onnxruntime", "tensorrt", "python"] = "onnxruntime",
    inputs: Inputs = "dense",
    precision: Precision = "fp32",
    max_batch: int = 1024,
    gpu: Annotated[bool, SWITCH] = False,
    instances: int = 1,
) -> None:
    """Publish the student as the next version of a model in a Triton repository.

    Args:
        run: A run folder.
        out: The repository.
        name: The model's name; by default the run folder's.
        backend: onnxruntime needs only NVIDIA's container; python runs rkd's own runtime.
        inputs: The tensor features, or indices and values. The python backend takes both.
        precision: For onnxruntime and tensorrt.
        max_batch: The most rows in a request or a merged batch.
        gpu: Run onnxruntime on the GPU; with tensorrt, build and check the plan on this one now.
        instances: Copies of the model, each on one thread.
    """
    repository = lazily("serving.repository")
    deployment = repository.Deployment(backend, inputs, precision, max_batch, gpu, instances)
    version = repository.publish(
        run, out, repository.default_name(run) if name is None else name, deployment
    )
    print(f"Published {version}.")
    if backend == "tensorrt" and not gpu:
        print(f"Build its plan where it will run: sh {version / repository.BUILD_SCRIPT}")


def serve(
    source: Path,
    /,
    *,
    name: str | None = None,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    metrics_port: int = 8002,
    server: Path | None = None,
) -> None:
    """Start NVIDIA's Triton server on a run or a repository, until interrupted.

    Args:
        source: A run folder, or a repository from rkd repo.
        name: The model's name; by default the run folder's.
        host: Triton has no authentication, so other machines reach it only if you say so.
        http_port: For HTTP.
        grpc_port: For gRPC.
        metrics_port: For Prometheus.
        server: The tritonserver binary; by default from PATH, or else the nvidia-pytriton wheel.
    """
    address = lazily("serving.server").Address(host, http_port, grpc_port, metrics_port)
    lazily("serving.serve").serve(source, name, address, server)
