"""`rkd repo`, `rkd serve` and `rkd follow`."""

import shlex
from pathlib import Path
from typing import Literal

from rkd.base.kinds import InputForm, Precision


def repo(
    run: Path,
    /,
    *,
    out: Path,
    name: str | None = None,
    backend: Literal["native", "python", "onnxruntime", "tensorrt"] | None = None,
    inputs: InputForm | None = None,
    precision: Precision = "fp32",
    max_batch: int | None = None,
    gpu: bool | None = None,
    instances: int | None = None,
    cpu: Literal["x86-64-v2", "x86-64-v3", "x86-64-v4"] | None = None,
) -> None:
    """Publish the student as the next version of a model in a Triton repository.

    A model keeps its backend, inputs, batch size, device, instances and CPU unless given anew.

    Args:
        run: A run folder.
        out: The repository.
        name: The model's name; by default the run folder's.
        backend: By default native, which is the fastest, wherever it can be built; --inputs,
            --precision and --gpu imply onnxruntime. Only python needs rkd installed beside Triton.
        inputs: For onnxruntime and tensorrt: the tensor features (the default), indices and values,
            or a table's raw columns. The native and python backends take all three.
        precision: For onnxruntime and tensorrt.
        max_batch: The most rows in a request or a merged batch; at first 1024.
        gpu: Run onnxruntime on the GPU; with tensorrt, build and check the plan on this one now.
        instances: Copies of the model, each on one thread; at first 1.
        cpu: The oldest CPU that the native backend must run on; at first x86-64-v3, which has AVX2.
    """
    from rkd.serving import config as configs
    from rkd.serving.repository import default_name, publish
    from rkd.serving.version_files import BUILD_SCRIPT, PENDING

    folder = publish(
        run,
        out,
        default_name(run) if name is None else name,
        backend=backend,
        inputs=inputs,
        precision=precision,
        max_batch=max_batch,
        gpu=gpu,
        instances=instances,
        cpu=cpu,
    )
    if folder.name == PENDING:
        script = shlex.quote(str(folder / BUILD_SCRIPT))
        print(f"To build its plan and publish it, run this where it will be served: sh {script}")
    else:
        config = configs.read(folder.parent)
        backend_name, forms = configs.backend_of(config), configs.contract_in(config).forms
        print(f"Published {folder}, on the {backend_name} backend. Inputs: {', '.join(forms)}.")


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
    state: Path | None = None,
    log_days: float = 30,
    log_gb: float = 4,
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
        state: The folder that keeps what a memory is told; by default SOURCE.state, beside it.
        log_days: How long its log is kept, for a retrained student to catch up from.
        log_gb: The most of that log that is kept.
    """
    from rkd.serving import serve as serving
    from rkd.serving.server import Address
    from rkd.serving.state.keeper import Retention

    address = Address(host, http_port, grpc_port, metrics_port)
    serving.serve(source, name, address, server, state, Retention(log_days, log_gb))


def follow(stream: str, /, *, name: str, url: str = "localhost:8000") -> None:
    """Feed a served student's memory from a Valkey or Redis stream, until interrupted.

    Args:
        stream: redis://HOST:PORT/STREAM, or rediss:// for TLS.
        name: The model's name.
        url: The server: host:port, or grpc://host:port.
    """
    from rkd.serving import follow as following

    following.follow(stream, url, name)
